"""Finding a delimited file's header and separator in its first lines. Where that would be a guess, it is an error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.sources.csv_records import csv_cells, records
from batchmill.sources.lines import MAX_LINE_BYTES
from batchmill.sources.streams import UTF8, compression_of, suffix_of, unpacked, utf8_lines
from batchmill.tabular.cells import listed, name_key, positions_of
from batchmill.tabular.options import Reading

HEAD_LINES = 200  # that are not blank
MAX_HEAD_LINES = 100_000  # blank or not
DELIMITERS = (",", ";", "\t", "|")
SET_ENCODING = 'set `encoding`, such as "cp1252" or "utf-16", or save the file as UTF-8'


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoting: bool

    @property
    def csv_delimiter(self) -> str | None:
        return self.delimiter if self.quoting else None

    def cells(self, record: str) -> list[str]:
        return csv_cells(record, self.delimiter) if self.quoting else record.split(self.delimiter)


@dataclass(frozen=True)
class Header:
    """All that reading the rows needs. They start after `lines` lines."""

    dialect: Dialect
    names: list[str]
    lines: int
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _Record:
    """One reading of one record."""

    dialect: Dialect
    first_line: int
    last_line: int
    cells: list[str]


def first_lines(path: Path, reading: Reading) -> list[bytes]:
    """The first lines after `skip_rows`, which must look like text."""
    lines, filled, size = [], 0, 0
    with path.open("rb") as file, unpacked(path, file, compression_of(path)) as stream:
        for line in islice(utf8_lines(path, stream, reading.encoding or UTF8), reading.skip_rows or 0, None):
            lines.append(line)
            if not filled and b"\0" in line:
                raise InputError(
                    f"{path} is not {reading.encoding or 'UTF-8'} text. If it is text, {SET_ENCODING}. "
                    "Export a spreadsheet as CSV, and end a compressed file's name in .gz or .zst."
                )
            if (filled := filled + bool(line.strip(b" \t\r\n,;"))) == HEAD_LINES:
                break
            if (size := size + len(line)) > MAX_LINE_BYTES or len(lines) > MAX_HEAD_LINES:
                if filled:
                    break
                raise InputError(
                    f"{path} starts with more than the limit of {MAX_HEAD_LINES:,} blank lines, "
                    f"or {MAX_LINE_BYTES >> 20} MiB of them. Remove them, or set `skip_rows`."
                )
    return lines


def find_header(path: Path, reading: Reading, needed: Sequence[str], optional: Sequence[str], layout: str) -> Header:
    """`layout` is said last if there is no header."""
    lines, skipped = first_lines(path, reading), reading.skip_rows or 0
    read = [record for dialect in _dialects(path, reading) for record in _records(lines, dialect, skipped)]
    read.sort(key=lambda record: record.first_line)
    if not read:
        raise InputError(f"{path} has no rows" + (" after `skip_rows`." if skipped else "."))
    if reading.columns:
        return _with_given_names(path, read, reading.columns, bool(reading.header), skipped)
    header = _first_holding(path, read, [*needed, *optional]) or _first_holding(path, read, needed)
    if header is None:
        raise InputError(f"{_no_header(path, read, lines, needed, optional)} {layout}".strip())
    names = header.cells
    while not header.dialect.quoting and not names[-1].strip():
        names = names[:-1]
    return Header(header.dialect, names, header.last_line, list(_notes(path, read, header)))


def _dialects(path: Path, reading: Reading) -> list[Dialect]:
    if (suffix := suffix_of(path)) == ".csv":
        return [Dialect(delimiter, reading.quoting is not False) for delimiter in reading.delimiter or DELIMITERS]
    return [Dialect("\t" if suffix == ".tsv" else reading.delimiter or "\t", bool(reading.quoting))]


def _records(lines: Sequence[bytes], dialect: Dialect, lines_before: int) -> Iterator[_Record]:
    for record, line_count in records(lines, dialect.csv_delimiter):
        first, lines_before = lines_before + 1, lines_before + line_count
        text = record.decode("utf-8-sig", "replace").rstrip("\r\n")
        try:
            cells = dialect.cells(text)
        except BadRow:
            cells = [text]
        if "".join(cells).strip("".join(DELIMITERS) + ' "').strip():
            yield _Record(dialect, first, lines_before, cells)


def _first_holding(path: Path, read: Sequence[_Record], columns: Sequence[str]) -> _Record | None:
    keys = set(map(name_key, columns))
    first = next((record for record in read if keys <= set(map(name_key, record.cells))), None)
    for other in read if first else ():
        rival = first and other.first_line == first.first_line and other.cells != first.cells
        if first and rival and keys <= set(map(name_key, other.cells)):
            raise _two_delimiters(path, first.dialect, other.dialect)
    return first


def _with_given_names(path: Path, read: Sequence[_Record], names: list[str], has_header: bool, skipped: int) -> Header:
    dialect = _best_fit(path, read, len(names))
    read = [record for record in read if record.dialect == dialect]
    keys = list(map(name_key, names))
    if has_header:
        header = next((record for record in read if list(map(name_key, record.cells)) == keys), read[0])
        if len(names) > 1 and not "".join(header.cells[1:]).strip():
            raise InputError(
                f"{path}, line {header.first_line}: has one name, but `columns` has {len(names)}. "
                "If it is a title, set `skip_rows`; if the separator is wrong, `delimiter`."
            )
        return Header(dialect, names, header.last_line, list(_notes(path, read, header)))
    found = list(map(name_key, read[0].cells))
    if found != keys and len(names) > 1 and sorted(found) == sorted(keys):
        raise InputError(
            f"{path} has a header in another order than `columns`: {listed(read[0].cells)}. Drop `columns`."
        )
    return Header(dialect, names, read[0].last_line if found == keys else skipped)


def _best_fit(path: Path, read: Sequence[_Record], width: int) -> Dialect:
    """The separator that gives the most records the right number of cells."""
    fits = dict.fromkeys((record.dialect for record in read), 0)
    for record in read:
        fits[record.dialect] += len(record.cells) == width
    best, *others = sorted(fits, key=lambda dialect: -fits[dialect]) if width > 1 else fits
    if width > 1 and others and fits[others[0]] == fits[best] > 0:
        raise _two_delimiters(path, best, others[0])
    return best


def _notes(path: Path, read: Sequence[_Record], header: _Record) -> Iterator[str]:
    read = [record for record in read if record.dialect == header.dialect]
    if above := sum(record.first_line < header.first_line for record in read):
        yield f"{path}: the header is line {header.first_line}; passed over {counted(above, 'line')} above it"


def _two_delimiters(path: Path, one: Dialect, other: Dialect) -> InputError:
    both = f"{quoted(one.delimiter)} and {quoted(other.delimiter)}"
    return InputError(f"{path}: both {both} would part its columns. Set `delimiter`.")


def _no_header(
    path: Path, read: Sequence[_Record], lines: Sequence[bytes], needed: Sequence[str], optional: Sequence[str]
) -> str:
    keys = {name_key(spelling) for name in [*needed, *optional] for spelling in (name, f'"{name}"')}
    # The likeliest header has the most of the wanted names, or else is the first of the widest early records.
    likeliest = max(read, key=lambda record: len(keys & set(map(name_key, record.cells))))
    if not keys & set(map(name_key, likeliest.cells)):
        likeliest = max(read[:12], key=lambda record: sum(bool(cell.strip()) for cell in record.cells))
    missing = next(name for name in needed if name_key(name) not in map(name_key, likeliest.cells))
    as_csv = (record for mark in DELIMITERS for record in _records(lines, Dialect(mark, True), 0))
    if "\ufffd" in "".join(likeliest.cells):
        advice = f"It is not UTF-8 text; {SET_ENCODING}."
    elif likeliest.cells[0].lstrip().startswith(("{", "[")):
        advice = "For JSON, save one object a line, in a file whose name ends in .jsonl."
    elif name_key(f'"{missing}"') in map(name_key, likeliest.cells):
        advice = "Its names are in quotes, so set `quoting = true`."
    elif not likeliest.dialect.quoting and any(name_key(missing) in map(name_key, r.cells) for r in as_csv):
        advice = "It is read as a TSV, which has tabs and no quoting. End its name in .csv to have it read as a CSV."
    else:
        advice = (
            "Name your columns in the recipe. If the file has no header, set `columns`; "
            "if it has another separator, `delimiter`; if a long title, `skip_rows`."
        )
    return f"{path} has no column `{missing}`; line {likeliest.first_line} has {listed(likeliest.cells)}. {advice}"


def checked_positions(path: Path, wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    try:
        return positions_of(wanted, names)
    except BadRow as error:
        raise InputError(f"{path} {error}") from None
