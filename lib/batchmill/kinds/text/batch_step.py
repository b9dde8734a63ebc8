"""One shard of the batch step: a part of a split's table, and where its samples came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchmill.columns.arrays import Columns, Ragged
from batchmill.kinds.text import tokenized
from batchmill.kinds.text.counting import LABELS
from batchmill.kinds.text.frames import Framing, HubFrame
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output


@dataclass(frozen=True)
class SampleRun:
    """Some samples of a tokenize shard."""

    samples: Mapping[str, Blob]
    places: Blob
    start: int
    stop: int


@shard("batchmill.kinds.text.batch_step.batch_shard")
def batch_shard(out: Output, *, pieces: Sequence[SampleRun], framing: Framing, vocab: Blob | None) -> Facts:
    # Imported here, as planning a build must not load torch.
    from batchmill.kinds.text.framing import UnknownLabel, frame
    from batchmill.kinds.text.packing import pack
    from batchmill.ops.devices import find_device, to_host

    samples = tokenized.join([tokenized.read(piece.samples).between(piece.start, piece.stop) for piece in pieces])
    origins: dict[str, Any] = {"source": np.arange(len(pieces)).repeat([piece.stop - piece.start for piece in pieces])}
    for name, column in (("number", "line"), ("row", "row")):
        origins[name] = np.concatenate([piece.places.view()[column][piece.start : piece.stop] for piece in pieces])
    vocabularies = vocab.json() if vocab else {}
    try:
        rows, counts = frame(samples, framing, vocabularies, find_device(out.device))
    except UnknownLabel as unknown:  # reported by the stage, which knows the files
        sample, target, label = unknown.args
        return {"unknown_label": [label, target, int(origins["source"][sample]), int(origins["number"][sample])]}
    if isinstance(framing.frame, HubFrame) and framing.frame.pack and framing.frame.max_length:
        rows, held = pack(rows, framing.frame.max_length)
        origins = {name: Ragged(origins[name][held.values], held.offsets) for name in ("source", "number")}
        counts["tokens"] = len(rows["ids"])
    stored = to_host(rows)
    out.part("samples", stored)
    out.part("origins", origins)
    return {"counts": counts, "classes": _classes(stored)}


def _classes(columns: Columns) -> list[int]:
    """The ids of the labels that occur."""
    found: set[int] = set()
    for name, column in columns.items():
        if tokenized.vocabulary_of(name) == LABELS:
            found.update(np.unique(column.values if isinstance(column, Ragged) else column).tolist())
    return sorted(label for label in found if label >= 0)
