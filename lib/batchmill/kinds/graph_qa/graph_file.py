"""The index of a graph file: reading its pickles safely, and cutting their records into chunks."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import SEEK_END, BufferedReader
from pathlib import Path
from typing import Any

from batchmill.errors import InputError
from batchmill.kinds.graph_qa.raw_graphs import Record, graph_columns, parse_record
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.boundaries import Cutter
from batchmill.sources.inputs import InputFile
from batchmill.sources.pickle_runs import RunReader
from batchmill.sources.pickle_sizes import Oversized, PastTheEnd, size_checked
from batchmill.sources.pickles import NUMPY_GLOBALS, Refused, load_allowed

CHUNK = "graphs"  # the shard writes the parts `graphs 0`, `graphs 1` and so on
PART_BYTES = 1 << 20
HASHED_CONCEPTS = 16  # so many of a graph's first concepts decide whether a chunk ends with it
GRAPH_BYTES, CONCEPT_BYTES, ENTRY_BYTES = 64, 9, 3  # roughly, as stored
SHOWN_BYTES = 16  # of something that is no pickle

COO_CLASSES = [
    ("scipy.sparse.coo", "coo_matrix"),
    ("scipy.sparse._coo", "coo_matrix"),
    ("scipy.sparse._coo", "coo_array"),
    ("scipy.sparse._arrays", "coo_array"),
]


@dataclass(frozen=True)
class GraphFileFacts:
    records: int


@shard("batchmill.kinds.graph_qa.graph_file.index_graphs")
def index_graphs(out: Output, *, file: InputFile) -> GraphFileFacts:
    cutter = Cutter(PART_BYTES)
    chunk: list[Record] = []

    def write_chunk() -> None:
        out.part(f"{CHUNK} {len(out.blobs)}", graph_columns(chunk))
        chunk.clear()

    with file.open() as stream:
        for record in read_graphs(stream, file.path):
            chunk.append(record)
            content = record.concepts[:HASHED_CONCEPTS].astype("<i8").tobytes()
            size = GRAPH_BYTES + CONCEPT_BYTES * len(record.concepts) + ENTRY_BYTES * len(record.rows)
            if cutter.ends_shard(content, size):
                write_chunk()
    if chunk:
        write_chunk()
    return GraphFileFacts(records=sum(blob.rows for blob in out.blobs.values()))


def read_graphs(stream: BufferedReader, path: Path) -> Iterator[Record]:
    """The file's records, in order.

    `RunReader` reads scores quickly, by rewriting the pickles. From the first pickle in which anything is wrong or in
    doubt, the file is read as it stands, so that a message names the real fault.
    """
    size = stream.seek(0, SEEK_END)
    stream.seek(0)
    runs = RunReader(stream)
    rewritten = size_checked(runs.read, 0, size)
    records_done = bytes_done = 0
    with suppress(InputError):
        for records in _pickles(rewritten, path, records_done, runs):
            if not runs.all_used(rewritten.tell()) or any(record.fault for record in records):
                break
            records_done += len(records)
            bytes_done = rewritten.tell()
            yield from records

    stream.seek(bytes_done)
    for records in _pickles(size_checked(stream.read, bytes_done, size), path, records_done):
        yield from records


def _pickles(
    stream: BufferedReader, path: Path, records_done: int, runs: RunReader | None = None
) -> Iterator[list[Record]]:
    """The records of each pickle. `records_done` counts those before the stream's position, for messages."""
    matrices_read = 0

    class Coo:
        """Stands in for scipy's class, and counts how far into a list of records the reading got."""

        def __setstate__(self, state: dict[str, Any]) -> None:
            nonlocal matrices_read
            matrices_read += 1
            self.shape = state.get("_shape")
            # Versions of scipy save the coordinates under different names.
            coordinates: tuple[Any, Any] = state.get("coords") or (state.get("row"), state.get("col"))
            self.row, self.col = coordinates

    allowed = {**NUMPY_GLOBALS, **dict.fromkeys(COO_CLASSES, Coo)}
    while first_bytes := stream.peek(1)[:SHOWN_BYTES]:
        matrices_read = 0
        try:
            loaded = load_allowed(stream, allowed, runs)
        except Refused as refused:
            raise _refusal(path, str(refused), records_done, matrices_read) from None
        except OSError:
            raise
        except Exception as error:  # damaged opcodes raise almost anything
            raise _unreadable(path, error, first_bytes, records_done) from None
        records = loaded if isinstance(loaded, list) else [loaded]
        records_done += len(records)
        yield list(map(parse_record, records))


def _refusal(path: Path, name: str, records_done: int, matrices_read: int) -> InputError:
    # A record starts with its matrix. So a refused matrix belongs to the next record, and anything else to the last.
    if name.startswith("scipy.sparse"):
        record = records_done + matrices_read + 1
        advice = "`adj` must be a COO matrix: save it after `.tocoo()`."
    else:
        record = records_done + max(matrices_read, 1)
        advice = "Save records of a COO matrix, NumPy arrays and plain numbers only."
    return InputError(f"{path}: record {record} needs `{name:.100}`, which is not allowed in a graph file. {advice}")


def _unreadable(path: Path, error: Exception, first_bytes: bytes, records_done: int) -> InputError:
    after = f", after record {records_done}" if records_done else ""
    if not first_bytes.startswith(pickle.PROTO):
        return InputError(
            f"{path}: the graph file is not a pickle of protocol 2 or later{after}; it goes {first_bytes!r}. "
            "Give the uncompressed *.graph.adj.pk file."
        )
    if isinstance(error, MemoryError):
        return InputError(
            f"{path}: memory ran out while reading a pickle{after}. One pickle is read whole, "
            "so give the build more memory, or write the records as many pickles in the one file."
        )
    if isinstance(error, EOFError | PastTheEnd) or "truncated" in str(error):
        cause = f" ({error})" if isinstance(error, PastTheEnd) else ""
        return InputError(
            f"{path}: the graph file ends in the middle of a pickle{after}{cause}. Copy or write it again."
        )
    cause = str(error) if isinstance(error, Oversized) else f"{type(error).__name__}: {error}"
    return InputError(f"{path}: the graph file holds a damaged pickle{after} ({cause:.200}). Copy or write it again.")
