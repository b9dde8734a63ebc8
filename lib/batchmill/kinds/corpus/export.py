"""Megatron's indexed dataset: for each split, the stream as `.bin`, and where its documents lie as `.idx`."""

import struct
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchmill.columns.table import Table
from batchmill.kind import KindContents
from batchmill.kind.interface import Exported
from batchmill.kinds.corpus.recipe import IDS

MAGIC, VERSION = b"MMIDIDX\0\0", 1


class TokenType(NamedTuple):
    dtype: str
    code: int  # Megatron's number for it


NARROW, WIDE = TokenType("<u2", 8), TokenType("<i4", 4)


def export(contents: KindContents) -> Exported:
    token_type = NARROW if contents.manifest.info["vocab_size"] <= 2**16 else WIDE
    files = {}
    for split in contents.manifest.splits:
        files[f"{split}.bin"] = partial(_write_stream, contents.table(split), token_type)
        files[f"{split}.idx"] = partial(_write_index, contents.table(split), token_type)
    return files


def _write_stream(table: Table, token_type: TokenType, path: Path) -> None:
    with path.open("wb") as file:
        for values in table.mapped(f"{IDS}.values"):
            file.write(values.astype(token_type.dtype, casting="safe" if token_type is NARROW else "unsafe").data)


def _write_index(table: Table, token_type: TokenType, path: Path) -> None:
    """Each document is one sequence. After the header come their lengths, their offsets in bytes, and their numbers."""
    offsets_by_part = table.mapped(f"{IDS}.offsets")
    token_bytes = np.dtype(token_type.dtype).itemsize
    with path.open("wb") as file:
        file.write(MAGIC + struct.pack("<QBQQ", VERSION, token_type.code, len(table), len(table) + 1))
        for offsets in offsets_by_part:
            file.write(np.diff(offsets).astype("<i4").data)
        for offsets, part_start in zip(offsets_by_part, table.value_starts(IDS)[:-1], strict=True):
            file.write(((part_start + offsets[:-1]) * token_bytes).astype("<i8").data)
        file.write(np.arange(len(table) + 1, dtype="<i8").data)
