"""The facts of a shard that stores rows: its chunks, its files' columns, and what those hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from batchmill.tabular.asked import Asked
from batchmill.tabular.profiles import Profile
from batchmill.tabular.rows import Found, NumberedRow
from batchmill.tabular.spreads import Spread


@dataclass(frozen=True)
class ChunkFacts:
    lines_before: int  # from the shard's first
    rows: int
    files: tuple[int, int] | None = None  # where a shard has several: the first of the chunk's, and the one after
    unit: str = ""  # of its lines, where a shard has several files


@dataclass(frozen=True)
class Share:
    """The facts of some files of a shard, which are alike. The first stands for them all."""

    file: int
    facts: "IndexFacts"


@dataclass(frozen=True)
class FileNote:
    file: int
    text: str  # it follows the file's path
    is_on_quotes: bool


@dataclass(frozen=True)
class IndexFacts:
    chunks: list[ChunkFacts]
    names: list[str]  # of all the file's columns
    present: list[str]  # the wanted columns that it has
    profiles: dict[str, Profile]  # by wanted column
    quoted_line: int | None  # the first line of a TSV that looks quoted
    spreads: dict[str, Spread]  # by carried column
    sound_rows: int
    bad_rows: int
    dropped_rows: int = 0
    rewritten: Sequence[str] = ()  # the ClassLabel columns that `transform` has changed
    shares: Sequence[Share] = ()  # a shard of several files has its columns and counts here
    notes: Sequence[FileNote] = ()  # of such a shard


class Tally:
    """Sums up what rows hold."""

    def __init__(self, asked: Asked) -> None:
        self._asked = asked
        self._profiles = dict.fromkeys(asked.columns, Profile())
        self._spreads = dict.fromkeys(asked.carried, Spread())
        self._sound_rows = 0
        self._bad_rows = 0

    def count(self, numbered: Sequence[NumberedRow]) -> Self:
        sound = [row.cells for _, row in numbered if not row.fault]
        self._sound_rows += len(sound)
        self._bad_rows += len(numbered) - len(sound)
        for position, column in enumerate(self._asked.columns):
            cells = [cells[position] for cells in sound]
            self._profiles[column] += Profile.of(cells)
            if column in self._spreads:
                self._spreads[column] += Spread.of(cells)
        return self

    def facts(self, found: Found) -> IndexFacts:
        """Without any chunks."""
        profiles = dict(self._profiles)
        for column, names in found.class_names.items():
            profiles[column] = replace(profiles.get(column, Profile()), class_names=names)
        return IndexFacts(
            chunks=[],
            names=list(found.names),
            present=sorted(found.present),
            profiles=profiles,
            quoted_line=found.quoted_line,
            spreads=self._spreads,
            sound_rows=self._sound_rows,
            bad_rows=self._bad_rows,
        )
