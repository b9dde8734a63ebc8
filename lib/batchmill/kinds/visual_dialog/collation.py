"""Stored rows to a batch, as wide as its longest texts need. The options come from the pool."""

import numpy as np
import torch
from torch import Tensor

from batchmill.cache.columns import Array
from batchmill.kinds.visual_dialog.tables import TEXTS, Side, side_table
from batchmill.loading.request import Batch, Request
from batchmill.ops.heavy import stacked, widened

SPARE_OPTION_COLUMNS = 2  # the original's


def collate(request: Request) -> Batch:
    contents, rows, device = request.contents, request.rows, request.device
    keys = contents.split(request.split).batch_keys

    def whole(side: Side, column: str) -> Array:
        (mapped,) = contents.table(side_table(side, request.split)).mapped(column)
        return mapped

    def link(column: str) -> Array:
        return whole("links", column)[request.positions]

    def views(side: Side, column: str) -> list[Array]:
        return contents.table(side_table(side, request.split)).views(column, link(side))

    batch = {
        "index": widened(request.positions, device),
        "image_id": widened(link("image_id"), device),
        "num_rounds": _own(rows["num_rounds"]),
    }
    for name in TEXTS:
        if name in keys:
            lengths = _own(rows[f"{name}_len"])
            batch |= {name: _own(rows[name][..., : int(lengths.max()) + 1]), f"{name}_len": lengths}
    if "opt" in keys:
        chosen = np.concatenate(views("options", "opt"), dtype=np.intp).reshape(*rows["ans_id"].shape, -1)
        option_lengths = whole("pool", "opt_len").take(chosen)
        width = int(option_lengths.max()) + 1 + SPARE_OPTION_COLUMNS
        batch["opt"] = widened(whole("pool", "opt").take(chosen, axis=0)[..., :width], device)
        batch |= {"opt_len": widened(option_lengths, device), "ans_id": _own(rows["ans_id"])}
    if "img_feat" in keys:
        batch["img_feat"] = stacked(views("features", "features"), device)
    if "round_id" in keys:
        batch["round_id"] = widened(whole("dense", "round_id")[link("dense")], device)
        batch["gt_relevance"] = torch.from_numpy(whole("dense", "gt_relevance")[link("dense")]).to(device)
    return batch


def _own(values: Tensor) -> Tensor:
    return values.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
