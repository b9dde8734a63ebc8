"""The whole build of a kind in which a sample is one row of a table, and perhaps a file that the row names."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson
from pydantic import Field, model_validator

from batchmill.cache.columns import Ragged
from batchmill.cache.manifest import Source
from batchmill.cache.origins import reject_columns
from batchmill.errors import BadRow, InputError, quoted
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import Draft, Facts, LocatedBlob, Plan, Results, Shard, SplitDraft, Stage, shard
from batchmill.pipeline.store import Output
from batchmill.recipe import Name, Recipe
from batchmill.sources.boundaries import cut_items
from batchmill.sources.folders import Describer, Scanned, scan_files
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.tabular.index import read_chunk
from batchmill.tabular.options import Reading, TableSplit, check_splits
from batchmill.tabular.stages import Needs, table_indexes

FEATURES = "features"
SHARD_BYTES, SHARD_ROWS = 32 << 20, 128  # on average, whichever is reached first
DIGESTS_ONLY = Describer("_nothing", lambda _: [])


class TableRecipe(Reading, Recipe):
    splits: dict[Name, TableSplit] = Field(min_length=1)

    @model_validator(mode="after")
    def _splits_agree(self) -> Self:
        check_splits(self.splits, self)
        return self


@dataclass(frozen=True)
class Rows:
    """`convert` is a module-level function with keyword arguments, and is called with each row's cells as a dict.

    In place of the `file` column's name it gets that file's bytes. It gives each stored column a number, a
    string, or a NumPy array whose first dimension may vary; or it raises `BadRow`.
    """

    convert: partial[Mapping[str, Any]]
    columns: Sequence[str]
    batch_keys: Mapping[str, str]
    info: Mapping[str, Any]
    file: str | None = None  # one of `columns`; its names start at the table's folder
    version: int = 1  # raise it when `convert` would give another result
    libraries: Sequence[str] = ()  # packages whose version shapes that result


@dataclass(frozen=True)
class _Row:
    line: int  # from its shard's first
    cells: Mapping[str, Any]
    file: InputFile | None
    fault: str


def plan_rows(recipe: TableRecipe, inputs: Inputs, rows: Rows) -> Plan:
    paths = [rows.file] if rows.file else []
    needs = Needs(rows.columns, (), paths or rows.columns, paths=paths)
    indexes = table_indexes(recipe.splits, recipe, needs, inputs)
    index_stages = {index.stage.name: index.stage for index in indexes.values()}
    places: list[tuple[str, Source]] = []  # for each shard, its split and its first line

    def chunks(results: Results) -> Iterator[tuple[str, Source, list[tuple[int, dict[str, Any], str]]]]:
        for split, index in indexes.items():
            for chunk in index.chunks(results, split):
                found, cells = read_chunk(chunk.blob, index.wanted)
                yield split, chunk.source, list(zip(found["line"].tolist(), cells, found["fault"], strict=True))

    def shards(results: Results) -> Iterator[Shard]:
        places.clear()
        look_up = _scanned(inputs, rows.file, chunks(results))
        for split, source, listed in chunks(results):
            read = (_row(line, cells, fault, rows.file, partial(look_up, source)) for line, cells, fault in listed)
            for own in cut_items(map(_weighed, read), SHARD_BYTES):
                places.append((split, source.model_copy(update={"offset": source.offset + own[0].line})))
                yield partial(
                    convert_rows,
                    rows=[_Row(row.line - own[0].line, row.cells, row.file, row.fault) for row in own],
                    function=f"{rows.convert.func.__module__}:{rows.convert.func.__qualname__}",
                    settings=rows.convert.keywords,
                    file_column=rows.file,
                )

    def located(results: Results, split: str, name: str) -> list[LocatedBlob]:
        shards = zip(places, results[FEATURES], strict=True)
        return [
            LocatedBlob(one.blobs[name], [source])
            for (own, source), one in shards
            if own == split and name in one.blobs
        ]

    def check(results: Results) -> None:
        for split in indexes:
            kept = sum(part.blob.rows for part in located(results, split, "samples"))
            check_bad_rows(split, kept, located(results, split, "rejects"), recipe.max_bad_rows)
            if not kept:
                raise InputError(f"split `{split}` gets no row. Change `fraction` or `group_by`, or add rows.")

    def draft(results: Results) -> Draft:
        tables = {split: [part.blob for part in located(results, split, "samples")] for split in indexes}
        splits = {
            split: SplitDraft(
                sum(part.rows for part in parts),
                rows.batch_keys,
                located(results, split, "origins"),
                located(results, split, "rejects"),
            )
            for split, parts in tables.items()
        }
        notes = dict.fromkeys(note for index in indexes.values() for note in index.notes(results))
        return Draft(rows.info, splits, tables, notes=list(notes))

    converting = Stage(FEATURES, "features", shards, list(index_stages), rows.version, rows.libraries, check=check)
    return Plan([*index_stages.values(), converting], draft)


def _scanned(inputs: Inputs, column: str | None, chunks: Any) -> Callable[[Source, str], InputFile | str]:
    """Looks up a table's name for a file, and gives the file or what is wrong with it."""
    names: dict[Path, set[str]] = {}
    for _, source, listed in chunks if column else ():
        own = names.setdefault(Path(source.file).parent, set())
        own.update(name.strip() for _, cells, _ in listed if isinstance(name := cells[column], str))
    found: dict[tuple[Path, str], Scanned | str] = {}
    for root, own in names.items():
        scanned = scan_files(inputs, root, sorted(own), DIGESTS_ONLY)
        found.update({(root, name): one for name, one in zip(sorted(own), scanned, strict=True)})

    def look_up(source: Source, name: str) -> InputFile | str:
        one = found[(root := Path(source.file).parent), name]
        return one if isinstance(one, str) else InputFile(root / name, one.digest, one.size)

    return look_up


def _row(
    line: int, cells: dict[str, Any], fault: str, column: str | None, look_up: Callable[[str], InputFile | str]
) -> _Row:
    if fault or not column:
        return _Row(line, cells, None, fault)
    file = look_up(name.strip()) if isinstance(name := cells[column], str) else "is no file name"
    return _Row(line, cells, None, f"{quoted(name)} {file}") if isinstance(file, str) else _Row(line, cells, file, "")


def _weighed(row: _Row) -> tuple[_Row, str, int]:
    return row, orjson.dumps(row.cells).decode(), max(row.file.size if row.file else 0, SHARD_BYTES // SHARD_ROWS)


@shard("batchmill.tabular.row_kind.convert_rows")
def convert_rows(
    out: Output, *, rows: Sequence[_Row], function: str, settings: Mapping[str, Any], file_column: str | None
) -> Facts:
    convert, samples, lines, rejects = pkgutil.resolve_name(function), [], [], []
    for row in rows:
        try:
            if row.fault:
                raise BadRow(row.fault)
            content = {file_column: row.file.read()} if file_column and row.file else {}
            samples.append(convert({**row.cells, **content}, **settings))
            lines.append(row.line)
        except BadRow as error:
            rejects.append((0, row.line, "", str(error)))
    out.part("rejects", reject_columns(rejects))
    if samples:
        out.part("samples", {name: _column([sample[name] for sample in samples]) for name in samples[0]})
        out.part("origins", {"source": np.zeros(len(lines), np.int64), "number": np.array(lines)})
    return {}


def _column(values: list[Any]) -> Any:
    if isinstance(values[0], np.ndarray):
        return Ragged.from_lengths(np.concatenate(values), list(map(len, values)))
    return values if isinstance(values[0], str) else np.array(values)
