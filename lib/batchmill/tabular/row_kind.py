"""The whole build of a kind in which a sample is one row of a table, and perhaps a file that the row names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from batchmill.cache.manifest import Source
from batchmill.errors import quoted
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard
from batchmill.pipeline.store import BlobRange
from batchmill.sources.boundaries import cut_items
from batchmill.sources.folders import DIGESTS_ONLY, scan_files
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.remote_path import path_of
from batchmill.tabular.attachments import Attachment
from batchmill.tabular.carry import Carry
from batchmill.tabular.cells import Cell
from batchmill.tabular.index import read_chunk
from batchmill.tabular.options import TableRecipe
from batchmill.tabular.reader import Needs
from batchmill.tabular.row_conversion import SAMPLES, TableRow, convert_rows
from batchmill.tabular.steps import Chunk
from batchmill.tabular.tables import GETS_NO_ROW, Tables

__all__ = ["Rows", "TableRecipe", "plan_rows"]  # what a kind of another package imports

SHARD_BYTES, SHARD_ROWS = 32 << 20, 128  # on average, whichever is reached first


@dataclass(frozen=True)
class Rows:
    """How a kind turns the rows of a table into samples.

    `convert` is a module-level function with keyword arguments, and is called with each row's cells as a dict.
    In place of the name in the `file` column it gets that file's bytes. It gives each stored column a number, a
    string, or a NumPy array whose first dimension may vary; or it raises `BadRow`.
    """

    convert: partial[Mapping[str, Any]]
    columns: Sequence[str]  # to read from the table
    batch_keys: Mapping[str, str]  # each key's dtype and shape, such as "int64 [B]"
    info: Mapping[str, Any]  # becomes the cache's `info`
    file: str | None = None  # one of `columns`; it holds files, or names that start at the table's folder
    version: int = 1  # raise it when `convert` would give another result
    libraries: Sequence[str] = ()  # packages whose version shapes that result


@dataclass(frozen=True)
class _Place:
    """Where a shard's rows lie."""

    split: str
    source: Source


def plan_rows(recipe: TableRecipe, inputs: Inputs, rows: Rows) -> Plan:
    return _Planner(recipe, inputs, rows).plan()


