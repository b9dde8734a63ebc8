"""Splits taken out of another by a hash, so that like rows stay together and new rows move no old one."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from xxhash import xxh3_64_intdigest

from batchmill.errors import BadRow
from batchmill.tabular.attachments import Attached, Attachment
from batchmill.tabular.cells import Cell, name_key, plain_path

SEED = 0x686F6C64  # keeps this hash apart from the one that cuts shards


@dataclass(frozen=True)
class Holdout:
    """A row's hash is a number from 0 to 1. Each held-out split takes an interval of those, and the rest stays."""

    bounds: Sequence[float]  # where the intervals end; each starts at the end of the one before
    positions: Sequence[int]  # of the cells that are hashed
    group_by: str | None  # the recipe's key, if it chose that cell
    are_paths: bool  # the cells name files, so all spellings of a path hash alike

    def side_of(self, cells: Sequence[Cell]) -> int:
        """The number of the held-out split, or `len(bounds)` for a row that stays."""
        deciding = (cells[position] or "" for position in self.positions)
        texts = map(_text_of, deciding)
        spellings = map(plain_path, texts) if self.are_paths else texts
        key = "\t".join(map(name_key, spellings))
        if self.group_by and not key:
            raise BadRow(f"`{self.group_by}` is empty, so `group_by` cannot place it")
        return bisect_right(self.bounds, xxh3_64_intdigest(key.encode(), SEED) / 2**64)


def _text_of(cell: str | list[str]) -> str:
    """Files in a table often share one name, so their content stands for them."""
    if isinstance(cell, Attached):
        return cell.digest
    if isinstance(cell, Attachment):
        return cell.extent.digest
    return cell if isinstance(cell, str) else " ".join(cell)
