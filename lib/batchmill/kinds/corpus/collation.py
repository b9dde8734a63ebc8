"""Batches of windows and of new documents, and a model's output as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from batchmill.cache.windows import DOCUMENTS
from batchmill.columns.arrays import Columns, Ragged
from batchmill.columns.padding import Padded, ones_then_zeros
from batchmill.errors import BadRow, InputError
from batchmill.kind import KindContents
from batchmill.kinds.corpus.recipe import IDS
from batchmill.kinds.corpus.tokenizing import NO_TOKEN, Frame, encode_cells
from batchmill.loading.request import Batch, Request
from batchmill.loading.served import BatchJobs
from batchmill.ops import token_loop
from batchmill.ops.devices import send
from batchmill.ops.either import runs
from batchmill.ops.ignored import IGNORED
from batchmill.ops.outputs import chosen_ids
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import Cell
from batchmill.tokenizing.traits import Traits


def collate(request: Request) -> Batch:
    ids = request.rows[IDS].long()
    if DOCUMENTS not in request.rows:
        return {"input_ids": ids, "labels": ids.clone()}
    lengths = request.rows[DOCUMENTS]
    positions = runs(torch.zeros_like(lengths), lengths, ids.numel()).view_as(ids)
    return {"input_ids": ids, "labels": ids.masked_fill(positions == 0, IGNORED), "position_ids": positions}


def compiled_jobs(request: Request, columns: Columns, batch_size: int) -> BatchJobs | None:
    windows = columns[IDS]
    ids = Padded(windows, np.full(len(windows), windows.shape[1]))
    if DOCUMENTS in columns or not token_loop.takes(ids):
        return None
    return token_loop.token_jobs(ids, batch_size, pad_id=0, keys=token_loop.Keys())


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """A whole document in each row, padded on the right with the end token."""
    column = contents.manifest.recipe["inputs"]
    cells = {index: _cell(index, row, column) for index, row in enumerate(rows)}
    encoded = encode_cells(contents.tokenizer_backend(), cells, column)
    empty = [index for index, ids in encoded.ids.items() if not len(ids)]
    if faults := dict.fromkeys(empty, NO_TOKEN) | encoded.faults:
        raise InputError(f"rows[{min(faults)}]: {faults[min(faults)]}")

    frame = Frame.of(Traits.of(contents.tokenizer))
    padded = Padded.of(Ragged.from_rows(list(map(frame.around, encoded.ids.values())), np.int64))
    real = ones_then_zeros(padded.lengths, padded.values.shape[1], np.int64)
    arrays = {
        "input_ids": np.where(real, padded.values, frame.end_id),
        "attention_mask": real,
        "labels": np.where(real, padded.values, IGNORED),
    }
    return {key: send(array, device) for key, array in arrays.items()}


def _cell(index: int, row: Mapping[str, Any], column: str) -> Cell:
    try:
        cells = Asked([column]).cells_of(row)
    except BadRow as error:
        raise InputError(f"rows[{index}]: {error}") from None
    if column not in cells:
        raise InputError(f"rows[{index}]: has no column `{column}`")
    return cells[column]


def decode(contents: KindContents, output: Any) -> list[str]:
    ids = chosen_ids(output, "[B, L]", None)
    return [contents.tokenizer.decode(row[row >= 0], skip_special_tokens=True) for row in ids]
