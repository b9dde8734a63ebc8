"""Stored rows to a batch, as wide as its longest texts need. The options come from the pool."""

import numpy as np

from batchmill.kinds.visual_dialog.tables import ROUNDS, TEXTS, side_table, whole_column
from batchmill.loading.request import Batch, Request
from batchmill.ops.large_rows import widened
from batchmill.ops.numpy_paths import as_long

SPARE_OPTION_COLUMNS = 2  # the original's


def collate(request: Request) -> Batch:
    contents, split, rows, tables, device = (
        request.contents,
        request.split,
        request.rows,
        request.tables,
        request.device,
    )
    keys, table = contents.split(split).batch_keys, contents.table(side_table("links", split))
    links = {name: table.mapped(name)[0][request.positions] for name in table.numeric()}
    batch = {"index": widened(request.positions, device), "image_id": widened(links["image_id"], device)}
    batch |= {
        key: as_long(rows[key]) for key in ("num_rounds", "ques_len", "ans_len", "cap_len", "ans_id") if key in keys
    }
    for name, longest in zip(TEXTS, links["longest"].max(0).tolist(), strict=True):
        if name in keys:
            batch[name] = as_long(rows[name], longest + 2)
    if "opt" in keys:
        options = contents.table(side_table("options", split)).views("opt", links["options"])
        chosen = np.concatenate(options, dtype=np.intp).reshape(len(options), ROUNDS, -1)
        lengths = whole_column(contents, "pool", split, "opt_len").take(chosen)
        width = int(lengths.max()) + 1 + SPARE_OPTION_COLUMNS
        batch["opt_len"] = widened(lengths, device)
        batch["opt"] = tables.looked_up(side_table("pool", split), "opt", chosen, width)
    if "img_feat" in keys:
        batch["img_feat"] = tables.stacked(
            side_table("features", split), "features", links["features"].astype(np.int64)
        )
    if "round_id" in keys:
        dense = tables.gather(side_table("dense", split), links["dense"].astype(np.int64))
        batch |= {"round_id": dense["round_id"].long(), "gt_relevance": dense["gt_relevance"]}
    return {key: batch[key] for key in keys}
