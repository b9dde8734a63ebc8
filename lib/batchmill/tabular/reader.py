"""The interface of a reader: from one of a split's files to the shards that index it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.pipeline.stage import Shard
from batchmill.sources.inputs import Inputs
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import Nested
from batchmill.tabular.options import Reading


@dataclass(frozen=True)
class Needs:
    """What a kind reads of a table."""

    columns: Sequence[str]
    optional: Sequence[str]  # a split has all of them or none
    identity: Sequence[str]  # rows that agree in these stay on one side of a holdout
    txt_lines: bool = False  # a line of a .txt file is the first column
    paths: Sequence[str] = ()  # columns that name or hold files
    mended: Sequence[str] = ()  # columns in which half a character is replaced, not refused
    layout: str = ""  # a sentence on what a row should be, for a file whose columns are not found
    other_names: Mapping[str, str] = field(default_factory=dict)  # by column: the name to try where a table lacks it
    compared: Sequence[str] = ()  # rows that agree in these are duplicates; by default `identity`
    folders: Mapping[str, Path] = field(default_factory=dict)  # by split: where `paths` start, if not at the table
    nested: Mapping[str, Nested] = field(default_factory=dict)  # columns that may hold objects
    forms: Sequence[Sequence[str]] = ()  # sets of columns, of which each file has one or more
    extras: Sequence[str] = ()  # columns that any file may have or lack
    joins_files: bool = True  # small files may share a chunk; not for a kind whose digest depends on its chunks


@dataclass(frozen=True)
class PlannedShard:
    shard: Shard  # it gives its rows to a function of `row_writing.py`
    source: Source  # where its rows start
    notes: Sequence[str] = ()  # on its file, such as on the header; each starts with the file's path
    files: Sequence[str] = ()  # of a shard that reads a group of small files


@dataclass(frozen=True)
class TableFile:
    """One of a split's files, and what is asked of it."""

    path: Path
    reading: Reading
    needs: Needs
    required: Sequence[str]  # the columns that every row must have
    asked: Asked
    inputs: Inputs
    in_one_shard: bool = False  # the reader must give a single shard, which does not use `write_chunks`

    @property
    def wanted(self) -> list[str]:
        """The required columns, and then the optional ones."""
        return list(dict.fromkeys([*self.required, *self.needs.optional]))

    @property
    def expected(self) -> list[str]:
        """The columns to ask for in a message, where no header is found."""
        return [*self.required, *next(iter(self.needs.forms), ())]

    @property
    def namings(self) -> list[list[str]]:
        """The sets of names that a header may hold, with the most telling first."""
        if self.needs.forms and not self.asked.whole:
            return [[*form, *self.required] for form in self.needs.forms]
        if self.asked.whole:  # the wanted columns may be made later, and a single name may just as well be a value
            return [self.wanted] if len(self.wanted) > 1 else []
        return [names for own in (self.wanted, self.required) for names in (list(own), self.asked.renamed(own))]

    def only_shard(self, shard: Shard) -> PlannedShard:
        """For a file that one shard reads, and whose records are counted in place of lines."""
        return PlannedShard(shard, Source(file=str(self.path), unit="record"))


@dataclass(frozen=True)
class Reader:
    """One format."""

    name: str
    suffixes: Sequence[str]
    shards: Callable[[TableFile], Iterable[PlannedShard]]
    keys: Sequence[str] = ()  # those of `Reading` that it heeds; any other is refused
