"""Signs that a TSV was written with quoting, as pandas, R and spreadsheets do, though it is read without."""

import re
from collections.abc import Sequence

SET_QUOTING = "a TSV keeps its quotes; if they enclose cells, set `quoting = true`"

_INSIDE = r'[^"]*+(?:""[^"]*+|(?!))*+'
_WITH_DOUBLED_QUOTES = re.compile(r'"[^"]*+(?:""[^"]*+)+"')
_ENCLOSED_OR_NUMBER = re.compile(r'"[^"]*+"|[-+.0-9]*+')
_OPENS = re.compile(f'"{_INSIDE}')
_CLOSES = re.compile(f'{_INSIDE}"')


def is_cut_in_quotes(cells: Sequence[str]) -> bool:
    """Whether a quoted cell that holds a tab or a line break could have been cut to give these."""
    return any(_OPENS.fullmatch(cell) or _CLOSES.fullmatch(cell) for cell in cells)


def looks_quoted(cells: Sequence[str], width: int) -> bool:
    """Of a line that holds a quote. With one column, the count of cells cannot show that a cell was cut."""
    if any(map(_WITH_DOUBLED_QUOTES.fullmatch, cells)):
        return True
    if len(cells) != width or width == 1:
        return is_cut_in_quotes(cells)
    return all(map(_ENCLOSED_OR_NUMBER.fullmatch, cells))
