"""The index stages of a recipe's tables, and what later stages ask of their results."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.errors import InputError
from batchmill.pipeline import handles
from batchmill.pipeline.listings import with_listing
from batchmill.pipeline.stage import Results, Shard
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Inputs, refuse_lfs_pointer
from batchmill.tabular.asked import CHUNK_BYTES, Asked
from batchmill.tabular.cells import listed
from batchmill.tabular.file_trees import FileTree
from batchmill.tabular.format_keys import check_keys, chosen_reader
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.index import LISTING, IndexFacts, attachments_name, part_name
from batchmill.tabular.options import Reading, TableSplit
from batchmill.tabular.profiles import Profile
from batchmill.tabular.reader import Needs, PlannedShard, TableFile
from batchmill.tabular.spreads import Spread
from batchmill.tabular.tsv_quotes import SET_QUOTING

LISTED_FILES = 5
GETS_NO_ROW = "gets no row. Change `fraction` or `group_by`, or add rows."  # of a split that a holdout leaves empty


@dataclass(frozen=True)
class Chunk:
    """Some rows of a split, for `read_chunk`."""

    blob: Blob
    source: Source
    attachments: Blob | None = None  # the files that its cells hold


def table_indexes(
    splits: Mapping[str, TableSplit], defaults: Reading, needs: Needs, inputs: Inputs
) -> dict[str, "TableIndex"]:
    """By split, in the recipe's order. A held-out split shares the index of the one that it comes from."""
    with_files = [name for name, split in splits.items() if split.files]
    indexes = {name: TableIndex(name, splits, defaults, needs, inputs) for name in with_files}
    return {name: indexes[split.source or name] for name, split in splits.items()}


class TableIndex:
    """The index stage of one split with files. It also serves the splits that are held out of that one."""

    def __init__(
        self, name: str, splits: Mapping[str, TableSplit], defaults: Reading, needs: Needs, inputs: Inputs
    ) -> None:
        self._name = name
        self._needs = needs
        self._inputs = inputs
        self._files = splits[name].files or []
        self._reading = splits[name].over(defaults)
        self._key_notes = check_keys(name, splits, defaults)
        self._held_out = {other: split for other, split in splits.items() if split.source == name}
        self._group_by = next((split.group_by for split in self._held_out.values()), None)  # they all agree
        grouping = [self._group_by] if self._group_by else []
        self._required = list(dict.fromkeys([*needs.columns, *grouping]))
        self._expected = list(dict.fromkeys([*self._required, *needs.optional]))

        self.carried = list(dict.fromkeys(self._reading.carry or ()))
        self.wanted = list(dict.fromkeys([*self._expected, *self.carried]))  # the columns of every chunk
        self.splits = [*self._held_out, name]  # in the order of the holdout's sides
        self.stage = handles.listed(
            f"index {name}", "index", self._shards, facts=IndexFacts, version=3, check=self._check
        )

    def chunks(self, results: Results, split: str) -> list[Chunk]:
        """Those that hold rows of this split, in order."""
        side = self.splits.index(split)
        chunks = []
        first_row = 0
        for planned, done in self._finished(results):
            for number, chunk in enumerate(done.facts.chunks):
                offset = planned.source.offset + chunk.lines_before
                source = planned.source.model_copy(update={"offset": offset, "first_row": first_row})
                if LISTING in done.blobs:
                    source = with_listing(source, done.blobs[LISTING])
                chunks.append(
                    Chunk(done.blobs[part_name(number, side)], source, done.blobs.get(attachments_name(number)))
                )
                first_row += chunk.rows
        return [chunk for chunk in chunks if chunk.blob.rows]

    def has_optional(self, results: Results) -> bool:
        """Whether any file has an optional column. One that is required too counts only if they all are."""
        optional = set(self._needs.optional)
        telling = optional.difference(self._required) or optional
        return any(telling.intersection(facts.present) for facts in self.stage.all_facts(results))

    def has_column(self, results: Results, column: str) -> bool:
        """Whether any file has it."""
        return any(column in facts.present for facts in self.stage.all_facts(results))

    def lack(self, results: Results, columns: Sequence[str]) -> str | None:
        """A sentence on the first file that lacks one of these columns. A file without any columns is passed over."""
        names_by_file: dict[str, list[str]] = {}
        present_by_file: dict[str, set[str]] = {}
        for planned, done in self._finished(results):
            file = planned.source.file
            names_by_file[file] = names_by_file.get(file) or done.facts.names
            present_by_file.setdefault(file, set()).update(done.facts.present)
        for file, names in names_by_file.items():
            missing = [column for column in columns if column not in present_by_file[file]]
            if names and missing:
                return f"{file} has no column `{missing[0]}`; it has {listed(names)}"
        return None

    def profiles(self, results: Results, column: str) -> dict[str, Profile]:
        """The column's profile in each file."""
        by_file: dict[str, Profile] = {}
        for planned, done in self._finished(results):
            file = planned.source.file
            by_file[file] = by_file.get(file, Profile()) + done.facts.profiles[column]
        return by_file

    def spread(self, results: Results, column: str) -> Spread:
        """Of a carried column, in all files."""
        return sum((facts.spreads[column] for facts in self.stage.all_facts(results)), Spread())

    def notes(self, results: Results) -> list[str]:
        """On idle keys, lines above a header, and files that look quoted where `quoting` is not settled."""
        on_headers = dict.fromkeys(note for planned in self._planned for note in planned.notes)
        if self._reading.quoting is not None:
            return [*self._key_notes, *on_headers]
        on_quotes: dict[str, str] = {}  # one for each file
        for planned, done in self._finished(results):
            if line := done.facts.quoted_line:
                file = planned.source.file
                on_quotes.setdefault(file, f"{file}, line {planned.source.offset + line}: {SET_QUOTING}")
        return [*self._key_notes, *on_headers, *on_quotes.values()]

    def _finished(self, results: Results) -> Iterator[tuple[PlannedShard, handles.Finished[IndexFacts]]]:
        return zip(self._planned, self.stage.finished(results), strict=True)

    def _shards(self, _: Results) -> list[Shard]:
        return [planned.shard for planned in self._planned]

    def _check(self, results: Results) -> None:
        expected = self._expected if self.has_optional(results) else self._required
        if lack := self.lack(results, expected):
            raise InputError(f"{lack}. Name your columns in the recipe.")
        if not any(self.chunks(results, split) for split in self.splits):
            files = ", ".join(map(str, self._files[:LISTED_FILES]))
            raise InputError(f"split `{self._name}` has no rows in {files}.")

    @cached_property
    def _planned(self) -> list[PlannedShard]:
        """The files are first read here, when the stage lists its shards, so that making a plan stays quick."""
        return [planned for path in self._files for planned in self._shards_of(path)]

    def _shards_of(self, path: Path) -> Iterable[PlannedShard]:
        if not isinstance(path, FileTree):
            refuse_lfs_pointer(path)
        asked = Asked(self.wanted, self._needs.mended, self._needs.paths, self.carried, self._holdout, CHUNK_BYTES)
        table = TableFile(path, self._reading, self._needs, self._required, asked, self._inputs)
        return chosen_reader(path, self._reading).shards(table)

    @cached_property
    def _holdout(self) -> Holdout | None:
        if not self._held_out:
            return None
        deciding = [self._group_by] if self._group_by else self._needs.identity
        return Holdout(
            bounds=list(accumulate(split.fraction or 0 for split in self._held_out.values())),
            positions=[self.wanted.index(column) for column in deciding],
            group_by=self._group_by,
            are_paths=set(deciding) <= set(self._needs.paths),
        )
