"""A CPU's shortcut to masked batches, equal to `collate`'s. It draws for many at once, and never for padding."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from batchmill.columns.arrays import Array
from batchmill.columns.padding import Padded, in_batches, ones_then_zeros
from batchmill.kinds.text.collation import gives_types, masking_of
from batchmill.loading.request import Batch, Request
from batchmill.ops.masking import IGNORED, choose_in_runs, hidden_at


def masked_jobs(request: Request, size: int) -> Iterator[Callable[[], Batch]] | None:
    """None unless single tokens are masked in rows that each hold one text, padded on the right."""
    info, table = request.contents.manifest.info, request.contents.table(request.split)
    if (
        "word_flags" not in table.ragged
        or "types" in table.ragged
        or len(info["inputs"]) > 1
        or info["objective"] != "masked"
    ):
        return None
    masking, draws = masking_of(request)
    if masking.whole_word or any(info[key] for key in ("pack", "pad_left", "fixed_length", "pad_token_type_id")):
        return None
    columns = table.take(request.positions, padded=True, only="ids")
    if not isinstance(ids := columns["ids"], Padded):
        return None

    # Every row has the same special tokens around its text.
    flags = table.mapped("word_flags.values")[0][: table.mapped("word_flags.offsets")[0][1]]
    first, last = np.flatnonzero(flags)[[0, -1]].tolist()
    stops = ids.lengths - (len(flags) - 1 - last)
    rows, places = choose_in_runs(ids.values, first, stops, request.contents.special_ids, masking.mask_prob, draws)
    originals = ids.values[rows, places].astype(np.int64)
    hidden = hidden_at(originals, rows, places, info["mask_token_id"], info["vocab_size"], draws)

    cuts = pairwise(rows.searchsorted(np.arange(0, len(ids.lengths) + size, size)).tolist())
    make, rows = partial(_batch, info["pad_token_id"], gives_types(request)), rows % size
    return (
        partial(make, own["ids"], *(column[start:stop] for column in (rows, places, originals, hidden)))
        for own, (start, stop) in zip(in_batches(columns, len(ids.lengths), size, True), cuts, strict=True)
    )


def _batch(
    pad: int, has_types: bool, ids: Padded, rows: Array, places: Array, originals: Array, hidden: Array
) -> Batch:
    inputs, width = ids.values.astype(np.int64), ids.values.shape[1]
    real = ones_then_zeros(ids.lengths, width, np.int64)
    if pad:
        inputs += (1 - real) * pad
    labels, chosen = np.full(inputs.shape, IGNORED), rows * width + places
    labels.put(chosen, originals)
    inputs.put(chosen, hidden)
    batch = {"input_ids": inputs, "attention_mask": real}
    if has_types:
        batch["token_type_ids"] = np.zeros(inputs.shape, np.int64)
    return {key: torch.from_numpy(values) for key, values in (batch | {"labels": labels}).items()}
