"""Lists that were printed into a cell: by Python or pandas, as JSON, or by NumPy, which leaves out the commas."""

import ast
import json
import re
import warnings

from batchmill.errors import BadRow

_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_NUMBER = r"-?[0-9]++(?:\.[0-9]*+)?(?:e[-+]?[0-9]++)?"
_VALUE = rf"{_STRING}|{_NUMBER}|True|False|true|false|None|null|nan|\.\.\."
# A value, and the comma or space after it. NumPy 2 prints a scalar inside a list as np.str_('a') or np.int64(3).
_ITEM = re.compile(rf"\s*+(?:np\.\w++\((?P<scalar>{_VALUE})\)|(?P<plain>{_VALUE}))(?:\s*+,|\s++|\Z)")
_NULLS = ("None", "null", "nan")
_ELLIPSIS = "..."


def looks_printed(cell: str) -> bool:
    return _literals(cell) is not None


def printed_list(cell: str) -> list[str] | None:
    """The items, or None if the cell is anything but a flat list. A list that lost items is a `BadRow`."""
    literals = _literals(cell)
    if literals is None:
        return None
    if _ELLIPSIS in literals:
        raise BadRow("has a list that was shortened with ... when it was printed; save the table as JSON Lines")
    if any(literal in _NULLS for literal in literals):
        raise BadRow("has a list with a null in it")
    return [_item_text(literal) for literal in literals]


def _literals(cell: str) -> list[str] | None:
    """The items as they are written, or None if the cell is not a flat list."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    inside = cell[1:-1].strip()
    literals = []
    position = 0
    while position < len(inside):
        match = _ITEM.match(inside, position)
        if match is None:
            return None
        literals.append(match["scalar"] or match["plain"])
        position = match.end()
    return literals


def _item_text(literal: str) -> str:
    """The text that the same value has in JSON Lines."""
    if literal[0] not in "'\"":
        return re.sub(r"\.0*$", "", literal.lower())  # 1.0 is "1", and True is "true"
    if "\\" not in literal:
        return literal[1:-1]
    try:
        return _unescaped(literal).encode().decode()  # which fails on a lone surrogate
    except (SyntaxError, ValueError):
        raise BadRow("has a list whose items are not valid Unicode text") from None


def _unescaped(literal: str) -> str:
    """JSON goes first, since only it joins the two halves of an emoji."""
    try:
        return str(json.loads(literal))
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # an unknown escape stays as it is written
            return str(ast.literal_eval(literal))
