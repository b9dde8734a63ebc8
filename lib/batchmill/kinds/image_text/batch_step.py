"""The batch step: a portion's sound samples, with framed texts and their images' rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.columns.padding import windows_at
from batchmill.kinds.image_text.samples import IMAGE_KEYS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output

PART_TOKENS = 1 << 23
TARGETS = ("label", "image_id", "qid", "labels", "votes")


@dataclass(frozen=True)
class Frame:
    length: int
    bos: int
    eos: int
    pad: int


@shard("batchmill.kinds.image_text.batch_step.batch_shard")
def batch_shard(
    out: Output,
    *,
    samples: Blob,
    tokens: Sequence[Blob],
    frame: Frame | None,
    images: Array | None,
    faults: Mapping[str, str],
    folder_source: int,
    has_records: bool,
) -> Facts:
    """`faults` go by the rows in `images`. Among the sources of origins, the images' folder comes last."""
    columns = dict(samples.view())
    if tokens:
        columns["tokens"] = Ragged.join([blob.view()["tokens"] for blob in tokens])
    causes = dict.fromkeys(
        np.flatnonzero(columns["tokens"].lengths == 0).tolist() if tokens else (), "its text has no tokens"
    )
    if images is not None:
        columns["images"] = images
        for row, side in np.argwhere(np.isin(images, list(map(int, faults)))).tolist():
            causes.setdefault(row, f"{columns[IMAGE_KEYS[side]][row].as_py()[:200]} {faults[str(images[row, side])]}")
    rejects = [
        (columns["source"][r], columns["number"][r], columns["called"][r].as_py(), causes[r]) for r in sorted(causes)
    ]
    out.part("rejects", reject_columns(rejects))

    kept = np.delete(np.arange(samples.rows), list(causes))
    starts = range(0, len(kept), size := PART_TOKENS // (frame.length if frame and tokens else 64))
    for number, start in enumerate(starts):
        rows = {name: _taken(column, kept[start : start + size]) for name, column in columns.items()}
        served = {name: rows[name] for name in ("images", *TARGETS) if name in rows}
        out.part(
            f"rows {number}", {**served, **(_framed(rows["tokens"], frame, out.device) if frame and tokens else {})}
        )
        exported = (*IMAGE_KEYS, "tokens", *TARGETS, "identifier")
        out.part(f"index {number}", {name: rows[name] for name in exported if name in rows})
        out.part(f"origins {number}", _origins(rows, folder_source, has_records))
    with_bos = columns["tokens"].starts_with(frame.bos)[kept].sum() if frame and tokens else 0
    return {"kept": len(kept), "parts": len(starts), "columns": list(columns), "with_bos": int(with_bos)}


def _taken(column: Any, rows: Array) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else column.take(rows)


def _origins(rows: Columns, folder_source: int, has_records: bool) -> Columns:
    names = {f"name {side}": rows[key] for side, key in enumerate(IMAGE_KEYS) if key in rows}
    count = len(rows["number"])
    sources = [rows["source"]] * has_records + [np.full(count, folder_source)] * len(names)
    numbers = [rows["number"]] * has_records + [np.full(count, side) for side in range(len(names))]
    lengths = np.full(count, len(sources))
    ragged = {"source": sources, "number": numbers}
    return names | {name: Ragged.from_lengths(np.column_stack(own).ravel(), lengths) for name, own in ragged.items()}


def _framed(tokens: Ragged, frame: Frame, device: str) -> Columns:
    # Imported here, as planning a build must not load torch.
    import torch

    from batchmill.ops.devices import find_device, to_device, to_host

    windows = windows_at(tokens.values.astype(np.int32), tokens.offsets[:-1], frame.length - 2)
    moved = to_device({"ids": windows, "counts": tokens.lengths}, find_device(device))
    ids, last = (
        torch.nn.functional.pad(moved["ids"], (1, 1), value=frame.bos),
        moved["counts"].clamp(max=frame.length - 2) + 1,
    )
    places = torch.arange(frame.length, device=ids.device)
    ids.masked_fill_(places == last[:, None], frame.eos).masked_fill_(places > last[:, None], frame.pad)
    return to_host({"tokens": ids, "length": last + 1})
