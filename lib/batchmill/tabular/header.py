"""Finding a delimited file's header and separator in its first lines. Where that would be a guess, it is an error."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.sources.csv_records import csv_cells, records
from batchmill.sources.lines import MAX_LINE_BYTES
from batchmill.sources.streams import NAME_IT, UTF8, compression_of, suffix_of, unpacked, utf8_lines
from batchmill.tabular.cells import listed, name_key
from batchmill.tabular.header_shape import header_position
from batchmill.tabular.options import Reading
from batchmill.tabular.reader import TableFile

HEAD_LINES = 200  # the header is sought in this many lines that are not blank
MAX_HEAD_LINES = 100_000  # blank or not
EARLY_RECORDS = 12  # if no record has a wanted name, a message shows the widest of this many
DELIMITERS = (",", ";", "\t", "|")
_PUNCTUATION = "".join(DELIMITERS) + ' "'  # a record of nothing else is blank
SET_ENCODING = 'set `encoding`, such as "cp1252" or "utf-16", or save the file as UTF-8'


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: bool

    @property
    def csv_delimiter(self) -> str | None:
        """The delimiter as `records` takes it: None unless quotes can join lines."""
        return self.delimiter if self.quoting else None

    def cells(self, record: str) -> list[str]:
        return csv_cells(record, self.delimiter) if self.quoting else record.split(self.delimiter)


@dataclass(frozen=True)
class Header:
    """All that reading the rows needs."""

    dialect: Dialect
    names: list[str]
    lines_before_rows: int
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _Candidate:
    """One of the first records, as one of the possible dialects reads it."""

    dialect: Dialect
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def keys(self) -> list[str]:
        return _keys_of(self.cells)


def find_header(table: TableFile) -> Header:
    """The first record that names the columns."""
    path, reading, needed, optional = table.path, table.reading, table.expected, table.needs.optional
    lines = first_lines(path, reading)
    skipped = reading.skip_rows or 0
    dialects = _possible_dialects(path, reading)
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
        message = _no_header_message(path, candidates, lines, needed, optional)
        raise InputError(f"{message} {table.needs.layout}".strip())
    return _header_at(path, candidates, header)


def _header_at(path: Path, candidates: Sequence[_Candidate], header: _Candidate) -> Header:
    names = header.cells
    while not header.dialect.quoting and not names[-1].strip():  # a TSV may have spare tabs at the end of a line
        names = names[:-1]
    return Header(header.dialect, names, header.last_line, _notes(path, candidates, header))


def first_lines(path: Path, reading: Reading) -> list[bytes]:
    """The first lines after `skip_rows`, which must look like text."""
    lines = []
    filled_lines = 0
    size = 0
    with path.open("rb") as file, unpacked(path, file, compression_of(path)) as stream:
        all_lines = utf8_lines(path, stream, reading.encoding or UTF8)
        for line in islice(all_lines, reading.skip_rows or 0, None):
            if not filled_lines and b"\0" in line:
                raise InputError(
                    f"{path} is not {reading.encoding or 'UTF-8'} text. If it is text, {SET_ENCODING}. "
                    f"Export a spreadsheet as CSV. If it is compressed, {NAME_IT}."
                )
            lines.append(line)
            size += len(line)
            if line.strip(b" \t\r\n,;"):  # a row of empty cells counts as blank
                filled_lines += 1
            is_past_limit = size > MAX_LINE_BYTES or len(lines) > MAX_HEAD_LINES
            if is_past_limit and not filled_lines:
                raise InputError(
                    f"{path} starts with more than the limit of {MAX_HEAD_LINES:,} blank lines, "
                    f"or {MAX_LINE_BYTES >> 20} MiB of them. Remove them, or set `skip_rows`."
                )
            if is_past_limit or filled_lines == HEAD_LINES:
                break
    return lines


def _possible_dialects(path: Path, reading: Reading) -> list[Dialect]:
    suffix = None if reading.format else suffix_of(path)
    if reading.format == "csv" or suffix == ".csv":
        delimiters = [reading.delimiter] if reading.delimiter else DELIMITERS
        return [Dialect(delimiter, quoting=reading.quoting is not False) for delimiter in delimiters]
    delimiter = "\t" if suffix == ".tsv" else (reading.delimiter or "\t")
    return [Dialect(delimiter, quoting=bool(reading.quoting))]


def _candidates(lines: Sequence[bytes], dialects: Sequence[Dialect], lines_before: int) -> list[_Candidate]:
    """The records that are not blank, in every dialect, ordered by their first lines."""
    candidates: list[_Candidate] = []
    for dialect in dialects:
        candidates += _read_as(dialect, lines, lines_before)
    return sorted(candidates, key=lambda candidate: candidate.first_line)


def _opening(lines: Sequence[bytes], dialects: Sequence[Dialect], lines_before: int) -> list[_Candidate]:
    """Those of the candidates that start on the earliest line."""
    firsts = [first for dialect in dialects for first in islice(_read_as(dialect, lines, lines_before), 1)]
    earliest = min((first.first_line for first in firsts), default=0)
    return [first for first in firsts if first.first_line == earliest]


def _read_as(dialect: Dialect, lines: Sequence[bytes], lines_before: int) -> Iterator[_Candidate]:
    for record, line_count in records(lines, dialect.csv_delimiter):
        text = record.decode("utf-8-sig", "replace").rstrip("\r\n")
        try:
            cells = dialect.cells(text)
        except BadRow:
            cells = [text]
        if "".join(cells).strip(_PUNCTUATION).strip():
            yield _Candidate(dialect, lines_before + 1, lines_before + line_count, cells)
        lines_before += line_count


def _first_holding(path: Path, candidates: Sequence[_Candidate], columns: Sequence[str]) -> _Candidate | None:
    """The first that names all these columns. Another dialect must not find them on that line in other cells."""
    wanted_keys = set(_keys_of(columns))
    first = next((candidate for candidate in candidates if wanted_keys.issubset(candidate.keys)), None)
    if first is None:
        return None
    for other in candidates:
        if other.first_line == first.first_line and other.cells != first.cells and wanted_keys.issubset(other.keys):
            raise _two_delimiters(path, first.dialect, other.dialect)
    return first


def _by_shape(path: Path, candidates: Sequence[_Candidate]) -> _Candidate:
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
    path: Path, candidates: Sequence[_Candidate], names: list[str], has_header: bool, skipped: int
) -> Header:
    """The recipe's `columns` name the cells, so only the dialect and the start of the rows are left to find."""
    dialect = _best_fit(path, candidates, len(names))
    rows = [candidate for candidate in candidates if candidate.dialect == dialect]
    first = rows[0]
    keys = _keys_of(names)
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


