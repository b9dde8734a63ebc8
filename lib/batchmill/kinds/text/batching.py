"""The batch step: the shard that writes one part of a split's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Columns, Ragged, rows_between
from batchmill.columns.rows import take_rows
from batchmill.kind.token_shards import join_places, origins_of
from batchmill.kinds.text.frames import HubFrame, WordFrame
from batchmill.kinds.text.framing import LabelNotListed, frame_samples
from batchmill.kinds.text.packing import pack
from batchmill.kinds.text.tables import LABELS, SAMPLES, Framing, vocabulary_of
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.kinds.text.windows import Windowing, cut_windows
from batchmill.ops import either
from batchmill.pipeline.ledger import ORIGINS, packed_origins
from batchmill.pipeline.part_cuts import SAMPLE_BYTES
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.carry import Carried, typed_columns

_PAD_BYTES = 4


def sample_overhead(frame: WordFrame | HubFrame) -> int:
    """What a sample weighs in its part beside its text. Some pads are stored."""
    stored_pads = sum(frame.shortest) if isinstance(frame, WordFrame) else 0
    return SAMPLE_BYTES + _PAD_BYTES * stored_pads


@dataclass(frozen=True)
class SampleRun:
    """A `Slice` with its shard's files."""

    samples: Mapping[str, Blob]
    places: Blob
    start: int
    stop: int


@dataclass(frozen=True)
class BatchCounts:
    cut: int = 0  # samples that lost tokens
    lost_answers: int = 0  # samples whose mrc answer is cut; with `stride`, rows whose answer is whole in no window
    tokens: int = 0  # in packed rows


class UnknownLabel(NamedTuple):
    label: str
    target: int
    piece: int  # among the shard's `pieces`
    line: int  # from the start of that piece's source


@dataclass(frozen=True)
class BatchFacts:
    counts: dict[str, int] | None = None  # those fields of `BatchCounts` that apply to the task
    classes: list[int] | None = None  # the ids of the labels that occur
    unknown_label: UnknownLabel | None = None  # in place of all else; the plan knows the files, and reports it


@shard("batchmill.kinds.text.batch_step.batch_shard")
def batch_shard(
    out: Output,
    *,
    pieces: Sequence[SampleRun],
    framing: Framing,
    vocab: Blob | None,
    windowing: Windowing | None,
    carried: Sequence[Carried],
) -> BatchFacts:
    samples = Tokenized.join([Tokenized.read(piece.samples).between(piece.start, piece.stop) for piece in pieces])
    places = join_places([rows_between(piece.places.view(), piece.start, piece.stop) for piece in pieces])
    in_no_window = 0
    if windowing:
        windows = cut_windows(samples, windowing)
        samples, in_no_window = windows.tokenized, windows.lost_answers
        places = take_rows(places, windows.samples)
    origins = origins_of(places)
    vocabularies = vocab.json() if vocab else {}
    try:
        framed = frame_samples(samples, framing, vocabularies, either.device_named(out.device))
    except LabelNotListed as error:
        piece = int(origins["source"][error.sample])
        line = int(origins["number"][error.sample])
        return BatchFacts(unknown_label=UnknownLabel(error.label, error.target, piece, line))

    rows = framed.rows
    counts = {"cut": framed.cut}
    if framing.task == "mrc":
        counts["lost_answers"] = framed.lost_answers + in_no_window
    if isinstance(framing.frame, HubFrame) and framing.frame.pack and framing.frame.max_length:
        rows, held = pack(rows, framing.frame.max_length)
        origins = packed_origins(origins, held)
        counts["tokens"] = len(rows["ids"])
    stored = either.fetched(rows)
    out.part(SAMPLES, {**stored, **typed_columns(places, carried)})
    out.part(ORIGINS, origins)
    return BatchFacts(counts, _classes(stored))


def _classes(columns: Columns) -> list[int]:
    ids: set[int] = set()
    for name, column in columns.items():
        if vocabulary_of(name) == LABELS:
            ids.update(np.unique(column.values if isinstance(column, Ragged) else column).tolist())
    return sorted(label for label in ids if label >= 0)
