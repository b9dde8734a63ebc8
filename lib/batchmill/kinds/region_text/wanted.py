"""Which ids the corpus wants of each file. An *item* is one of them, numbered through all files in turn."""

from collections.abc import Sequence

import numpy as np
import pyarrow
import pyarrow.compute as pc

from batchmill.kinds.region_text.needed_files import ROLES
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output


@shard("batchmill.kinds.region_text.wanted.list_wanted")
def list_wanted(out: Output, *, ids: Sequence[Blob], file_numbers: Sequence[Sequence[Sequence[int]]]) -> Facts:
    """Writes each file's ids, sorted; and for each corpus row its label, answer and feature items, or -1."""
    parts = [blob.view() for blob in ids]
    bounds = np.cumsum([0, *(blob.rows for blob in ids)])
    items, count = np.full((bounds[-1], len(ROLES)), -1, np.int32), 0
    for column, role in enumerate(ROLES):
        keys = pyarrow.concat_arrays([part["question" if role == "answers" else "picture"] for part in parts])
        by_group = (np.array(numbers, np.int32).reshape(-1, len(ROLES))[:, column] for numbers in file_numbers)
        files = np.concatenate([numbers[part["group"]] for numbers, part in zip(by_group, parts, strict=True)])
        files[pc.equal(keys, "").to_numpy(zero_copy_only=False)] = -1
        order = files.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(files[order])) + 1):
            if (file := files[rows[0]]) >= 0:
                wanted = pc.unique(own := keys.take(rows)).sort()
                items[rows, column] = pc.index_in(own, wanted).to_numpy() + count
                count += len(wanted)
                out.part(f"wanted {file}", {"id": wanted})
    for number, own_items in enumerate(np.split(items, bounds[1:-1])):
        out.part(f"items {number}", {"items": own_items})
    return {}
