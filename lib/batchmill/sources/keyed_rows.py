"""Files of long lines that start with an id and a tab. One pass lists the rows; a shard reads only those it needs."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from batchmill.columns.arrays import Array, Columns, Ragged, as_strings
from batchmill.columns.parts import serialize, view_part
from batchmill.errors import CacheError
from batchmill.sources.boundaries import even_cuts
from batchmill.sources.inputs import InputFile, Inputs, Scan, read_checked
from batchmill.sources.lines import lf_lines
from batchmill.storage.files import digest_bytes, fault_of, write_atomically

MAX_ID_BYTES = 1024


@dataclass(frozen=True)
class Excerpt:
    """Some rows of a file. Only their content enters a key, so they may move within it."""

    path: Path
    starts: Array
    sizes: Array
    digests: Array

    @classmethod
    def of(cls, path: Path, rows: Columns, chosen: Any) -> "Excerpt":
        return cls(path, *(rows[name][chosen] for name in ("start", "size", "digest")))

    @property
    def digest(self) -> str:
        return digest_bytes(self.digests.tobytes())

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for start, size, digest in zip(self.starts.tolist(), self.sizes.tolist(), self.digests, strict=True):
                yield read_checked(self.path, file, start, size, digest.tobytes().hex())


def excerpts(path: Path, rows: Columns, weights: Array, target: int) -> Iterator[tuple[slice, Excerpt]]:
    """These rows, cut by their content into shards of about the target's weight."""
    for cut in even_cuts(weights, rows["digest"][:, :4].copy().view("<u4")[:, 0], target):
        yield cut, Excerpt.of(path, rows, cut)


@dataclass(frozen=True)
class RowList:
    """The `id`, `line`, `start`, `size` and `digest` of each row that is not blank. It lies with the known digests."""

    file: InputFile
    table: InputFile

    def view(self) -> Columns:
        if fault := fault_of(self.table.path, self.table.size, self.table.digest):
            raise CacheError(f"{self.table.path} in the store {fault}. Build again, and it will be written anew.")
        return view_part(self.table.path)


def list_rows(inputs: Inputs, path: Path) -> RowList:
    def table(scan: Scan) -> InputFile:
        return InputFile(inputs.memory / f"{scan['table']}.safetensors", scan["table"], scan["table_size"])

    def read() -> Scan:
        scan, columns = _read_rows(path)
        pieces, _ = serialize(columns)
        scan |= {"table": digest_bytes(*pieces), "table_size": sum(map(len, pieces))}
        write_atomically(table(scan).path, *pieces, durable=False)
        return scan

    scan = inputs.scan(
        path, "rows", read, lambda scan: not fault_of(table(scan).path, scan["table_size"], scan["table"])
    )
    return RowList(InputFile(path, scan["digest"], scan["size"]), table(scan))


def _read_rows(path: Path) -> tuple[Scan, Columns]:
    whole, start = xxhash.xxh3_128(), 0
    ids, digests, numbers = bytearray(), bytearray(), array("q")  # millions of Python objects would weigh far more
    with path.open("rb") as file:
        for line, row in enumerate(lf_lines(path, file.read), 1):
            whole.update(row)
            name = row[:MAX_ID_BYTES].partition(b"\t")[0].decode(errors="replace").lstrip("\ufeff").strip().encode()
            if name or row.decode("utf-8-sig", "replace").strip():
                ids += name
                digests += xxhash.xxh3_128_digest(row)
                numbers.extend((len(name), line, start, len(row)))
            start += len(row)
    lengths, lines, starts, sizes = np.frombuffer(numbers, np.int64).reshape(-1, 4).T
    return {"digest": whole.hexdigest(), "size": start}, {
        "id": as_strings(Ragged.from_lengths(np.frombuffer(ids, np.uint8), lengths)),
        "line": lines,
        "start": starts,
        "size": sizes,
        "digest": np.frombuffer(digests, np.uint8).reshape(-1, 16),
    }
