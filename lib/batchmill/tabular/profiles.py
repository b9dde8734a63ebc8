"""What a column holds as a whole. Some cells can be read rightly only by knowing this."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from batchmill.tabular.cells import Cell
from batchmill.tabular.printed_lists import looks_printed

_ONLY_MINUS_ONES = re.compile(r"[\[\s]*+(?:-1(?:\.0*+)?[\s,\]]*+)++")


@dataclass(frozen=True)
class Profile:
    filled: int = 0  # cells that are neither null nor empty
    printed: int = 0  # cells that hold a printed list
    only_minus_one: bool = True  # no value but -1 occurs, alone or in a list, as where labels are withheld
    class_names: Sequence[str] = ()  # of a Hugging Face ClassLabel, by id

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> Profile:
        # This is `not is_empty(cell)`, without a call for each cell.
        filled = [cell for cell in cells if cell and not (isinstance(cell, str) and cell.isspace())]
        with_bracket = [cell for cell in filled if isinstance(cell, str) and "[" in cell]  # quicker than slicing each
        bracketed = [cell for cell in with_bracket if "[" in cell[:2]]
        texts = (cell if isinstance(cell, str) else " ".join(cell or ()) for cell in filled)
        return cls(
            filled=len(filled),
            printed=len(list(filter(looks_printed, bracketed))),
            only_minus_one=all(map(_ONLY_MINUS_ONES.fullmatch, texts)),
        )

    def __add__(self, other: Profile) -> Profile:
        return Profile(
            self.filled + other.filled,
            self.printed + other.printed,
            self.only_minus_one and other.only_minus_one,
            self.class_names or other.class_names,
        )

    @property
    def holds_printed_lists(self) -> bool:
        """Most cells decide, so that neither a text such as `[1]` nor one damaged list changes the reading."""
        return self.printed > self.filled / 2
