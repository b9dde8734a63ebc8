"""The target cells of `multi_label`: either one cell that lists a row's labels, or a column of 0 and 1 for each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from batchmill.errors import BadRow, quoted
from batchmill.kinds.text.values import single_value
from batchmill.tabular.cells import Cell, is_empty
from batchmill.tabular.printed_lists import printed_list
from batchmill.tabular.spellings import plain_spelling

_YES, _NO = ("1", "true"), ("0", "false")
_USUAL_SEPARATOR = re.compile(r"[,;|]")
_OPENS_A_COLLECTION = re.compile(r"""\[|[({]['"0-9]|(?:set)?\(\)$""")  # as Python prints a list, a tuple or a set


@dataclass(frozen=True)
class LabelSetReading:
    separator: str | None
    unlabelled: Sequence[str]  # the recipe's own, in their plain spelling


def is_set(cell: Cell, column: str, reading: LabelSetReading) -> bool:
    """Whether a row has the label that this column stands for."""
    if is_empty(cell) and "" in reading.unlabelled:
        return False
    value = single_value(cell, column)
    plain = plain_spelling(value)
    if plain in _NO or plain in reading.unlabelled:
        return False
    if plain not in _YES:
        raise BadRow(f"`{column}` is {quoted(value)}; with several columns in `target`, each should be 0 or 1")
    return True


def listed_in(cell: Cell, column: str, reading: LabelSetReading) -> list[str]:
    """The labels as they are written. An empty cell has none."""
    items = _parted(cell.strip(), column, reading.separator) if isinstance(cell, str) else cell or []
    values = [item.strip() for item in items if item.strip()]
    plain = list(map(plain_spelling, values))
    if len(set(plain)) < len(plain) and set(plain) <= {*_YES, *_NO}:
        raise BadRow(
            f"`{column}` looks like a 0 or 1 for each label; list the row's own labels, "
            "or give each label a column and name those in `target`"
        )
    return [value for value in values if plain_spelling(value) not in reading.unlabelled]


def _parted(text: str, column: str, separator: str | None) -> list[str]:
    if _OPENS_A_COLLECTION.match(text):
        items = printed_list(text)
        if items is None:
            raise BadRow(f'`{column}` is {quoted(text)}, which is not a whole, flat list such as ["a", "b"]')
        return items
    if separator:
        return text.split(separator)
    if found := _USUAL_SEPARATOR.search(text):
        raise BadRow(
            f"`{column}` is {quoted(text)}, which may be several labels; "
            f'set `label_separator = "{found[0]}"`, or another separator if this is one label'
        )
    return [text]
