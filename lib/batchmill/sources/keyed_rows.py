"""Files of long lines that start with an id and a tab. One pass lists the rows; a shard reads only those it needs."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from batchmill.columns.arrays import Array, Columns, Ragged, as_strings
from batchmill.columns.parts import serialize, view_part
from batchmill.sources.boundaries import even_cuts
from batchmill.sources.copies import CopiedFile, shared
from batchmill.sources.inputs import InputFile, Inputs, read_checked
from batchmill.sources.lines import lf_lines
from batchmill.sources.scanners import Scan
from batchmill.storage.files import digest_bytes, fault_of, write_atomically

MAX_ID_BYTES = 1024
DIGEST_BYTES = 16


@dataclass(frozen=True)
class RowList:
    """The `id`, `line`, `start`, `size` and `digest` of each row of a file that is not blank."""

    file: InputFile
    table: CopiedFile  # holds those columns, and lies beside the notes that remember digests

    def view(self) -> Columns:
        return view_part(self.table.checked_copy())


@dataclass(frozen=True)
class Excerpt:
    """Some rows of a file. Only their content enters a key, so they may move within it."""

    path: Path
    starts: Array
    sizes: Array
    digests: Array

    @classmethod
    def of(cls, path: Path, rows: Columns, chosen: slice | Array | list[int]) -> "Excerpt":
        """`rows` has the columns of the file's `RowList`."""
        return cls(path, rows["start"][chosen], rows["size"][chosen], rows["digest"][chosen])

    @property
    def digest(self) -> str:
        return digest_bytes(self.digests.tobytes())

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for start, size, digest in zip(self.starts.tolist(), self.sizes.tolist(), self.digests, strict=True):
                yield read_checked(self.path, file, start, size, digest.tobytes().hex())


class ShardRows(NamedTuple):
    cut: slice  # where they stand among all the rows that were cut
    excerpt: Excerpt


def excerpts(path: Path, rows: Columns, weights: Array, target: int) -> Iterator[ShardRows]:
    """These rows, cut by their content into shards of about the target's weight."""
    hashes = rows["digest"][:, :4].copy().view("<u4")[:, 0]  # the first four bytes of each digest
    for cut in even_cuts(weights, hashes, target):
        yield ShardRows(cut, Excerpt.of(path, rows, cut))


def list_rows(inputs: Inputs, path: Path) -> RowList:
    """Read the file, unless a note remembers it and the table that the note names is whole."""

    def table_of(scan: Scan) -> InputFile:
        return InputFile(inputs.memory / f"{scan['table']}.safetensors", scan["table"], scan["table_size"])

    def read() -> Scan:
        file, columns = _read_rows(path)
        pieces, _ = serialize(columns)
        scan = {
            "digest": file.digest,
            "size": file.size,
            "table": digest_bytes(*pieces),
            "table_size": sum(map(len, pieces)),
        }
        write_atomically(table_of(scan).path, *pieces, durable=False)
        return scan

    scan = inputs.scan(path, "rows", read, is_sound=lambda remembered: not _damage_of(table_of(remembered)))
    return RowList(InputFile(path, scan["digest"], scan["size"]), shared(table_of(scan), inputs))


def _damage_of(table: InputFile) -> str | None:
    return fault_of(table.path, table.size, table.digest)


def _read_rows(path: Path) -> tuple[InputFile, Columns]:
    """The file with its digest, and the columns of its `RowList`."""
    file_hash = xxhash.xxh3_128()
    start = 0
    # These are flat buffers, since millions of Python objects would weigh far more.
    ids = bytearray()
    digests = bytearray()
    numbers = array("q")  # four for each row
    with path.open("rb") as file:
        for line, row in enumerate(lf_lines(path, file.read), 1):
            file_hash.update(row)
            first_cell = row[:MAX_ID_BYTES].partition(b"\t")[0]
            row_id = first_cell.decode(errors="replace").lstrip("\ufeff").strip().encode()
            if row_id or row.decode("utf-8-sig", "replace").strip():  # not blank
                ids += row_id
                digests += xxhash.xxh3_128_digest(row)
                numbers.extend((len(row_id), line, start, len(row)))
            start += len(row)
    id_lengths, lines, starts, sizes = np.frombuffer(numbers, np.int64).reshape(-1, 4).T
    columns = {
        "id": as_strings(Ragged.from_lengths(np.frombuffer(ids, np.uint8), id_lengths)),
        "line": lines,
        "start": starts,
        "size": sizes,
        "digest": np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_BYTES),
    }
    return InputFile(path, file_hash.hexdigest(), size=start), columns