class _Planner:
    def __init__(self, recipe: TableRecipe, inputs: Inputs, rows: Rows) -> None:
        self._recipe = recipe
        self._inputs = inputs
        self._rows = rows
        paths = [rows.file] if rows.file else []
        needs = Needs(
            rows.columns,
            optional=(),
            identity=paths or rows.columns,
            paths=paths,
            compared=rows.columns,
            joins_files=False,
        )
        self._tables = Tables(recipe.splits, recipe, needs, inputs)
        self._indexes = self._tables.indexes
        self._places: list[_Place] = []  # for each shard, once they are listed
        self._convert = handles.listed(
            "features",
            "features",
            self._shards,
            facts=NoFacts,
            needs=self._tables.stages,
            version=rows.version,
            libraries=rows.libraries,
            check=self._check,
        )

    def plan(self) -> Plan:
        return handles.plan_of([*self._tables.stages, self._convert], self._draft)

    def _shards(self, results: Results) -> Iterator[Shard]:
        self._places.clear()
        convert = self._rows.convert
        file_column = self._rows.file
        carry = Carry(self._indexes, results)
        files = self._scan_files(results, file_column) if file_column else {}
        for place, rows in self._chunks(results):
            if file_column:
                rows = [_with_file(row, file_column, files[_folder_of(place)]) for row in rows]
            for shard_rows in cut_items(map(_weighed, rows), SHARD_BYTES):
                # Lines count from the shard's first, so that its key survives an edit further up.
                first_line = shard_rows[0].line
                source = place.source.model_copy(update={"offset": place.source.offset + first_line})
                self._places.append(_Place(place.split, source))
                yield partial(
                    convert_rows,
                    rows=[TableRow(row.line - first_line, row.cells, row.file, row.fault) for row in shard_rows],
                    function=f"{convert.func.__module__}:{convert.func.__qualname__}",
                    settings=convert.keywords,
                    file_column=file_column,
                    carried=carry.columns(place.split),
                )

    def _chunks(self, results: Results) -> Iterator[tuple[_Place, list[TableRow]]]:
        """The rows of every split, with only those files that the tables hold themselves."""
        for split, index in self._indexes.items():
            for chunk in index.chunks(results, split):
                stored = read_chunk(chunk.blob, index.wanted)
                fields = zip(stored.places["line"].tolist(), stored.cells, stored.places["fault"], strict=True)
                yield (
                    _Place(split, chunk.source),
                    [TableRow(line, cells, self._attached(cells, chunk), fault) for line, cells, fault in fields],
                )

    def _attached(self, cells: Mapping[str, Cell], chunk: Chunk) -> BlobRange | None:
        cell = cells[self._rows.file] if self._rows.file else None
        return cell.extent.within(chunk.attachments) if isinstance(cell, Attachment) and chunk.attachments else None

    def _scan_files(self, results: Results, column: str) -> dict[Path, dict[str, InputFile | str]]:
        """By a table's folder and a name in it: that file, or what is wrong with it."""
        names_by_folder: dict[Path, set[str]] = {}
        for place, rows in self._chunks(results):
            cells = [row.cells[column] for row in rows if not row.file]
            names = names_by_folder.setdefault(_folder_of(place), set())
            names.update(cell.strip() for cell in cells if isinstance(cell, str))
        return {folder: _files_in(self._inputs, folder, sorted(names)) for folder, names in names_by_folder.items()}

    def _located(self, results: Results, split: str, name: str) -> list[LocatedBlob]:
        located = []
        for place, done in zip(self._places, self._convert.finished(results), strict=True):
            if place.split == split and name in done.blobs:
                located.append(LocatedBlob(done.blobs[name], [place.source]))
        return located

    def _ledger(self, results: Results, split: str) -> SplitLedger:
        kept = sum(part.blob.rows for part in self._located(results, split, SAMPLES))
        return SplitLedger(split, kept, self._located(results, split, REJECTS))

    def _check(self, results: Results) -> None:
        for split in self._indexes:
            self._ledger(results, split).check(self._recipe.max_bad_rows, if_empty=GETS_NO_ROW)

    def _draft(self, results: Results) -> CacheSpec:
        splits = {}
        tables = {}
        carry = Carry(self._indexes, results)
        for split in self._indexes:
            origins = self._located(results, split, ORIGINS)
            splits[split] = self._ledger(results, split).spec(
                carry.with_batch_keys(split, self._rows.batch_keys), origins
            )
            tables[split] = [part.blob for part in self._located(results, split, SAMPLES)]
        notes = list(dict.fromkeys([*self._tables.notes(results), *carry.notes()]))
        return CacheSpec(self._rows.info, splits, tables, notes=notes, cleaned=self._tables.cleaned(results))


def _folder_of(place: _Place) -> Path:
    return path_of(place.source.file).parent


def _files_in(inputs: Inputs, folder: Path, names: Sequence[str]) -> dict[str, InputFile | str]:
    files: dict[str, InputFile | str] = {}
    for name, scanned in zip(names, scan_files(inputs, folder, names, DIGESTS_ONLY), strict=True):
        files[name] = scanned if isinstance(scanned, str) else InputFile(folder / name, scanned.digest, scanned.size)
    return files


def _with_file(row: TableRow, column: str, files: Mapping[str, InputFile | str]) -> TableRow:
    if row.fault or row.file:
        return row
    name = row.cells[column]
    file_or_fault = files[name.strip()] if isinstance(name, str) else "is no file name"
    if isinstance(file_or_fault, str):
        return replace(row, fault=f"{quoted(name)} {file_or_fault}")
    return replace(row, file=file_or_fault)


def _weighed(row: TableRow) -> tuple[TableRow, str, int]:
    """The row as `cut_items` takes it. Its least weight keeps a shard to about `SHARD_ROWS` rows."""
    file_size = row.file.size if row.file else 0
    return row, orjson.dumps(row.cells).decode(), max(file_size, SHARD_BYTES // SHARD_ROWS)
