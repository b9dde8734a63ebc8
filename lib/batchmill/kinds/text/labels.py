"""Labels: the spellings that mean the same one, the values that mean none, and their ids."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow, quoted
from batchmill.tabular.cells import name_key

NO_LABEL = "-100"  # never a class; its id is the same number, which torch's losses ignore
HIDDEN = "-1"  # what `datasets` and many benchmarks put for a label that is withheld
NOT_LISTED = -1  # from `label_ids`

NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_WHOLE_WITH_POINT = re.compile(rf"({WHOLE_NUMBER.pattern})\.0+")
_WRITTEN_FOR_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")


@functools.lru_cache(1 << 12)
def plain_spelling(label: str) -> str:
    """As JSON Lines gives it. pandas writes 1 as 1.0 in a column that had a gap, and true as True."""
    if match := _WHOLE_WITH_POINT.fullmatch(label):
        return match[1]
    return label.lower() if label in ("True", "False", "TRUE", "FALSE") else label


@dataclass(frozen=True)
class LabelReading:
    """How to read one target column of one file."""

    column: str
    unlabelled: Sequence[str]  # in their plain spelling
    names: Sequence[str] = ()  # a whole number is an id into these
    holds_only_ids: bool = False

    def labels_of(self, values: Sequence[str]) -> list[str]:
        return [self._label_of(value) for value in values]

    def _label_of(self, value: str) -> str:
        plain = plain_spelling(value)
        if self.names and plain not in self.unlabelled:
            if WHOLE_NUMBER.fullmatch(plain) and 0 <= int(plain) < len(self.names):
                value = self.names[int(plain)]
                plain = plain_spelling(value)
            elif self.holds_only_ids and plain != HIDDEN:
                last = len(self.names) - 1
                raise BadRow(f"`{self.column}` is {value}, and the ids of its ClassLabel go from 0 to {last}")
        return NO_LABEL if plain in self.unlabelled else value


def one_spelling_each(spellings: Sequence[str]) -> dict[str, str]:
    """Each spelling's label: its plain spelling if that occurs, else the first that means the same."""
    chosen = {spelling: spelling for spelling in spellings if plain_spelling(spelling) == spelling}
    return {spelling: chosen.setdefault(plain_spelling(spelling), spelling) for spelling in spellings}


def label_ids(labels: Sequence[str], spellings: Sequence[str]) -> Array:
    """A label that is spelled exactly so wins over one that means the same."""
    exact = {label: number for number, label in enumerate(labels)} | {NO_LABEL: int(NO_LABEL)}
    by_meaning = {plain_spelling(label): exact[label] for label in reversed(labels)}
    found = (exact.get(spelling, by_meaning.get(plain_spelling(spelling), NOT_LISTED)) for spelling in spellings)
    return np.fromiter(found, np.int64)


def sorted_labels(labels: Sequence[str]) -> list[str]:
    """By value if all are numbers, else by code point."""
    values = {label: value for label in labels if (value := _value(label)) is not None}
    if len(values) < len(labels):
        return sorted(labels)
    return sorted(labels, key=lambda label: (values[label], label))


def alike_labels(labels: Sequence[str]) -> Iterator[str]:
    """Labels that differ only in letter case, spacing or the spelling of a number."""
    groups = defaultdict(list)
    for label in labels:
        value = _value(label)
        groups[name_key(label) if value is None else value].append(label)
    return (" and ".join(map(quoted, group[:3])) for group in groups.values() if len(group) > 1)


def stray_labels(labels: Sequence[str]) -> list[str]:
    """Those that tools write for a missing value, or else the few that are no number among numbers."""
    missing = [label for label in labels if label.lower() in _WRITTEN_FOR_MISSING]
    no_numbers = [label for label in labels if _value(label) is None]
    return missing or (no_numbers if 2 * len(no_numbers) < len(labels) else [])


def _value(label: str) -> Decimal | None:
    try:
        return Decimal(label) if NUMBER.fullmatch(label) else None
    except InvalidOperation:  # an exponent beyond any use
        return None
