"""What both ways in make of a run of a split's dialogs, and where later stages find it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from batchmill.cache.manifest import Source
from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Array, Columns
from batchmill.kinds.visual_dialog.recipe import Split
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import Facts, LocatedBlob, Results, Shard
from batchmill.pipeline.store import Output, Receipt


@dataclass(frozen=True)
class DialogStages:
    """The stages that hold one split's dialogs."""

    index: str  # a shard for each piece: see `write_piece`
    tokens: str  # the same shards: the part `tokens` has ids and lengths, unframed, and the fact `texts` their names
    pool: str  # one shard, whose part `pool` has `opt` and `opt_len`; it counts only if the pieces have options
    find_images: Callable[[Results], Shard]  # it still lacks `dialogs` and `features`
    header: Sequence[str] = ()  # the stages that `find_images` looks at


def write_piece(out: Output, columns: Columns, options: Array | None, faults: Mapping[int, str]) -> tuple[Array, Facts]:
    """Leave out the bad dialogs, and give the rows kept. The columns have `num_rounds` and `ans_id`."""
    count = len(columns["num_rounds"])
    kept = np.delete(np.arange(count), list(faults))
    dialogs = {name: column[kept] for name, column in columns.items()} | {"number": kept}
    if options is not None:
        out.part("options", {"opt": (options := options[kept] if faults else options)})
        dialogs["true_option"] = np.take_along_axis(options, dialogs["ans_id"].clip(0)[..., None], 2)[..., 0]
    out.part("dialogs", dialogs)
    ids = columns.get("image_id", np.full(count, -1))
    out.part("rejects", reject_columns([(0, row, image_label(ids[row]), faults[row]) for row in sorted(faults)]))
    return kept, {"count": count, "options": 0 if options is None else options.shape[2]}


def image_label(image_id: int) -> str:
    return f"image {image_id}" if image_id >= 0 else ""


def firsts(split: Split, pieces: Sequence[Receipt]) -> list[int]:
    """The position in the file at which each piece starts, and at which the last one ends."""
    return list(accumulate((piece.facts["count"] for piece in pieces), initial=split.rows[0] if split.rows else 0))


def dialog_source(split: Split, first: int = 0) -> Source:
    return Source(file=str(split.dialogs), unit="dialog", offset=first)


def piece_rejects(split: Split, pieces: Sequence[Receipt]) -> list[LocatedBlob]:
    pairs = zip(pieces, firsts(split, pieces), strict=False)
    return [LocatedBlob(piece.blobs["rejects"], [dialog_source(split, first)]) for piece, first in pairs]


def check_pieces(name: str, split: Split, pieces: Sequence[Receipt], max_bad_rows: float) -> None:
    kept = sum(piece.blobs["dialogs"].rows for piece in pieces)
    check_bad_rows(name, kept, piece_rejects(split, pieces), max_bad_rows)
