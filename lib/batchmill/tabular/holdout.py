"""Splits taken out of another by a hash, so that like rows stay together and new rows move no old one."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from batchmill.errors import BadRow
from batchmill.tabular.cells import Cell, name_key, plain_path

SEED = 0x686F6C64  # keeps this hash apart from the one that cuts shards


@dataclass(frozen=True)
class Holdout:
    """The held-out splits take consecutive intervals of the hash, which end at `bounds`. The rest stays."""

    bounds: Sequence[float]
    positions: Sequence[int]  # of the cells that decide
    group_by: str | None
    are_paths: bool

    def side_of(self, cells: Sequence[Cell]) -> int:
        """The number of the held-out split, or `len(bounds)` for a row that stays."""
        deciding = (cells[position] or "" for position in self.positions)
        texts = (cell if isinstance(cell, str) else " ".join(cell) for cell in deciding)
        key = "\t".join(map(name_key, map(plain_path, texts) if self.are_paths else texts))
        if self.group_by and not key:
            raise BadRow(f"`{self.group_by}` is empty, so `group_by` cannot place it")
        return bisect_right(self.bounds, xxh3_64_intdigest(key.encode(), SEED) / 2**64)
