"""Whether a column that is carried into batches holds numbers, and which type keeps them all."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from batchmill.tabular.cells import Cell

CarriedType = Literal["int64", "float32", "float64", "str"]

# A zero before other digits, as in `007`, marks a code and not a number.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,18})(?:\.0+)?")
_OTHER_NUMBER = re.compile(r"-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?|-?inf")
_WITH_COMMAS = re.compile(r"-?[0-9.]+,[0-9.,]+")
_GAPS = ("", "nan", "NaN")
_EXACT_UP_TO = {"float32": 2**24, "float64": 2**53, "int64": 2**63 - 1}  # each holds all whole numbers up to this


@dataclass(frozen=True)
class Spread:
    """Counts of a column's cells."""

    whole: int = 0
    fractions: int = 0
    gaps: int = 0
    texts: int = 0
    with_commas: int = 0  # those of the texts that look like numbers with a comma
    largest: str = "0"  # the digits before the point, of the number furthest from 0

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> Spread:
        whole = fractions = gaps = texts = with_commas = largest = 0
        for cell in cells:
            text = "a list" if isinstance(cell, list) else (cell or "").strip()
            if text in _GAPS:
                gaps += 1
            elif match := _WHOLE.fullmatch(text):
                whole += 1
                largest = max(largest, abs(int(match[1])))
            elif _OTHER_NUMBER.fullmatch(text):
                fractions += 1
                largest = max(largest, 0 if "inf" in text else min(abs(int(float(text))), _EXACT_UP_TO["float64"]))
            else:
                texts += 1
                if _WITH_COMMAS.fullmatch(text):
                    with_commas += 1
        return cls(whole, fractions, gaps, texts, with_commas, str(largest))

    def __add__(self, other: Spread) -> Spread:
        return Spread(
            self.whole + other.whole,
            self.fractions + other.fractions,
            self.gaps + other.gaps,
            self.texts + other.texts,
            self.with_commas + other.with_commas,
            max(self.largest, other.largest, key=int),
        )

    @property
    def numbers(self) -> int:
        return self.whole + self.fractions

    @property
    def type(self) -> CarriedType:
        """The narrowest that changes no whole number. A gap among numbers is NaN."""
        if self.texts or not self.numbers:
            return "str"
        choices: list[CarriedType] = ["float32", "float64"] if self.fractions or self.gaps else ["int64"]
        return next((name for name in choices if int(self.largest) <= _EXACT_UP_TO[name]), "str")
