"""The features step: an HDF5 file's rows of image features, checked and normalised."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, counted
from batchmill.kinds.visual_dialog.indexing import NAMES_IN_MESSAGE
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.hdf5 import open_tables
from batchmill.sources.inputs import InputFile

TABLE_BY_ID = "features"  # the table of a feature file that also has `image_id`
MAX_ROW_VALUES = 1 << 26
PART_BYTES = 16 << 20  # a part of features ends at this size or at `PART_ROWS`, whichever is reached first
PART_ROWS = 1 << 14
CACHED_BYTES = 192 << 10  # rows are normalised while they are in the processor's cache
FLOAT32_BYTES = 4


@dataclass(frozen=True)
class FeatureFile:
    """A dialog finds its row here by its image id, or else by its position in the table `images_<split>`."""

    file: InputFile
    name: str  # for the causes of bad rows
    table: str
    shape: tuple[int, ...]

    @property
    def goes_by_id(self) -> bool:
        return self.table == TABLE_BY_ID

    @property
    def row_count(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return FLOAT32_BYTES * math.prod(self.shape[1:])

    def size_phrase(self) -> str:
        return f"`{self.table}` in {self.name} has {counted(self.row_count, 'row')}"

    def image_ids(self) -> Array:
        with open_tables(self.file) as tables:
            ids = tables.integers("image_id")
            if ids.shape != (self.row_count,):
                raise InputError(
                    f"{self.file.path}: `image_id` has the shape {list(ids.shape)}, "
                    f"and `{TABLE_BY_ID}` {counted(self.row_count, 'row')}"
                )
            return np.asarray(ids[:], np.int64)

    def blocks(self, used: Blob) -> Iterator[list[int]]:
        """The rows in use, cut at fixed places in the file, so that using other rows redoes only their blocks."""
        rows = used.view()["row"].astype(np.int64)
        block_numbers = rows // min(PART_BYTES // self.row_bytes + 1, PART_ROWS)
        block_starts = np.flatnonzero(np.diff(block_numbers)) + 1
        return (block.tolist() for block in np.split(rows, block_starts))


def describe_features(file: InputFile, split: str, normalise: bool) -> FeatureFile:
    with open_tables(file) as tables:
        table = TABLE_BY_ID if TABLE_BY_ID in tables and "image_id" in tables else f"images_{split}"
        if table not in tables:
            listed = ", ".join(f"`{name}`" for name in tables.names[:NAMES_IN_MESSAGE]) or "nothing"
            raise InputError(f"{file.path} has neither `{table}` nor `{TABLE_BY_ID}` with `image_id`; it has {listed}")
        shape = tables.floats(table).shape
    place = f"{file.path}: `{table}` has the shape {shape}"
    if len(shape) < 2 or not 0 < math.prod(shape[1:]) <= MAX_ROW_VALUES:
        raise InputError(f"{place}; it should be [rows, ...], with 1 to {MAX_ROW_VALUES:,} values in a row")
    if normalise and len(shape) > 2:
        raise InputError(f"{place}, and only [rows, D] can be normalised. Set `img_norm = false`.")
    return FeatureFile(file, file.path.name, table, shape)


@dataclass(frozen=True)
class FeatureFacts:
    not_finite: list[int]  # rows of the file


@shard("batchmill.kinds.visual_dialog.features.feature_shard")
def feature_shard(out: Output, *, file: InputFile, table: str, rows: Sequence[int], normalise: bool) -> FeatureFacts:
    """These sorted rows, as float32. A row that is not finite keeps its place, as zeros."""
    with open_tables(file) as tables:
        # One slice is far faster than a list of rows, above all in a compressed table.
        values = tables.floats(table)[rows[0] : rows[-1] + 1]
    if len(values) > len(rows):
        values = values[np.array(rows) - rows[0]]
    stored, is_finite = converted(values, normalise)
    bad = np.flatnonzero(~is_finite)
    stored[bad] = 0
    out.part("features", {"features": stored})
    return FeatureFacts([rows[index] for index in bad.tolist()])


class Converted(NamedTuple):
    values: Array
    is_finite: Array  # for each row


def converted(values: Array, normalise: bool) -> Converted:
    with np.errstate(all="ignore"):
        return _normalised(values) if normalise else _as_float32(values)


def _as_float32(values: Array) -> Converted:
    values = values.astype(np.float32, copy=False)
    return Converted(values, np.asarray(np.isfinite(values).reshape(len(values), -1).all(1)))


def _normalised(values: Array) -> Converted:
    values = values.astype(np.float32 if values.itemsize <= FLOAT32_BYTES else np.float64, copy=False)
    nearly_zero = 10 * np.finfo(values.dtype).eps  # scikit-learn's limit, which visdial-rl uses
    norms = np.empty(len(values), values.dtype)
    step = CACHED_BYTES // values[0].nbytes + 1
    for start in range(0, len(values), step):
        block = values[start : start + step]
        # Unlike a BLAS product, NumPy's sum rounds alike on every processor.
        divisors = np.sqrt(np.square(block).sum(1))
        norms[start : start + step] = divisors
        divisors[divisors < nearly_zero] = 1
        block /= divisors[:, None]
    return Converted(values.astype(np.float32, copy=False), np.isfinite(norms))
