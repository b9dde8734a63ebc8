"""Stored ids and runs to a batch, on whichever device they are. Rows are padded on the right."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from batchmill.columns.arrays import Columns
from batchmill.columns.padding import Padded
from batchmill.kinds.chat.recipe import PREFIXES
from batchmill.loading.request import Request
from batchmill.loading.served import Batch, BatchJobs
from batchmill.ops import token_loop
from batchmill.ops.ignored import IGNORED
from batchmill.ops.token_rows import Rows, before, position_ids


def collate(rows: Rows, info: Mapping[str, Any]) -> Batch:
    batch = {}
    for prefix in PREFIXES[info["task"]]:
        stored = rows[f"{prefix}ids"].long()
        width = stored.shape[1]
        real = before(rows[f"{prefix}ids.lengths"], width)
        batch[f"{prefix}input_ids"] = torch.where(real, stored, info["pad_token_id"])
        if "documents" in rows:
            batch["position_ids"] = position_ids(rows["documents"].long(), width)
        else:
            batch[f"{prefix}attention_mask"] = real.long()
        batch[f"{prefix}labels"] = torch.where(_is_target(rows[f"{prefix}runs"].long(), width), stored, IGNORED)
    return batch


def compiled_jobs(request: Request, columns: Columns, batch_size: int) -> BatchJobs | None:
    """For single conversations that are not packed."""
    ids, runs = columns.get("ids"), columns.get("runs")
    if "documents" in columns or not token_loop.takes(ids) or not isinstance(runs, Padded):
        return None
    pad_id = request.contents.manifest.info["pad_token_id"]
    keys = token_loop.Keys(attention_mask=True)
    return token_loop.token_jobs(ids, batch_size, pad_id, keys, token_loop.Runs(runs))


def _is_target(runs: Tensor, width: int) -> Tensor:
    """A token is a target if an odd number of runs have ended before it."""
    ends = runs.cumsum(1)
    ended = ends.new_zeros(len(ends), width + 1).scatter_add_(1, ends, torch.ones_like(ends))
    return (ended[:, :width].cumsum(1) & 1).bool()
