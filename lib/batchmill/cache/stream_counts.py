"""How many values each remote part of a stream has, without a request for each.

A part's size gives its count, if its values have the widest type that the vocabulary allows. With a narrower type it
has more. So once the counts add up to the split's tokens, each of them is right.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from batchmill.cache.fetch_ahead import FETCH_THREADS
from batchmill.cache.manifest import Manifest, Stored
from batchmill.cache.remote_files import RemoteFiles
from batchmill.cache.windows import TOKENS, VOCAB_SIZE
from batchmill.columns.arrays import Array, narrowest_type
from batchmill.columns.parts import ragged_part_size
from batchmill.errors import CacheError


def value_counts(files: RemoteFiles, manifest: Manifest, split: str, column: str, is_alone: bool) -> Array:
    """`is_alone` says that the parts hold no other column. Otherwise their sizes tell nothing."""
    parts = manifest.tables[split]
    total = _stated_total(manifest.info, split)
    counts = np.zeros(len(parts), np.int64)
    if is_alone and total is not None and VOCAB_SIZE in manifest.info:
        widest = np.dtype(narrowest_type(0, manifest.info[VOCAB_SIZE] - 1))
        counts[:] = [_least_count(part, column, widest) for part in parts]

    by_size: Sequence[int] = np.argsort([part.size for part in parts]).tolist()  # small ones are likelier to be narrow
    with ThreadPoolExecutor(FETCH_THREADS) as pool:
        for first in range(0, len(parts), FETCH_THREADS):
            if counts.sum() == total:
                break
            numbers = by_size[first : first + FETCH_THREADS]
            headers = pool.map(files.peek, [parts[number] for number in numbers])
            counts[numbers] = [header[f"{column}.values"].shape[0] for header in headers]
    if total not in (None, counts.sum()):
        raise CacheError(f"the parts of split `{split}` in {files.remote} do not hold its {total:,} tokens")
    return counts


def _stated_total(info: Mapping[str, Any], split: str) -> int | None:
    totals = info.get(TOKENS)
    return totals.get(split) if isinstance(totals, Mapping) else None


def _least_count(part: Stored, column: str, dtype: np.dtype[Any]) -> int:
    def spare(count: int) -> int:
        return (part.size - ragged_part_size(column, part.rows, count, dtype)) // dtype.itemsize

    most = max(spare(0), 0)
    count = max(most + spare(most), 0)  # the header grows with the count's digits
    while spare(count + 1) >= 0:
        count += 1
    return count
