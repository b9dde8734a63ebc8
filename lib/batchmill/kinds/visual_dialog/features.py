"""A feature file's two layouts, and the features step: rows to checked, normalised float32."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, counted
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.hdf5 import open_tables
from batchmill.sources.inputs import InputFile

PART_BYTES, PART_ROWS = 16 << 20, 1 << 14
CACHED_BYTES = 192 << 10  # rows are normalised while they are in the processor's cache
MAX_ROW_VALUES = 1 << 26
BY_ID = "features"  # the table of the layout that also has `image_id`


@dataclass(frozen=True)
class FeatureFile:
    file: InputFile
    name: str  # for the causes of bad rows
    table: str
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return 4 * math.prod(self.shape[1:])

    def image_ids(self) -> Array:
        with open_tables(self.file) as tables:
            if (ids := tables.integers("image_id")).shape != self.shape[:1]:
                rows = counted(self.shape[0], "row")
                raise InputError(f"{self.file.path}: `image_id` has the shape {list(ids.shape)}, and `{BY_ID}` {rows}")
            return np.asarray(ids[:], np.int64)

    def blocks(self, rows: Array) -> Iterator[list[int]]:
        """Sorted rows, cut where the file's own blocks end, so that other rows in use redo only their blocks."""
        block = rows // min(PART_BYTES // self.row_bytes + 1, PART_ROWS)
        return (own.tolist() for own in np.split(rows, np.flatnonzero(np.diff(block)) + 1))


def describe_features(file: InputFile, split: str, normalise: bool) -> FeatureFile:
    with open_tables(file) as tables:
        table = BY_ID if BY_ID in tables and "image_id" in tables else f"images_{split}"
        if table not in tables:
            found = ", ".join(f"`{name}`" for name in tables.names[:20]) or "nothing"
            raise InputError(f"{file.path} has neither `{table}` nor `{BY_ID}` with `image_id`; it has {found}")
        shape = tables.floats(table).shape
    place = f"{file.path}: `{table}` has the shape {shape}"
    if len(shape) < 2 or not 0 < math.prod(shape[1:]) <= MAX_ROW_VALUES:
        raise InputError(f"{place}; it should be [rows, ...], with 1 to {MAX_ROW_VALUES:,} values in a row")
    if normalise and len(shape) > 2:
        raise InputError(f"{place}, and only [rows, D] can be normalised. Set `img_norm = false`.")
    return FeatureFile(file, file.path.name, table, shape)


@shard("batchmill.kinds.visual_dialog.features.feature_shard")
def feature_shard(out: Output, *, file: InputFile, table: str, rows: Sequence[int], normalise: bool) -> Facts:
    """A row that is not finite keeps its place, as zeros."""
    with open_tables(file) as tables:
        # One slice is far faster than a list of rows, above all in a compressed table.
        values = tables.floats(table)[rows[0] : rows[-1] + 1]
    if len(values) > len(rows):
        values = values[np.array(rows) - rows[0]]
    with np.errstate(all="ignore"):
        stored, is_finite = _normalised(values) if normalise else _as_float32(values)
    stored[bad := np.flatnonzero(~is_finite)] = 0
    out.part("features", {"features": stored})
    return {"not_finite": [rows[index] for index in bad.tolist()]}


def _as_float32(values: Array) -> tuple[Array, Array]:
    values = values.astype(np.float32, copy=False)
    return values, np.asarray(np.isfinite(values).reshape(len(values), -1).all(1))


def _normalised(values: Array) -> tuple[Array, Array]:
    values = values.astype(np.float32 if values.itemsize <= 4 else np.float64, copy=False)
    norms = np.empty(len(values), values.dtype)
    for start in range(0, len(values), step := CACHED_BYTES // values[0].nbytes + 1):
        block = values[start : start + step]
        # Unlike a BLAS product, NumPy's sum rounds alike on every processor.
        own = norms[start : start + step] = np.sqrt(np.square(block).sum(1))
        own[own < 10 * np.finfo(values.dtype).eps] = 1  # what scikit-learn, and so the original, takes for zero
        block /= own[:, None]
    return values.astype(np.float32, copy=False), np.isfinite(norms)
