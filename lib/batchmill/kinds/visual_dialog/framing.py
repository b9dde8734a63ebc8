"""The batch step: START and END around every text."""

import numpy as np

from batchmill.columns.arrays import Columns
from batchmill.kinds.visual_dialog.oddities import empty_texts, wrong_truths
from batchmill.kinds.visual_dialog.tables import TEXTS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output


@shard("batchmill.kinds.visual_dialog.framing.frame_dialogs")
def frame_dialogs(out: Output, *, dialogs: Blob, tokens: Blob, keep: Blob, pool: Blob | None, words: int) -> Facts:
    kept = np.flatnonzero(keep.view()["keep"])
    rows = {name: column[kept] for name, column in (dialogs.view() | tokens.view()).items()}
    columns = {name: rows[name] for name in ("num_rounds", "ans_id")}
    for name in TEXTS:
        if name in rows:
            columns |= _framed(name, rows, words, out.device)
    out.part("rows", columns)
    return {"empty": empty_texts(rows), "wrong": wrong_truths(rows, pool.view()) if pool and "ans" in rows else None}


@shard("batchmill.kinds.visual_dialog.framing.frame_pool")
def frame_pool(out: Output, *, pool: Blob, words: int) -> Facts:
    rows = pool.read()
    out.part("pool", _framed("opt", rows, words, out.device))
    empty = np.flatnonzero(rows["opt_len"] == 0)
    return {"empty": len(empty), "first_empty": empty[:1].tolist()}


def _framed(name: str, rows: Columns, words: int, device: str) -> Columns:
    # Imported here, as planning a build must not load torch.
    import torch

    from batchmill.ops.devices import find_device, to_device, to_host

    moved = to_device({"tokens": rows[name].astype(np.int32), "lengths": rows[f"{name}_len"]}, find_device(device))
    framed, lengths = torch.nn.functional.pad(moved["tokens"], (1, 1)), moved["lengths"].long() + 1
    framed[..., 0] = words + 1
    # An empty text has no END, as in the original.
    framed.scatter_(-1, lengths[..., None], ((lengths > 1) * (words + 2))[..., None].int())
    return to_host({name: framed, f"{name}_len": lengths})
