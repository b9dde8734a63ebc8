"""Labels and numbers in cells, as different tools write them."""

import functools
import re
from collections.abc import Sequence

from batchmill.errors import BadRow, quoted

HIDDEN = "-1"  # what `datasets` and many benchmarks put for a label that is withheld
NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WHOLE_WITH_POINT = re.compile(rf"({WHOLE_NUMBER.pattern})\.0+")
_NUMBER_WITH_SEPARATORS = re.compile(r"[-+\d.,' ]+")
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity


@functools.lru_cache(1 << 12)
def plain_spelling(label: str) -> str:
    """A label as JSON Lines would give it. pandas writes 1 as 1.0 in a column that had a gap, and true as True."""
    if match := _WHOLE_WITH_POINT.fullmatch(label):
        return match[1]
    return label.lower() if label in ("True", "False", "TRUE", "FALSE") else label


def has_numbers_for_names(names: Sequence[str]) -> bool:
    """Whether the name of a class is a whole number other than its own id."""
    return any(WHOLE_NUMBER.fullmatch(name) and int(name) != number for number, name in enumerate(names))


def finite_number(value: str, column: str) -> float:
    """A number that float32 can hold."""
    if NUMBER.fullmatch(value):
        number = float(value)
        if abs(number) < _FLOAT32_OVERFLOW:
            return number
    advice = ""
    if _NUMBER_WITH_SEPARATORS.fullmatch(value):
        advice = "; write it with a decimal point, and no other separator"
    raise BadRow(f"`{column}` is {quoted(value)}, which is no finite number{advice}")
