"""Stored rows to a batch, which is only as wide as its longest texts need."""

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.kinds.visual_dialog.tables import FRAME_TOKENS, ROUNDS, TEXTS, side_table, whole_column
from batchmill.loading.device_tables import DeviceTables
from batchmill.loading.request import Batch, Request
from batchmill.loading.served import ServedContents
from batchmill.ops.devices import HOST
from batchmill.ops.large_rows import widened
from batchmill.ops.token_rows import as_long

SERVED_AS_STORED = ("num_rounds", "ques_len", "ans_len", "cap_len", "ans_id")
SPARE_OPTION_COLUMNS = 2  # visdial-rl leaves this much padding after the longest option


def collate(request: Request) -> Batch:
    split, tables = request.split, request.tables
    keys = request.contents.split(split).batch_keys
    link_table = request.contents.table(side_table("links", split))  # it lies in one part
    links = {name: link_table.mapped(name)[0][request.positions] for name in link_table.numeric()}

    device = request.device
    batch = {"index": widened(request.positions, device), "image_id": widened(links["image_id"], device)}
    batch |= {key: as_long(request.rows[key]) for key in SERVED_AS_STORED if key in keys}
    for name, longest in zip(TEXTS, links["longest"].max(0).tolist(), strict=True):
        if name in keys:
            batch[name] = as_long(request.rows[name], longest + FRAME_TOKENS)
    if "opt" in keys:
        batch |= _options(tables, split, links["options"])
    if "img_feat" in keys:
        feature_rows = links["features"].astype(np.int64)
        batch["img_feat"] = tables.stacked(side_table("features", split), "features", feature_rows)
    if "round_id" in keys:
        dense = tables.gather(side_table("dense", split), links["dense"].astype(np.int64))
        batch |= {"round_id": dense["round_id"].long(), "gt_relevance": dense["gt_relevance"]}
    return {key: batch[key] for key in keys}


def options_of(contents: ServedContents, split: str, positions: Array) -> Batch:
    """The keys of the options on the CPU, even if the recipe does not serve them."""
    tables = DeviceTables(contents, HOST, 0)
    option_rows = whole_column(contents, "links", split, "options")[positions]
    return _options(tables, split, option_rows) | {"ans_id": as_long(tables.gather(split, positions)["ans_id"])}


def _options(tables: DeviceTables, split: str, option_rows: Array) -> Batch:
    """A dialog stores its options as rows of the pool, and their texts are looked up there."""
    contents = tables.contents
    by_dialog = contents.table(side_table("options", split)).views("opt", option_rows)
    pool_rows = np.concatenate(by_dialog, dtype=np.intp).reshape(len(by_dialog), ROUNDS, -1)
    lengths = whole_column(contents, "pool", split, "opt_len").take(pool_rows)
    longest_with_end = int(lengths.max()) + 1
    width = longest_with_end + SPARE_OPTION_COLUMNS
    return {
        "opt_len": widened(lengths, tables.device),
        "opt": tables.looked_up(side_table("pool", split), "opt", pool_rows, width),
    }


def bucket_lengths(contents: Contents, split: str, positions: Array) -> Array:
    """The sum of each dialog's longest question, longest answer and caption.

    Options are left out, as nearly every dialog has one of full width.
    """
    lengths: Array = whole_column(contents, "links", split, "longest")[positions].sum(1)
    return lengths
