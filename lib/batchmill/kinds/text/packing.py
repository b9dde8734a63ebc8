"""Packing framed rows for causal language models, on any device."""

from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Ragged, run_indices
from batchmill.columns.packing import best_fit
from batchmill.kinds.text.framing import Rows, ragged
from batchmill.ops.either import (
    offsets_of,
    on_host,
    placed,
    row_sums,
    runs,
)


class Packed(NamedTuple):
    rows: Rows
    samples: Ragged  # those that each row holds


def pack(rows: Rows, max_length: int) -> Packed:
    """Fill rows with whole documents. Only one that is longer than a row is split, into several documents."""
    lengths = on_host(rows["ids.lengths"])
    documents_in_sample = -(-lengths // max_length)  # rounded up
    sample_of_document = np.arange(len(lengths)).repeat(documents_in_sample)
    starts_in_sample = run_indices(np.zeros_like(documents_in_sample), documents_in_sample) * max_length
    sizes = np.minimum(lengths[sample_of_document] - starts_in_sample, max_length)
    order = Ragged.from_rows(best_fit(sizes.tolist(), max_length), np.int64)

    on_device = placed({"sizes": sizes, "order": order}, rows["ids"].device)
    documents_in_row = on_device["order.lengths"]
    ordered_sizes = on_device["sizes"][on_device["order"]]
    ordered_starts = offsets_of(on_device["sizes"])[on_device["order"]]
    ids = rows["ids"][runs(ordered_starts, ordered_sizes, len(rows["ids"]))]
    packed = ragged("ids", ids, row_sums(ordered_sizes, documents_in_row))
    packed |= ragged("documents", ordered_sizes, documents_in_row)
    return Packed(packed, Ragged(sample_of_document[order.values], order.offsets))
