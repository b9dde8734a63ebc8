"""A split's links: each sample's rows in the shared tables, and what drawing a donor needs."""

from collections.abc import Iterator, Sequence

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.kinds.region_text.selection import ANSWER, LABEL, PICTURE, CorpusShard, Found, Lookup
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output

PART_SAMPLES = 1 << 19


@shard("batchmill.kinds.region_text.links.link_shard")
def link_shard(
    out: Output, *, pieces: Sequence[CorpusShard], files: Sequence[Found], label_tokens: Sequence[Blob]
) -> Facts:
    lookup, items, lines = Lookup(files), [], []
    for number, piece in enumerate(pieces):
        keep, kept_items, rejects = lookup.sift(piece)
        out.part(f"keep {number}", {"keep": keep})
        out.part(f"rejects {number}", rejects)
        items.append(kept_items)
        lines.append(piece.ids.view()["line"][keep])

    # With the samples listed picture by picture, those of any other picture are all but one run of the list.
    pictures = np.concatenate([own[:, PICTURE] for own in items])
    by_picture, counts = pictures.argsort(kind="stable").astype(np.int32), np.bincount(pictures).astype(np.int32)
    run_starts = counts.cumsum(dtype=np.int32) - counts
    questions = np.flatnonzero(np.concatenate([own[:, ANSWER] >= 0 for own in items]))
    out.part("questions", {"sample": questions})
    has_tokens = np.concatenate([np.zeros(0, bool), *(blob.view()["tokens"].lengths > 0 for blob in label_tokens)])

    parts, start, without_b = list(_parts([len(own) for own in items])), 0, 0
    for number, (first, stop) in enumerate(parts):
        own = np.concatenate(items[first:stop])
        rows, samples = lookup.row_of[own], np.arange(start, start := start + len(own))
        links = {
            "features": rows[:, PICTURE] - lookup.text_rows,
            "label": rows[:, LABEL],
            "b": np.where(own[:, ANSWER] >= 0, rows[:, ANSWER], rows[:, LABEL]),
            "question": np.where(own[:, ANSWER] >= 0, questions.searchsorted(samples), -1),
            "run_start": run_starts[own[:, PICTURE]],
            "run_length": counts[own[:, PICTURE]],
            "by_picture": by_picture[samples],
        }
        without_b += int((~has_tokens[links["b"]]).sum())
        out.part(f"links {number}", links)
        out.part(f"origins {number}", _origins(lookup, own, lines[first:stop]))
    counted = {"kept": start, "pictures": int((counts > 0).sum()), "questions": len(questions), "without_b": without_b}
    return counted | {"parts": parts}


def _parts(counts: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Runs of corpus shards."""
    first, filled = 0, 0
    for stop, count in enumerate(counts, 1):
        if (filled := filled + count) >= PART_SAMPLES or (filled and stop == len(counts)):
            yield first, stop
            first, filled = stop, 0


def _origins(lookup: Lookup, items: Array, lines: Sequence[Array]) -> Columns:
    """The sources are these corpus shards, then all files."""
    items = items[:, [PICTURE, LABEL, ANSWER]]
    shards = np.arange(len(lines)).repeat(list(map(len, lines)))
    sources = np.column_stack([shards, lookup.file_of(items) + len(lines)])
    numbers = np.column_stack([np.concatenate(lines), lookup.line_of[lookup.row_of[items]]])
    present = np.column_stack([shards, items]) >= 0
    return {
        name: Ragged.from_lengths(values[present], present.sum(1))
        for name, values in (("source", sources), ("number", numbers))
    }
