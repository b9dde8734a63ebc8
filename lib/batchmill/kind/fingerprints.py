"""Numbers that stand for a sample's texts or ids, by which the report finds a sample that is in two splits.

Ids lose unknown words and whatever was cut. So a build also keeps a hash of each sample's texts, with its origin.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from batchmill.columns.arrays import Array, Ragged, run_indices
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix

SLICE_CHARS = 1 << 20  # of a long text, which is not copied whole


def text_hashes(texts: Iterable[str]) -> Array:
    """An int64 for each text, whatever its letter case. Where case matters to the model, the ids differ."""
    hashes = [
        xxh3_64_intdigest(text.lower().encode()) if len(text) <= SLICE_CHARS else _hash_in_slices(text)
        for text in texts
    ]
    return np.array(hashes, np.uint64).view(np.int64)


def _hash_in_slices(text: str) -> int:
    hashed = xxh3_64()
    for start in range(0, len(text), SLICE_CHARS):
        hashed.update(text[start : start + SLICE_CHARS].lower().encode())
    return hashed.intdigest()


def fingerprints(inputs: Sequence[Array | Ragged], count: int) -> Array:
    """An int64 for each of `count` samples. It does not depend on how narrow the integers are."""
    total = np.zeros(count, np.int64)
    for column in inputs:
        rows = column if isinstance(column, Ragged) else Ragged.from_lengths(column, np.ones(count, np.int64))
        total = mix(total + _row_hashes(rows))
    return total


def _row_hashes(rows: Ragged) -> Array:
    """For each row, the sum of a hash of each of its numbers together with that number's place."""
    numbers_per_value = int(np.prod(rows.values.shape[1:]))
    values = rows.values.ravel()
    numbers = values.astype(np.float64).view(np.int64) if values.dtype.kind == "f" else values.astype(np.int64)
    places = run_indices(np.ones(len(rows), np.int64), rows.lengths * numbers_per_value)
    hashes = mix(mix(numbers ^ key_of("value")) + places * GOLDEN_STEP)
    running_sums = np.append(0, hashes.cumsum())
    row_sums: Array = np.diff(running_sums[rows.offsets * numbers_per_value])
    return row_sums
