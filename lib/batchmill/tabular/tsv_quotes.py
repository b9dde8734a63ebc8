"""Signs that a TSV was written with quoting, as pandas, R and spreadsheets do, though it is read without."""

import re
from collections.abc import Sequence

from batchmill.sources.csv_records import INSIDE_QUOTES

SET_QUOTING = "a TSV keeps its quotes; if they enclose cells, set `quoting = true`"

_WITH_DOUBLED_QUOTES = re.compile(r'"[^"]*+(?:""[^"]*+)+"')
_ENCLOSED_OR_NUMBER = re.compile(r'"[^"]*+"|[-+.0-9]*+')
_ONLY_OPENS = re.compile(f'"{INSIDE_QUOTES}')
_ONLY_CLOSES = re.compile(f'{INSIDE_QUOTES}"')


def is_cut_in_quotes(cells: Sequence[str]) -> bool:
    """Whether a quoted cell that holds a tab or a line break could have been cut to give these."""
    return any(_ONLY_OPENS.fullmatch(cell) or _ONLY_CLOSES.fullmatch(cell) for cell in cells)


def looks_quoted(cells: Sequence[str], width: int) -> bool:
    """Whether a line that holds a quote seems to use it for quoting. `width` is the header's number of cells."""
    if any(map(_WITH_DOUBLED_QUOTES.fullmatch, cells)):
        return True
    if len(cells) != width or width == 1:  # with one column, a cut cell may leave the count right
        return is_cut_in_quotes(cells)
    return all(map(_ENCLOSED_OR_NUMBER.fullmatch, cells))
