"""Windows to a batch, on whichever device they are."""

import numpy as np
import torch

from batchmill.cache.windows import DOCUMENTS
from batchmill.columns.arrays import Columns
from batchmill.columns.padding import Padded
from batchmill.kinds.corpus.recipe import IDS
from batchmill.loading.request import Batch, Request
from batchmill.loading.served import BatchJobs
from batchmill.ops import token_loop
from batchmill.ops.either import runs
from batchmill.ops.ignored import IGNORED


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
