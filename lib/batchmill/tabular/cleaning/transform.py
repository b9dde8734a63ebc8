"""The step `transform`: a user's function turns each row into none, one or many."""

import gc
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from batchmill.cache.manifest import Source
from batchmill.errors import BadRow, InputError, quoted
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.listings import stored_place
from batchmill.pipeline.stage import Aside, Shard, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import name_key
from batchmill.tabular.cleaning.sandbox import SCRIPT_ERRORS, Loaded, described, loaded
from batchmill.tabular.cleaning.scripts import Script
from batchmill.tabular.index import DROPPED, read_rows
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.nested import MISSING, value_at
from batchmill.tabular.records import Record, unpacked_record
from batchmill.tabular.rewriting import files_of_rows, rewrite_chunk
from batchmill.tabular.rows import Found, NumberedRow, Row
from batchmill.tabular.steps import Chunk

COLLECTED_EVERY = 512  # rows; shards run without the garbage collector, and a script may make cycles


class Fields(dict[str, Any]):
    """A row for the user's function. As in a recipe, a column is also found in another letter case."""

    def __missing__(self, name: object) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[self._spelling(name)]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._spelling(name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self._spelling(name), default)

    def pop(self, name: str, *default: Any) -> Any:
        return super().pop(self._spelling(name), *default)

    def _spelling(self, name: Any) -> Any:
        if super().__contains__(name) or not isinstance(name, str):
            return name
        return next((own for own in self if name_key(str(own)) == name_key(name)), name)


def shard_for(chunk: Chunk, script: Script, asked: Asked, labelled: Sequence[str]) -> Shard:
    return partial(
        transform_rows, chunk=chunk.blob, script=script, asked=asked, labelled=labelled, source=Aside(chunk.source)
    )


@shard("tabular.transform")
def transform_rows(
    out: Output, *, chunk: Blob, script: Script, asked: Asked, labelled: Sequence[str], source: Aside[Source]
) -> IndexFacts:
    """`labelled` are the ClassLabel columns."""
    file_of = files_of_rows(chunk)
    found: dict[int, Found] = defaultdict(Found)
    dropped = Ledger()
    rewritten: set[str] = set()
    rows: list[NumberedRow] = []
    with loaded(script, seed=int(chunk.digest[:8], 16)) as function:
        for count, (number, row) in enumerate(read_rows(chunk, Asked((), whole=True)), 1):
            if count % COLLECTED_EVERY == 0:
                gc.collect(0)
            try:
                records = _called(function, row, source.value)
            except BadRow as error:
                rows.append((number, Row(row.line, fault=str(error))))
                continue
            if not records:
                dropped.reject(number=row.line, cause=f"dropped by the transform `{script.function}`")
            if labelled:
                rewritten.update(_changed(labelled, unpacked_record(row.record), records))
            for record in records:
                rows.append((number, _row_of(record, row.line, asked, found[file_of.get(number, 0)])))
    dropped.write_rejects(out, DROPPED)
    return replace(
        rewrite_chunk(out, chunk, rows, asked, found), dropped_rows=dropped.rejected, rewritten=sorted(rewritten)
    )


def _called(function: Loaded, row: Row, source: Source) -> Sequence[Record]:
    """Raises `BadRow`."""
    if row.fault:
        raise BadRow(row.fault)
    name = function.script.function
    try:
        result = function.call(Fields(unpacked_record(row.record)))
    except BadRow as error:
        raise BadRow(str(error).encode(errors="replace").decode() or f"`{name}` raised BadRow") from None
    except SCRIPT_ERRORS as error:
        trace = described(error, function.script, function.folder)
        raise InputError(
            f"{stored_place(source, row.line)}: the transform `{name}` failed on this row.\n{trace}"
        ) from None
    if isinstance(result, dict):
        return [result]
    if result is None:
        return []
    records: list[Any] = result if isinstance(result, list) else [result]
    for record in records:
        if not isinstance(record, Mapping):
            within = " in a list" if records is result else ""
            returned = f"the {type(record).__name__} {quoted(record)}{within}"
            raise InputError(
                f"{stored_place(source, row.line)}: the transform `{name}` returned {returned} for this row. "
                f"It should return a dict, a list of dicts, or None ({function.place})."
            )
    return records


def _row_of(record: Record, line: int, asked: Asked, found: Found) -> Row:
    try:
        return asked.row(line, record, found)
    except BadRow as error:
        # Otherwise a column whose values are all bad would be called missing.
        found.present.update(column for column in asked.columns if value_at(record, column) is not MISSING)
        return Row(line, fault=f"after `transform`, {error}")


def _changed(columns: Sequence[str], before: Record, records: Sequence[Record]) -> list[str]:
    def differs(column: str) -> bool:
        return any(str(value_at(record, column)) != str(value_at(before, column)) for record in records)

    return list(filter(differs, columns))
