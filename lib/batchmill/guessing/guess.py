"""What was found in a user's data, and the keys that a kind proposes for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from batchmill.tabular.cells import name_key


class Setting(NamedTuple):
    key: str
    value: Any  # a `Path` is written from the recipe's folder
    why: str = ""  # makes it a guess, which is said aloud


@dataclass(frozen=True)
class Column:
    name: str  # dotted, if it is nested
    values: Sequence[Any]  # one for each row that was looked at, or None

    @property
    def filled(self) -> list[Any]:
        return [value for value in self.values if value is not None and value != ""]

    @property
    def distinct(self) -> int:
        return len(set(map(str, self.filled)))

    def holds(self, *types: type) -> bool:
        return bool(self.filled) and all(isinstance(value, types) for value in self.filled)

    @property
    def mean_words(self) -> float:
        """0 unless it holds text. A script without spaces counts a word for every two characters."""
        if not self.holds(str):
            return 0
        return sum(len(text.split()) if text.isascii() else len(text) / 2 for text in self.filled) / len(self.filled)


@dataclass(frozen=True)
class Look:
    """Either tables, with the columns of the first split's, or folders of photos."""

    top: Path  # the folder that was named, or the file's
    tables: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # by split: the entries of `files`
    reading: Sequence[Setting] = ()
    columns: Sequence[Column] = ()
    unreadable: int = 0  # rows, besides those in `columns`
    photo_folders: Mapping[str, Path] = field(default_factory=dict)  # by split
    left_out: Sequence[Path] = ()  # files that lie with the tables, from `top`

    def named(self, *names: str) -> Column | None:
        """The first of these that is there, at the top or else nested."""
        filled = [column for column in self.columns if column.filled]
        by_name = {name_key(column.name).rpartition(".")[2]: column for column in reversed(filled)}
        by_name |= {name_key(column.name): column for column in filled}
        return next((by_name[name] for name in names if name in by_name), None)


@dataclass(frozen=True)
class Guess:
    settings: Sequence[Setting]
    splits: Mapping[str, Sequence[Setting]]
    needed: Sequence[Column] = ()  # a row is bad if one of these is empty
    is_last_resort: bool = False  # another kind's guess is better


def table_splits(look: Look, key: str = "files") -> dict[str, list[Setting]]:
    splits = {}
    for split, entries in look.tables.items():
        splits[split] = [Setting(key, entries[0] if len(entries) == 1 else list(entries))]
    return splits
