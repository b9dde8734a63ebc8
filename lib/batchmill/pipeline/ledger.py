"""The account of kept and bad rows. A shard writes a `Ledger`, and a plan gathers those of a split in a `SplitLedger`.

A shard does not know where its input lies, or its result could not be reused after a move. So it names a row by a
`source`, an index into a list of `Source`s that the plan keeps, and by a `number` that counts from its start.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.errors import InputError
from batchmill.pipeline.rejects import bad_rows_fault
from batchmill.pipeline.stage import LocatedBlob, SplitSpec
from batchmill.pipeline.store import Output

ORIGINS, REJECTS = "origins", "rejects"


class Fault(NamedTuple):
    """A bad row that keeps its place, empty, in what a shard writes."""

    row: int
    cause: str


class Ledger:
    """The rows of one shard, in the order in which they are entered."""

    def __init__(self) -> None:
        self.kept_numbers: list[int] = []
        self._kept_sources: list[int] = []
        self._bad_numbers: list[int] = []
        self._bad_sources: list[int] = []
        self._bad_ids: list[str] = []
        self._causes: list[str] = []

    def keep(self, *, number: int, source: int = 0) -> None:
        self.kept_numbers.append(number)
        self._kept_sources.append(source)

    def reject(self, *, number: int, cause: str, source: int = 0, row_id: str = "") -> None:
        """`row_id` names the row in messages, where it has a name of its own."""
        self._bad_numbers.append(number)
        self._bad_sources.append(source)
        self._bad_ids.append(row_id)
        self._causes.append(cause)

    @property
    def rejected(self) -> int:
        return len(self._bad_numbers)

    def origins(self) -> Columns:
        return {"source": np.array(self._kept_sources, np.int64), "number": np.array(self.kept_numbers, np.int64)}

    def write(self, out: Output) -> None:
        """The rejects, and the origins if a row was kept."""
        self.write_rejects(out)
        if self.kept_numbers:
            out.part(ORIGINS, self.origins())

    def write_rejects(self, out: Output, name: str = REJECTS) -> None:
        """For a shard whose kept rows get their origins elsewhere."""
        sources = np.array(self._bad_sources, np.int64)
        numbers = np.array(self._bad_numbers, np.int64)
        out.part(name, {"source": sources, "number": numbers, "id": self._bad_ids, "cause": self._causes})


def bad_lines(causes: Mapping[int, str], lines: Array) -> Ledger:
    """The ledger of a chunk's bad rows. `causes` goes by row, and `lines` has each row's line."""
    ledger = Ledger()
    for row in sorted(causes):
        ledger.reject(number=int(lines[row]), cause=causes[row])
    return ledger


def several_origins(sources: Array, numbers: Array, counts: Array) -> Columns:
    """For samples that each come from several places: the first sample has the first `counts[0]` of them, and so on."""
    return {"source": Ragged.from_lengths(sources, counts), "number": Ragged.from_lengths(numbers, counts)}


def packed_origins(origins: Columns, held: Ragged) -> Columns:
    """From the origins of samples to those of packed rows. `held` has the samples in each row."""
    return {name: Ragged(origins[name][held.values], held.offsets) for name in ("source", "number", TEXT_HASH)}


@dataclass(frozen=True)
class SplitLedger:
    """What has become of a split's rows so far."""

    name: str
    kept: int
    rejects: Sequence[LocatedBlob]

    def check(self, max_bad_rows: float, *, hint: Callable[[], str] = str, if_empty: str | None = None) -> None:
        """Refuse a split that loses too many rows, with `hint` after the list. With `if_empty`, refuse an empty one."""
        if fault := bad_rows_fault(self.name, self.kept, self.rejects, max_bad_rows):
            raise InputError(fault + hint())
        if if_empty and not self.kept:
            raise InputError(f"split `{self.name}` {if_empty}")

    def spec(self, batch_keys: Mapping[str, str], origins: Sequence[LocatedBlob], cut: int | None = None) -> SplitSpec:
        """`origins` have a row for each sample."""
        samples = sum(located.blob.rows for located in origins)
        return SplitSpec(samples, batch_keys, origins, self.rejects, cut)
