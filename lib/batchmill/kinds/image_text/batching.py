"""The batch step: it joins a portion's samples with their tokens and images, and leaves out the bad ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.columns.padding import windows_at
from batchmill.columns.rows import take_rows
from batchmill.kinds.image_text.attached import CONTENT
from batchmill.kinds.image_text.indexing import MAX_NAME_LENGTH
from batchmill.kinds.image_text.tables import IMAGE_KEYS, NUMBER_KEYS
from batchmill.ops import either
from batchmill.pipeline.ledger import ORIGINS, Ledger, several_origins
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.carry import Carried, typed_columns

SERVED, EXPORTED = "rows", "index"  # the numbered parts of the split's table, and of the export's
TARGETS = (*NUMBER_KEYS, "labels", "votes")
SERVED_COLUMNS = ("images", *TARGETS)  # and the framed text
EXPORTED_COLUMNS = (*IMAGE_KEYS, "tokens", *TARGETS, "identifier")
PART_TOKENS = 1 << 23
TOKENS_WITHOUT_TEXT = 64  # what a sample without text counts for in the size of a part


@dataclass(frozen=True)
class Frame:
    """A text is served as BOS, as many of its tokens as fit, EOS, and padding up to `length`. A mark may be None."""

    length: int
    bos: int | None
    eos: int | None
    pad: int


@dataclass(frozen=True)
class BatchFacts:
    kept: int
    parts: int
    columns: list[str]
    with_bos: int  # texts that start with BOS themselves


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
    carried: Sequence[Carried],
) -> BatchFacts:
    """`images` has each sample's rows in the image table, and `faults` says why some of those rows cannot be used.

    A sample comes from a record of the annotations, if the task has any, and from its image files. `folder_source` is
    the place of the images' folder among the portion's sources.
    """
    columns = dict(samples.view())
    if tokens:
        columns["tokens"] = Ragged.join([blob.view()["tokens"] for blob in tokens])
        columns[TEXT_HASH] = np.concatenate([blob.view()[TEXT_HASH] for blob in tokens])
    else:
        frame = None  # the recipe may have a tokenizer for its other splits
    if images is not None:
        columns["images"] = images

    causes = _causes_of_bad_samples(columns, faults)
    _write_rejects(out, columns, causes)
    kept = np.delete(np.arange(samples.rows), list(causes))

    part_rows = PART_TOKENS // (frame.length if frame else TOKENS_WITHOUT_TEXT)
    starts = range(0, len(kept), part_rows)
    for number, start in enumerate(starts):
        part = take_rows(columns, kept[start : start + part_rows])
        served = {name: part[name] for name in SERVED_COLUMNS if name in part}
        served.update(typed_columns(part, carried))
        if frame:
            served.update(_framed(part["tokens"], frame, out.device))
        out.part(f"{SERVED} {number}", served)
        out.part(f"{EXPORTED} {number}", {name: part[name] for name in EXPORTED_COLUMNS if name in part})
        out.part(f"{ORIGINS} {number}", _origins(part, folder_source, has_records))

    with_bos = int(columns["tokens"].starts_with(frame.bos)[kept].sum()) if frame and frame.bos is not None else 0
    return BatchFacts(kept=len(kept), parts=len(starts), columns=list(columns), with_bos=with_bos)


def _causes_of_bad_samples(columns: Columns, faults: Mapping[str, str]) -> dict[int, str]:
    """By a sample's position. One with several faults is given its first."""
    causes = {}
    if "tokens" in columns:
        for sample in np.flatnonzero(columns["tokens"].lengths == 0).tolist():
            causes[sample] = "its text has no tokens"
    if "images" in columns:
        images = columns["images"]
        is_bad = np.isin(images, list(map(int, faults)))
        for sample, slot in np.argwhere(is_bad).tolist():
            name = columns[IMAGE_KEYS[slot]][sample].as_py()
            fault = faults[str(images[sample, slot])]
            causes.setdefault(sample, f"{name[:MAX_NAME_LENGTH]} {fault}")
    return causes


def _write_rejects(out: Output, columns: Columns, causes: Mapping[int, str]) -> None:
    ledger = Ledger()
    for sample in sorted(causes):
        ledger.reject(
            source=columns["source"][sample],
            number=columns["number"][sample],
            row_id=columns["called"][sample].as_py(),
            cause=causes[sample],
        )
    ledger.write_rejects(out)


def _origins(part: Columns, folder_source: int, has_records: bool) -> Columns:
    """Each sample's record, and then its images. In a folder, the number n means the file in the column `name n`."""
    count = len(part["number"])
    sources = []
    numbers = []
    names = {}
    if has_records:
        sources.append(part["source"])
        numbers.append(part["number"])
    for slot, key in enumerate(IMAGE_KEYS):
        if key in part:
            sources.append(np.full(count, folder_source))
            numbers.append(np.full(count, slot))
            names[f"name {slot}"] = part[key]
    is_place = np.ones((count, len(sources)), bool)
    if CONTENT in part:  # a photo in the table has no place but its record
        is_place[:, -1] = [not digest for digest in part[CONTENT].to_pylist()]
    places = several_origins(np.column_stack(sources)[is_place], np.column_stack(numbers)[is_place], is_place.sum(1))
    hashes = {TEXT_HASH: part[TEXT_HASH]} if TEXT_HASH in part else {}
    return {**names, **places, **hashes}


def _framed(tokens: Ragged, frame: Frame, device: str) -> Columns:
    before = 0 if frame.bos is None else 1
    after = 0 if frame.eos is None else 1
    room = frame.length - before - after
    windows = windows_at(tokens.values.astype(np.int32), tokens.offsets[:-1], room)
    moved = either.placed({"ids": windows, "counts": tokens.lengths}, either.device_named(device))
    ids = either.padded(moved["ids"], before, after, frame.bos or 0)
    ends = moved["counts"].clip(max=room) + before
    # A short text's window runs on into the next text, so all that follows its last token is overwritten.
    places = either.count_up(frame.length, beside=ids)
    ids[places >= ends[:, None]] = frame.pad
    if frame.eos is not None:
        ids[places == ends[:, None]] = frame.eos
    return either.fetched({"tokens": ids, "length": ends + after})
