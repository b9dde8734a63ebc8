"""Finding a delimited file's header and separator in its first lines. Where that would be a guess, it is an error."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from batchmill.errors import InputError, counted, quoted
from batchmill.tabular.cells import listed
from batchmill.tabular.dialects import Candidate, Dialect, candidates_in, keys_of, possible_dialects
from batchmill.tabular.first_lines import first_lines
from batchmill.tabular.header_advice import no_header_message
from batchmill.tabular.header_shape import header_position
from batchmill.tabular.reader import TableFile


@dataclass(frozen=True)
class Header:
    """All that reading the rows needs."""

    dialect: Dialect
    names: list[str]
    lines_before_rows: int
    notes: Sequence[str] = ()


def find_header(table: TableFile) -> Header:
    """The first record that names the columns."""
    path, reading = table.path, table.reading
    lines = first_lines(path, reading)
    skipped = reading.skip_rows or 0
    dialects = possible_dialects(path, reading)
    if not reading.columns and table.namings:  # the usual case, which spares parting all the other lines
        opening = _opening(lines, dialects, skipped)
        if header := _first_holding(path, opening, table.namings[0]):
            return _header_at(path, opening, header)
    candidates = _candidates(lines, dialects, skipped)
    if not candidates:
        raise InputError(f"{path} has no rows after `skip_rows`." if skipped else f"{path} has no rows.")
    if reading.columns:
        return _with_given_names(path, candidates, reading.columns, bool(reading.header), skipped)

    header = next(filter(None, (_first_holding(path, candidates, names) for names in table.namings)), None)
    if header is None and table.asked.whole:
        header = _by_shape(path, candidates)
    if header is None:
        raise InputError(no_header_message(table, candidates, lines))
    return _header_at(path, candidates, header)


def _header_at(path: Path, candidates: Sequence[Candidate], header: Candidate) -> Header:
    names = header.cells
    while not header.dialect.quoting and not names[-1].strip():  # a TSV may have spare tabs at the end of a line
        names = names[:-1]
    return Header(header.dialect, names, header.last_line, _notes(path, candidates, header))


def _candidates(lines: Sequence[bytes], dialects: Sequence[Dialect], lines_before: int) -> list[Candidate]:
    """The records that are not blank, in every dialect, ordered by their first lines."""
    candidates: list[Candidate] = []
    for dialect in dialects:
        candidates += candidates_in(dialect, lines, lines_before)
    return sorted(candidates, key=lambda candidate: candidate.first_line)


def _opening(lines: Sequence[bytes], dialects: Sequence[Dialect], lines_before: int) -> list[Candidate]:
    """Those of the candidates that start on the earliest line."""
    firsts = [first for dialect in dialects for first in islice(candidates_in(dialect, lines, lines_before), 1)]
    earliest = min((first.first_line for first in firsts), default=0)
    return [first for first in firsts if first.first_line == earliest]


def _first_holding(path: Path, candidates: Sequence[Candidate], columns: Sequence[str]) -> Candidate | None:
    """The first that names all these columns. Another dialect must not find them on that line in other cells."""
    wanted_keys = set(keys_of(columns))
    first = next((candidate for candidate in candidates if wanted_keys.issubset(candidate.keys)), None)
    if first is None:
        return None
    for other in candidates:
        if other.first_line == first.first_line and other.cells != first.cells and wanted_keys.issubset(other.keys):
            raise _two_delimiters(path, first.dialect, other.dialect)
    return first


def _by_shape(path: Path, candidates: Sequence[Candidate]) -> Candidate:
    """In the dialect that gives the most records one width. If none does so for half of them, there is one column."""
    shapes = Counter((row.dialect, len(row.cells)) for row in candidates if len(row.cells) > 1).most_common()
    lines = len({row.first_line for row in candidates if row.dialect == candidates[0].dialect})
    if not shapes or 2 * shapes[0][1] < lines:
        return candidates[0]
    (dialect, width), count = shapes[0]
    for (other, _), other_count in shapes:
        if other != dialect and other_count == count:
            raise _two_delimiters(path, dialect, other)
    rows = [row for row in candidates if row.dialect == dialect and len(row.cells) == width]
    return rows[header_position([row.cells for row in rows])]


def _with_given_names(
    path: Path, candidates: Sequence[Candidate], names: list[str], has_header: bool, skipped: int
) -> Header:
    """The recipe's `columns` name the cells, so only the dialect and the start of the rows are left to find."""
    dialect = _best_fit(path, candidates, len(names))
    rows = [candidate for candidate in candidates if candidate.dialect == dialect]
    first = rows[0]
    keys = keys_of(names)
    if has_header:
        header = next((row for row in rows if row.keys == keys), first)
        if len(names) > 1 and not "".join(header.cells[1:]).strip():
            raise InputError(
                f"{path}, line {header.first_line}: has one name, but `columns` has {len(names)}. "
                "If it is a title, set `skip_rows`; if the separator is wrong, `delimiter`."
            )
        return Header(dialect, names, header.last_line, _notes(path, rows, header))
    if first.keys == keys:  # the file has a header after all
        return Header(dialect, names, first.last_line)
    if sorted(first.keys) == sorted(keys):
        raise InputError(f"{path} has a header in another order than `columns`: {listed(first.cells)}. Drop `columns`.")
    return Header(dialect, names, skipped)


def _best_fit(path: Path, candidates: Sequence[Candidate], width: int) -> Dialect:
    """The dialect that gives the most records the right number of cells."""
    if width == 1:  # every delimiter that does not occur would fit
        return candidates[0].dialect
    fits = {candidate.dialect: 0 for candidate in candidates}
    for candidate in candidates:
        if len(candidate.cells) == width:
            fits[candidate.dialect] += 1
    best, *others = sorted(fits, key=lambda dialect: -fits[dialect])
    if others and fits[best] > 0 and fits[others[0]] == fits[best]:
        raise _two_delimiters(path, best, others[0])
    return best


def _notes(path: Path, candidates: Sequence[Candidate], header: Candidate) -> list[str]:
    above = [row for row in candidates if row.dialect == header.dialect and row.first_line < header.first_line]
    if not above:
        return []
    return [f"{path}: the header is line {header.first_line}; passed over {counted(len(above), 'line')} above it"]


def _two_delimiters(path: Path, first: Dialect, second: Dialect) -> InputError:
    both = f"{quoted(first.delimiter)} and {quoted(second.delimiter)}"
    return InputError(f"{path}: both {both} would part its columns. Set `delimiter`.")
