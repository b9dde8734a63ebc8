"""What to tell the user of a delimited file in which no line has the wanted names."""

from collections.abc import Sequence

from batchmill.tabular.cells import listed, name_key
from batchmill.tabular.dialects import DELIMITERS, Candidate, Dialect, candidates_in, keys_of
from batchmill.tabular.first_lines import SET_ENCODING
from batchmill.tabular.reader import TableFile

EARLY_RECORDS = 12  # if no record has a wanted name, a message shows the widest of this many


def no_header_message(table: TableFile, candidates: Sequence[Candidate], lines: Sequence[bytes]) -> str:
    likeliest = _likeliest_header(candidates, [*table.expected, *table.needs.optional])
    missing = next(name for name in table.expected if name_key(name) not in likeliest.keys)
    lack = f"{table.path} has no column `{missing}`; line {likeliest.first_line} has {listed(likeliest.cells)}."
    return f"{lack} {_advice(likeliest, missing, lines)} {table.needs.layout}".strip()


def _likeliest_header(candidates: Sequence[Candidate], columns: Sequence[str]) -> Candidate:
    """The one with the most of these names, in quotes or not, or else the first of the widest early ones."""
    in_quotes = [f'"{name}"' for name in columns]
    wanted_keys = set(keys_of([*columns, *in_quotes]))
    best = max(candidates, key=lambda candidate: len(wanted_keys.intersection(candidate.keys)))
    if wanted_keys.intersection(best.keys):
        return best
    return max(candidates[:EARLY_RECORDS], key=_filled_cells)


def _filled_cells(candidate: Candidate) -> int:
    return len([cell for cell in candidate.cells if cell.strip()])


def _advice(likeliest: Candidate, missing: str, lines: Sequence[bytes]) -> str:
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
        rows = candidates_in(Dialect(delimiter, quoting=True), lines, lines_before=0)
        if any(name_key(column) in row.keys for row in rows):
            return True
    return False