def _best_fit(path: Path, candidates: Sequence[_Candidate], width: int) -> Dialect:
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


def _notes(path: Path, candidates: Sequence[_Candidate], header: _Candidate) -> list[str]:
    above = [row for row in candidates if row.dialect == header.dialect and row.first_line < header.first_line]
    if not above:
        return []
    return [f"{path}: the header is line {header.first_line}; passed over {counted(len(above), 'line')} above it"]


def _two_delimiters(path: Path, first: Dialect, second: Dialect) -> InputError:
    both = f"{quoted(first.delimiter)} and {quoted(second.delimiter)}"
    return InputError(f"{path}: both {both} would part its columns. Set `delimiter`.")


def _no_header_message(
    path: Path, candidates: Sequence[_Candidate], lines: Sequence[bytes], needed: Sequence[str], optional: Sequence[str]
) -> str:
    likeliest = _likeliest_header(candidates, [*needed, *optional])
    missing = next(name for name in needed if name_key(name) not in likeliest.keys)
    advice = _no_header_advice(likeliest, missing, lines)
    return f"{path} has no column `{missing}`; line {likeliest.first_line} has {listed(likeliest.cells)}. {advice}"


def _likeliest_header(candidates: Sequence[_Candidate], columns: Sequence[str]) -> _Candidate:
    """The one with the most of these names, in quotes or not, or else the first of the widest early ones."""
    in_quotes = [f'"{name}"' for name in columns]
    wanted_keys = set(_keys_of([*columns, *in_quotes]))
    best = max(candidates, key=lambda candidate: len(wanted_keys.intersection(candidate.keys)))
    if wanted_keys.intersection(best.keys):
        return best
    return max(candidates[:EARLY_RECORDS], key=_filled_cells)


def _filled_cells(candidate: _Candidate) -> int:
    return len([cell for cell in candidate.cells if cell.strip()])


def _no_header_advice(likeliest: _Candidate, missing: str, lines: Sequence[bytes]) -> str:
    if "\ufffd" in "".join(likeliest.cells):
        return f"It is not UTF-8 text; {SET_ENCODING}."
    if likeliest.cells[0].lstrip().startswith(("{", "[")):
        return 'For JSON, end its name in .json or .jsonl, or set `format = "json"`.'
    if name_key(f'"{missing}"') in likeliest.keys:
        return "Its names are in quotes, so set `quoting = true`."
    if not likeliest.dialect.quoting and _found_as_csv(missing, lines):
        return 'It is read as a TSV, which has tabs and no quoting. End its name in .csv, or set `format = "csv"`.'
    return (
        "Name your columns in the recipe. If the file has no header, set `columns`; "
        "if it has another separator, `delimiter`; if a long title, `skip_rows`."
    )


def _found_as_csv(column: str, lines: Sequence[bytes]) -> bool:
    for delimiter in DELIMITERS:
        rows = _read_as(Dialect(delimiter, quoting=True), lines, lines_before=0)
        if any(name_key(column) in row.keys for row in rows):
            return True
    return False


def _keys_of(names: Iterable[str]) -> list[str]:
    return list(map(name_key, names))
