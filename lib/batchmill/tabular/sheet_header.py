"""Finding a sheet's header in its first rows, by the rules that `header.py` has for a CSV."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from batchmill.errors import BadRow, InputError, counted
from batchmill.sources.workbooks import SheetRow
from batchmill.tabular.arrow_values import spelled_out
from batchmill.tabular.cells import cell_of, listed, name_key
from batchmill.tabular.first_lines import HEAD_LINES
from batchmill.tabular.header_advice import EARLY_RECORDS
from batchmill.tabular.header_shape import header_position
from batchmill.tabular.options import Reading
from batchmill.tabular.reader import TableFile


@dataclass(frozen=True)
class SheetHeader:
    names: list[str]
    rows_before: int  # the data
    columns_before: int = 0  # the first name
    passed_over: int = 0  # filled rows above the header

    @property
    def note(self) -> str | None:
        if not self.passed_over:
            return None
        return f"the header is row {self.rows_before}; passed over {counted(self.passed_over, 'row')} above it"


class _Candidate(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    def count_of(self, names: Iterable[str]) -> int:
        return len(set(map(name_key, names)).intersection(map(name_key, self.cells)))

    def holds(self, names: Sequence[str]) -> bool:
        return self.count_of(names) == len(set(map(name_key, names)))


def is_blank(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str) and not value.strip() for value in values)


def as_name(value: Any) -> str:
    try:
        return str(cell_of(spelled_out(value), "header"))
    except BadRow:
        return "#"


def find_sheet_header(place: str, rows: Iterable[SheetRow], table: TableFile) -> SheetHeader:
    """`place` names the file and the sheet, for messages."""
    skipped = table.reading.skip_rows or 0
    filled_rows = (row for row in islice(rows, skipped, None) if not is_blank(row.values))
    candidates = [_Candidate(row.number, list(map(as_name, row.values))) for row in islice(filled_rows, HEAD_LINES)]
    if not candidates:
        raise InputError(f"{place} has no rows after `skip_rows`." if skipped else f"{place} has no rows.")
    if table.reading.columns:
        return _with_given_names(place, candidates, table.reading.columns, table.reading)
    above = _position_of_header(candidates, table)
    if above is not None:
        return SheetHeader(candidates[above].cells, candidates[above].number, passed_over=above)

    likeliest = max(candidates, key=lambda candidate: candidate.count_of(table.wanted))
    if not likeliest.count_of(table.wanted):
        likeliest = max(candidates[:EARLY_RECORDS], key=lambda candidate: len(candidate.filled))
    missing = next(name for name in table.expected if not likeliest.holds([name]))
    lack = f"{place} has no column `{missing}`; row {likeliest.number} has {listed(likeliest.filled)}."
    advice = "Name your columns in the recipe. If the sheet has no header, set `columns`; if a long title, `skip_rows`."
    raise InputError(f"{lack} {advice} {table.needs.layout}".strip())


def _position_of_header(candidates: Sequence[_Candidate], table: TableFile) -> int | None:
    for names in table.namings:
        for position, candidate in enumerate(candidates):
            if candidate.holds(names):
                return position
    return header_position([candidate.cells for candidate in candidates]) if table.asked.whole else None


def _with_given_names(place: str, candidates: Sequence[_Candidate], names: list[str], reading: Reading) -> SheetHeader:
    """The names start at column A, unless the table stands further right."""
    width = len(candidates[0].cells)
    rows = [candidate.cells for candidate in candidates]
    empty_columns = next(at for at, column in enumerate(zip(*rows, strict=True)) if not is_blank(column))
    margin = max(min(empty_columns, width - len(names)), 0)
    keys = list(map(name_key, names))
    keys_by_row = [list(map(name_key, row[margin : margin + len(names)])) for row in rows]
    first = candidates[0]
    if keys_by_row[0] == keys or (reading.header and keys in keys_by_row):
        above = keys_by_row.index(keys)
        return SheetHeader(names, candidates[above].number, margin, above)
    if width < len(names):
        raise InputError(f"{place} has {counted(width, 'column')}, but `columns` has {len(names)}.")
    if len(names) > 1 and is_blank(first.cells[margin + 1 :]) and reading.header:
        raise InputError(
            f"{place}, row {first.number}: has one name, but `columns` has {len(names)}. "
            "If it is a title, set `skip_rows`."
        )
    if reading.header:
        return SheetHeader(names, first.number, margin)
    if sorted(keys_by_row[0]) == sorted(keys):
        raise InputError(
            f"{place} has a header in another order than `columns`: {listed(first.filled)}. Drop `columns`."
        )
    return SheetHeader(names, first.number - 1, margin)
