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
from batchmill.tabular.index import IndexFacts, index_span, index_stream
from batchmill.tabular.options import Reading, TableSplit
from batchmill.tabular.profiles import Profile
from batchmill.tabular.tsv_quotes import SET_QUOTING

CHUNK_BYTES = 1 << 20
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
class _Task:
    shard: Shard
    source: Source
    notes: Sequence[str]


class TableIndex:
    """One split with files, and those that are taken out of it."""

    def __init__(
        self, name: str, splits: Mapping[str, TableSplit], defaults: Reading, needs: Needs, inputs: Inputs
    ) -> None:
        self._name, self._needs, self._inputs = name, needs, inputs
        self._files, self._reading = splits[name].files or [], splits[name].over(defaults)
        self._taken = {other: split for other, split in splits.items() if split.source == name}
        self._group_by = next((split.group_by for split in self._taken.values()), None)
        self._needed = list(dict.fromkeys([*needs.columns, *filter(None, [self._group_by])]))
        self.wanted = list(dict.fromkeys([*self._needed, *needs.optional]))
        self.splits = [*self._taken, name]
        self.stage = handles.listed(
            f"index {name}", "index", self._shards, facts=IndexFacts, version=2, check=self._check
        )

    def chunks(self, results: Results, split: str) -> list[Chunk]:
        chunks, first_row, side = [], 0, self.splits.index(split)
        for task, done in self._finished(results):
            for number, chunk in enumerate(done.facts.chunks):
                place = {"offset": task.source.offset + chunk.lines_before, "first_row": first_row}
                chunks.append(Chunk(done.blobs[f"{number} {side}"], task.source.model_copy(update=place)))
                first_row += chunk.rows
        return [chunk for chunk in chunks if chunk.blob.rows]

    def has_optional(self, results: Results) -> bool:
        only_optional = set(self._needs.optional) - set(self._needed) or set(self._needs.optional)
        return any(only_optional.intersection(done.facts.present) for done in self.stage.finished(results))

    def lack(self, results: Results, columns: Sequence[str]) -> str | None:
        """A sentence on the first file that has columns, but not all of these."""
        names: dict[str, list[str]] = {}
        present: dict[str, set[str]] = {}
        for task, done in self._finished(results):
            names[task.source.file] = names.get(task.source.file) or done.facts.names
            present.setdefault(task.source.file, set()).update(done.facts.present)
        for file, found in names.items():
            if found and (missing := [column for column in columns if column not in present[file]]):
                return f"{file} has no column `{missing[0]}`; it has {listed(found)}"
        return None

    def profiles(self, results: Results, column: str) -> dict[str, Profile]:
        """By file."""
        by_file: dict[str, Profile] = {}
        for task, done in self._finished(results):
            so_far = by_file.get(task.source.file, Profile())
            by_file[task.source.file] = so_far + done.facts.profiles[column]
        return by_file

    def notes(self, results: Results) -> list[str]:
        of_headers = dict.fromkeys(note for task in self._tasks for note in task.notes)
        of_quotes: dict[str, str] = {}
        for task, done in self._finished(results):
            if line := done.facts.quoted_line:
                file = task.source.file
                of_quotes.setdefault(file, f"{file}, line {task.source.offset + line}: {SET_QUOTING}")
        is_settled = self._reading.quoting is not None
        return list(of_headers) if is_settled else [*of_headers, *of_quotes.values()]

    def _finished(self, results: Results) -> Iterator[tuple[_Task, handles.Finished[IndexFacts]]]:
        return zip(self._tasks, self.stage.finished(results), strict=True)

    def _shards(self, _: Results) -> list[Shard]:
        return [task.shard for task in self._tasks]

    def _check(self, results: Results) -> None:
        if lack := self.lack(results, self.wanted if self.has_optional(results) else self._needed):
            raise InputError(f"{lack}. Name your columns in the recipe.")
        if not any(self.chunks(results, split) for split in self.splits):
            raise InputError(f"split `{self._name}` has no rows in {', '.join(map(str, self._files[:5]))}.")

    @cached_property
    def _holdout(self) -> Holdout | None:
        if not self._taken:
            return None
        bounds = list(accumulate(split.fraction or 0 for split in self._taken.values()))
        deciding = [self._group_by] if self._group_by else self._needs.identity
        return Holdout(
            bounds, list(map(self.wanted.index, deciding)), self._group_by, set(deciding) <= set(self._needs.paths)
        )

    @cached_property
    def _tasks(self) -> list[_Task]:
        return [task for path in self._files for task in self._tasks_of(path)]

    def _tasks_of(self, path: Path) -> Iterator[_Task]:
        refuse_lfs_pointer(path)
        form, skip, notes = self._format(path)
        compression, encoding = compression_of(path), self._reading.encoding or UTF8
        if form.name == "parquet" or compression or encoding != UTF8:
            shard = partial(
                index_stream,
                file=self._inputs.file(path),
                compression=compression,
                encoding=encoding,
                skip_lines=skip,
                form=form,
                holdout=self._holdout,
                chunk_bytes=CHUNK_BYTES,
            )
            unit = "record" if form.name == "parquet" else "line"
            yield _Task(shard, Source(file=str(path), unit=unit, offset=skip), notes)
            return
        for span in self._inputs.spans(path, CHUNK_BYTES, skip, form.dialect.csv_delimiter if form.dialect else None):
            shard = partial(index_span, span=span, form=form, holdout=self._holdout)
            yield _Task(shard, Source(file=str(path), offset=span.lines_before), notes)

    def _format(self, path: Path) -> tuple[Format, int, Sequence[str]]:
        """How to read a file, the lines before its rows, and notes."""
        suffix, skip = suffix_of(path), self._reading.skip_rows or 0
        if suffix == ".parquet":
            if compression_of(path):
                raise InputError(f"{path}: Parquet is compressed already, and cannot be read packed. Unpack it.")
            return Format("parquet", self.wanted), 0, ()
        if suffix == ".jsonl" or (suffix == ".txt" and self._needs.txt_lines and not self._reading.columns):
            first_lines(path, self._reading)  # refuses what is no text
            json_lines = Format("jsonl", self.wanted, mended=self._needs.mended)
            whole_lines = Format("lines", self.wanted, names=self.wanted[:1])
            return json_lines if suffix == ".jsonl" else whole_lines, skip, ()
        header = find_header(path, self._reading, self._needed, self._needs.optional, self._needs.layout)
        return Format("delimited", self.wanted, header.dialect, header.names), header.lines, header.notes


def table_indexes(
    splits: Mapping[str, TableSplit], defaults: Reading, needs: Needs, inputs: Inputs
) -> dict[str, TableIndex]:
    """By split, in the recipe's order. A held-out split shares the index of the one that it comes from."""
    own = {name: TableIndex(name, splits, defaults, needs, inputs) for name, split in splits.items() if split.files}
    return {name: own[split.source or name] for name, split in splits.items()}
