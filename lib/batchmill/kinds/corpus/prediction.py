"""`cache.encode` and `cache.decode`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from batchmill.columns.arrays import Ragged
from batchmill.columns.padding import Padded, ones_then_zeros
from batchmill.kind import KindContents
from batchmill.kind.prediction import bad_row, cells_of_rows, decoded_texts
from batchmill.kinds.corpus.tokenizing import NO_TOKEN, Frame, encode_cells
from batchmill.loading.request import Batch
from batchmill.ops.devices import send
from batchmill.ops.ignored import IGNORED
from batchmill.tabular.asked import Asked
from batchmill.tokenizing.traits import Traits


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """A whole document in each row, padded on the right with the end token."""
    column = contents.manifest.recipe["inputs"]
    all_cells = cells_of_rows(rows, Asked([column]), [column])
    cells = {index: row[column] for index, row in enumerate(all_cells)}
    encoded = encode_cells(contents.tokenizer_backend(), cells, column)
    empty = [index for index, ids in encoded.ids.items() if not len(ids)]
    if faults := dict.fromkeys(empty, NO_TOKEN) | encoded.faults:
        raise bad_row(min(faults), faults[min(faults)])

    frame = Frame.of(Traits.of(contents.tokenizer))
    padded = Padded.of(Ragged.from_rows(list(map(frame.around, encoded.ids.values())), np.int64))
    real = ones_then_zeros(padded.lengths, padded.values.shape[1], np.int64)
    arrays = {
        "input_ids": np.where(real, padded.values, frame.end_id),
        "attention_mask": real,
        "labels": np.where(real, padded.values, IGNORED),
    }
    return {key: send(array, device) for key, array in arrays.items()}


def decode(contents: KindContents, output: Any) -> list[str]:
    return decoded_texts(contents.tokenizer, output)
