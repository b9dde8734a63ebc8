"""The index stages of a recipe's tables, and what later stages ask of their results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.errors import InputError
from batchmill.pipeline import handles
from batchmill.pipeline.stage import Results, Shard
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Inputs, refuse_lfs_pointer
from batchmill.sources.streams import UTF8, compression_of, suffix_of
from batchmill.tabular.cells import listed
from batchmill.tabular.formats import Format
from batchmill.tabular.header import find_header, first_lines
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.index import IndexFacts, index_span, index_stream, part_name
from batchmill.tabular.options import Reading, TableSplit
from batchmill.tabular.profiles import Profile
from batchmill.tabular.tsv_quotes import SET_QUOTING

CHUNK_BYTES = 1 << 20
LISTED_FILES = 5
GETS_NO_ROW = "gets no row. Change `fraction` or `group_by`, or add rows."  # of a split that a holdout leaves empty


@dataclass(frozen=True)
class Needs:
    """What a kind reads of a table."""

    columns: Sequence[str]
    optional: Sequence[str]  # a split has all of them or none
    identity: Sequence[str]  # rows that agree in these stay on one side of a holdout
    txt_lines: bool = False  # a line of a .txt file is the first column
    paths: Sequence[str] = ()  # columns that name files
    mended: Sequence[str] = ()  # columns in which half a character is replaced, not refused
    layout: str = ""  # a sentence on what a row should be, for a file whose columns are not found


@dataclass(frozen=True)
class Chunk:
    """Some rows of a split, for `read_chunk`."""

    blob: Blob
    source: Source


@dataclass(frozen=True)
class _FileLayout:
    """What a look at a file's name and first lines has shown."""

    form: Format
    lines_before_rows: int
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _PlannedShard:
    shard: Shard
    source: Source  # where its rows start
    notes: Sequence[str]  # on its file's header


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
        self._held_out = {other: split for other, split in splits.items() if split.source == name}
        self._group_by = next((split.group_by for split in self._held_out.values()), None)  # they all agree
        grouping = [self._group_by] if self._group_by else []
        self._required = list(dict.fromkeys([*needs.columns, *grouping]))

        self.wanted = list(dict.fromkeys([*self._required, *needs.optional]))  # the columns of every chunk
        self.splits = [*self._held_out, name]  # in the order of the holdout's sides
        self.stage = handles.listed(
            f"index {name}", "index", self._shards, facts=IndexFacts, version=2, check=self._check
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
                chunks.append(Chunk(done.blobs[part_name(number, side)], source))
                first_row += chunk.rows
        return [chunk for chunk in chunks if chunk.blob.rows]

    def has_optional(self, results: Results) -> bool:
        """Whether any file has an optional column. One that is required too counts only if they all are."""
        optional = set(self._needs.optional)
        telling = optional.difference(self._required) or optional
        return any(telling.intersection(facts.present) for facts in self.stage.all_facts(results))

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

    def notes(self, results: Results) -> list[str]:
        """On lines above a header, and on files that look quoted where the recipe has not settled `quoting`."""
        on_headers = dict.fromkeys(note for planned in self._planned for note in planned.notes)
        if self._reading.quoting is not None:
            return list(on_headers)
        on_quotes: dict[str, str] = {}  # one for each file
        for planned, done in self._finished(results):
            if line := done.facts.quoted_line:
                file = planned.source.file
                on_quotes.setdefault(file, f"{file}, line {planned.source.offset + line}: {SET_QUOTING}")
        return [*on_headers, *on_quotes.values()]

    def _finished(self, results: Results) -> Iterator[tuple[_PlannedShard, handles.Finished[IndexFacts]]]:
        return zip(self._planned, self.stage.finished(results), strict=True)

    def _shards(self, _: Results) -> list[Shard]:
        return [planned.shard for planned in self._planned]

    def _check(self, results: Results) -> None:
        expected = self.wanted if self.has_optional(results) else self._required
        if lack := self.lack(results, expected):
            raise InputError(f"{lack}. Name your columns in the recipe.")
        if not any(self.chunks(results, split) for split in self.splits):
            files = ", ".join(map(str, self._files[:LISTED_FILES]))
            raise InputError(f"split `{self._name}` has no rows in {files}.")

    @cached_property
    def _planned(self) -> list[_PlannedShard]:
        """The files are first read here, when the stage lists its shards, so that making a plan stays quick."""
        return [planned for path in self._files for planned in self._shards_of(path)]

    def _shards_of(self, path: Path) -> Iterator[_PlannedShard]:
        """One for each span of a plain UTF-8 file. Any other file must be read from its start, by a single shard."""
        refuse_lfs_pointer(path)
        layout = self._layout_of(path)
        compression = compression_of(path)
        encoding = self._reading.encoding or UTF8
        is_parquet = layout.form.name == "parquet"
        if is_parquet or compression or encoding != UTF8:
            shard = partial(
                index_stream,
                file=self._inputs.file(path),
                compression=compression,
                encoding=encoding,
                skip_lines=layout.lines_before_rows,
                form=layout.form,
                holdout=self._holdout,
                chunk_bytes=CHUNK_BYTES,
            )
            source = Source(file=str(path), unit="record" if is_parquet else "line", offset=layout.lines_before_rows)
            yield _PlannedShard(shard, source, layout.notes)
        else:
            for span in self._inputs.spans(path, CHUNK_BYTES, layout.lines_before_rows, layout.form.csv_delimiter):
                shard = partial(index_span, span=span, form=layout.form, holdout=self._holdout)
                yield _PlannedShard(shard, Source(file=str(path), offset=span.lines_before), layout.notes)

    def _layout_of(self, path: Path) -> _FileLayout:
        suffix = suffix_of(path)
        if suffix == ".parquet":
            if compression_of(path):
                raise InputError(f"{path}: Parquet is compressed already, and cannot be read packed. Unpack it.")
            return _FileLayout(Format("parquet", self.wanted), lines_before_rows=0)
        if suffix == ".jsonl":
            return self._without_header(path, Format("jsonl", self.wanted, mended=self._needs.mended))
        if suffix == ".txt" and self._needs.txt_lines and not self._reading.columns:
            return self._without_header(path, Format("lines", self.wanted, names=self.wanted[:1]))
        header = find_header(path, self._reading, self._required, self._needs.optional, self._needs.layout)
        form = Format("delimited", self.wanted, header.dialect, header.names)
        return _FileLayout(form, header.lines_before_rows, header.notes)

    def _without_header(self, path: Path, form: Format) -> _FileLayout:
        first_lines(path, self._reading)  # only to refuse a file that is not text
        return _FileLayout(form, self._reading.skip_rows or 0)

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
