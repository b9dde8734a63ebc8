"""A cache as people see it: what a report measures and shows."""

from itertools import groupby

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes
from batchmill.kind.shown import Piece, Shown
from batchmill.kinds.chat.recipe import PREFIXES
from batchmill.loading.served import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = contents.manifest.info
    rows = contents.table(split).take(positions)
    inputs, sizes = [], {}
    for prefix in PREFIXES[info["task"]]:
        ids, runs = rows[f"{prefix}ids"], rows[f"{prefix}runs"]
        name = "a row" if info["pack"] else f"a {prefix.replace('_', ' ')}sample"
        inputs.append(ids)
        sizes[f"tokens in {name}"] = Sizes(ids.lengths)
        sizes[f"targets in {name}"] = Sizes(np.add.reduceat(runs.values[1::2].astype(np.int64), runs.offsets[:-1] // 2))
    return Measures(inputs, sizes, tokens=np.concatenate([ids.values for ids in inputs]))


def show(contents: KindContents, batch: Batch) -> Shown:
    """A batch of one row has no padding."""
    shown = {}
    for prefix in PREFIXES[contents.manifest.info["task"]]:
        tokens = zip(batch[f"{prefix}input_ids"][0].tolist(), batch[f"{prefix}labels"][0].tolist(), strict=True)
        pieces = []
        for is_target, run in groupby(tokens, lambda token: token[1] >= 0):
            text = contents.tokenizer.decode([token for token, _ in run])
            pieces.append(Piece(text.replace("\n", "\\n"), "target" if is_target else None))
        shown[prefix.rstrip("_") or "text"] = pieces
    return shown
