"""The shard of `row_kind.py`, in which a kind's own function turns rows into samples."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import BadRow
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import BlobRange, Output
from batchmill.sources.inputs import InputFile
from batchmill.tabular.carry import Carried, carried_columns, typed_columns

SAMPLES = "samples"


@dataclass(frozen=True)
class TableRow:
    line: int  # from its shard's first
    cells: Mapping[str, Any]
    file: InputFile | BlobRange | None
    fault: str


@shard("batchmill.tabular.row_kind.convert_rows")
def convert_rows(
    out: Output,
    *,
    rows: Sequence[TableRow],
    function: str,
    settings: Mapping[str, Any],
    file_column: str | None,
    carried: Sequence[Carried],
) -> None:
    convert = pkgutil.resolve_name(function)
    ledger = Ledger()
    samples = []
    kept_cells = []
    for row in rows:
        try:
            if row.fault:
                raise BadRow(row.fault)
            content = {file_column: row.file.read()} if file_column and row.file else {}
            samples.append(convert({**row.cells, **content}, **settings))
            kept_cells.append(row.cells)
            ledger.keep(number=row.line)
        except BadRow as error:
            ledger.reject(number=row.line, cause=str(error))
    ledger.write(out)
    if samples:
        columns = {name: _column(samples, name) for name in samples[0]}
        carried_cells = carried_columns(kept_cells, [column.key for column in carried])
        out.part(SAMPLES, columns | typed_columns(carried_cells, carried))


def _column(samples: Sequence[Mapping[str, Any]], name: str) -> Ragged | list[str] | Array:
    values = [sample[name] for sample in samples]
    if isinstance(values[0], np.ndarray):
        return Ragged.from_lengths(np.concatenate(values), list(map(len, values)))
    return values if isinstance(values[0], str) else np.array(values)
