"""The index of a graph file: its records, checked and cut into parts. No setting shapes them."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from io import SEEK_END, BufferedReader
from pathlib import Path
from typing import Any

from batchmill.errors import InputError
from batchmill.kinds.graph_qa.graphs import graph_columns
from batchmill.kinds.graph_qa.records import Record, parse_record
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.boundaries import Cutter
from batchmill.sources.inputs import InputFile
from batchmill.sources.pickle_runs import RunReader
from batchmill.sources.pickle_sizes import Oversized, PastTheEnd, size_checked
from batchmill.sources.pickles import NUMPY_GLOBALS, Refused, load_allowed

PART_BYTES = 1 << 20
COO_CLASSES = [
    ("scipy.sparse.coo", "coo_matrix"),
    ("scipy.sparse._coo", "coo_matrix"),
    ("scipy.sparse._coo", "coo_array"),
    ("scipy.sparse._arrays", "coo_array"),
]


@shard("batchmill.kinds.graph_qa.graph_file.index_graphs")
def index_graphs(out: Output, *, file: InputFile) -> Facts:
    cutter = Cutter(PART_BYTES)
    graphs: list[Record] = []

    def close_part() -> None:
        out.part(f"graphs {len(out.blobs)}", graph_columns(graphs))
        graphs.clear()

    with file.open() as stream:
        for graph in read_graphs(stream, file.path):
            graphs.append(graph)
            if cutter.ends_shard(
                graph.concepts[:16].astype("<i8").tobytes(), 64 + 9 * len(graph.concepts) + 3 * len(graph.rows)
            ):
                close_part()
    if graphs:
        close_part()
    return {"records": sum(blob.rows for blob in out.blobs.values())}


def read_graphs(stream: BufferedReader, path: Path) -> Iterator[Record]:
    """By the fast path for as long as all is well. From the first doubt on, the plain way, which names the fault."""
    size = stream.seek(0, SEEK_END)
    stream.seek(0)
    runs = RunReader(stream)
    rewritten = size_checked(runs.read, 0, size)
    done = position = 0
    with suppress(InputError):
        for graphs in _pickles(rewritten, path, done, runs):
            if not runs.all_used(rewritten.tell()) or any(graph.fault for graph in graphs):
                break
            done, position = done + len(graphs), rewritten.tell()
            yield from graphs
    stream.seek(position)
    for graphs in _pickles(size_checked(stream.read, position, size), path, done):
        yield from graphs


def _pickles(stream: BufferedReader, path: Path, done: int, runs: RunReader | None = None) -> Iterator[list[Record]]:
    """The graphs of each pickle. `done` counts the records before the first."""
    matrices = 0

    class Coo:
        """Stands in for scipy's class, and counts how far into a list the reading got."""

        def __setstate__(self, state: dict[str, Any]) -> None:
            nonlocal matrices
            matrices += 1
            self.shape = state.get("_shape")
            coordinates: tuple[Any, Any] = state.get("coords") or (state.get("row"), state.get("col"))
            self.row, self.col = coordinates

    allowed = {**NUMPY_GLOBALS, **dict.fromkeys(COO_CLASSES, Coo)}
    while start := stream.peek(1)[:16]:
        matrices = 0
        try:
            loaded = load_allowed(stream, allowed, runs)
        except Refused as refused:
            raise _refusal(path, str(refused), done, matrices) from None
        except OSError:
            raise
        except Exception as error:  # damaged opcodes raise almost anything
            raise _unreadable(path, error, start, done) from None
        records = loaded if isinstance(loaded, list) else [loaded]
        done += len(records)
        yield list(map(parse_record, records))


def _refusal(path: Path, name: str, done: int, matrices: int) -> InputError:
    # A record's matrix comes first: a refused matrix starts a record, and anything else follows one.
    if name.startswith("scipy.sparse"):
        record, advice = done + matrices + 1, "`adj` must be a COO matrix: save it after `.tocoo()`."
    else:
        record, advice = done + max(matrices, 1), "Save records of a COO matrix, NumPy arrays and plain numbers only."
    return InputError(f"{path}: record {record} needs `{name:.100}`, which is not allowed in a graph file. {advice}")


def _unreadable(path: Path, error: Exception, start: bytes, done: int) -> InputError:
    after = f", after record {done}" if done else ""
    if not start.startswith(pickle.PROTO):
        return InputError(
            f"{path}: the graph file is not a pickle of protocol 2 or later{after}; it goes {start!r}. "
            "Give the uncompressed *.graph.adj.pk file."
        )
    if isinstance(error, MemoryError):
        return InputError(
            f"{path}: memory ran out while reading a pickle{after}. One pickle is read whole, "
            "so give the build more memory, or write the records as many pickles in the one file."
        )
    if isinstance(error, EOFError | PastTheEnd) or "truncated" in str(error):
        cause = f" ({error})" * isinstance(error, PastTheEnd)
        return InputError(
            f"{path}: the graph file ends in the middle of a pickle{after}{cause}. Copy or write it again."
        )
    cause = str(error) if isinstance(error, Oversized) else f"{type(error).__name__}: {error}"
    return InputError(f"{path}: the graph file holds a damaged pickle{after} ({cause:.200}). Copy or write it again.")
