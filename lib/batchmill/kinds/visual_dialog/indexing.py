"""The index step: a split's dialogs as checked pieces. They come from a raw file's parts, or from `preprocessed`.

A piece is a run of dialogs that one shard reads. In either format it has these parts:

    dialogs  the sound dialogs: `number` (from the piece's start), `num_rounds`, `ans_id` and, if the split has
             options, `true_option` (a row of the pool)
    options  their options, as rows of the pool, if the split has any
    rejects  the bad dialogs
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.errors import InputError, counted
from batchmill.kinds.visual_dialog.recipe import Split
from batchmill.kinds.visual_dialog.tables import ROUNDS
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output

NO_IMAGE_ID = -1
NAMES_IN_MESSAGE = 20  # of a file's tables or splits


@dataclass(frozen=True)
class PieceFacts:
    count: int  # dialogs, with the bad ones
    options: int  # in each round, or 0


@dataclass(frozen=True)
class TextFacts:
    texts: list[str]  # those of `TEXTS` that the split has


# From a raw file's parts


@dataclass(frozen=True)
class Cut:
    """The rows that a split takes from one of a raw file's parts of dialogs."""

    part: int
    start: int
    stop: int


def cuts_of(name: str, split: Split, parts: Sequence[Blob]) -> list[Cut]:
    """A cut for each part that the split's `rows` touch."""
    total = sum(part.rows for part in parts)
    start, stop = split.rows or (0, total)
    cuts, first = [], 0
    for number, part in enumerate(parts):
        if start < first + part.rows and first < stop:
            cuts.append(Cut(number, max(start - first, 0), min(stop - first, part.rows)))
        first += part.rows
    if not cuts:
        late_start = f", and `rows` starts at {start:,}" if start else ""
        raise InputError(f"split `{name}` is empty: {split.dialogs} has {counted(total, 'dialog')}{late_start}")
    return cuts


def first_option_count(parts: Sequence[Blob], cuts: Sequence[Cut]) -> int:
    """The first round that has options sets their number for the split. It is 0 if no round has any."""
    for cut in cuts:
        counts = parts[cut.part].view()["option_count"][cut.start : cut.stop]
        given = counts[counts > 0]
        if len(given):
            return int(given[0])
    return 0


@shard("batchmill.kinds.visual_dialog.raw_dialogs.select_dialogs")
def select_dialogs(
    out: Output, *, dialogs: Blob, options: Blob, start: int, stop: int, option_count: int
) -> PieceFacts:
    """This piece also has `image_id`, and the positions of its texts in the file's pools and in its captions."""
    rows = {name: column[start:stop] for name, column in dialogs.view().items()}
    faults = {row: fault for row, fault in enumerate(rows["fault"].to_pylist()) if fault}
    counts = rows["option_count"]
    for row, turn in np.argwhere((counts > 0) & (counts != option_count)).tolist():
        faults.setdefault(row, f"round {turn} has {counted(int(counts[row, turn]), 'option')}, not {option_count}")

    table = None
    if option_count:
        table = _option_table(options.view()["options"].between(start, stop).values, counts, option_count)
    columns = {name: rows[name] for name in ("image_id", "num_rounds", "question", "answer")}
    columns |= {"ans_id": rows["gt_index"], "caption": np.arange(start, stop)}
    return write_piece(out, columns, table, faults)


def _option_table(options: Array, counts: Array, option_count: int) -> Array:
    """[dialogs, rounds, options], from all options in one run. A round with another count gets the pool's row 0."""
    round_fits = counts == option_count
    option_fits = round_fits.ravel().repeat(counts.ravel())
    table = np.zeros((len(counts), ROUNDS, option_count), options.dtype)
    table[round_fits] = options[option_fits].reshape(-1, option_count)
    return table


# Both formats


def write_piece(out: Output, columns: Columns, options: Array | None, faults: Mapping[int, str]) -> PieceFacts:
    """Leave out the rows that have a fault. `columns` has `num_rounds` and `ans_id` at least."""
    count = len(columns["num_rounds"])
    kept = sound_rows(count, faults)
    dialogs = {name: column[kept] for name, column in columns.items()}
    dialogs["number"] = kept
    if options is not None:
        kept_options = options[kept] if faults else options  # they are large, so avoid a needless copy
        out.part("options", {"opt": kept_options})
        true_places = dialogs["ans_id"].clip(0)[..., None]
        dialogs["true_option"] = np.take_along_axis(kept_options, true_places, 2)[..., 0]
    out.part("dialogs", dialogs)

    image_ids = columns.get("image_id", np.full(count, NO_IMAGE_ID))
    ledger = Ledger()
    for row in sorted(faults):
        ledger.reject(number=row, cause=faults[row], row_id=image_label(image_ids[row]))
    ledger.write_rejects(out)
    return PieceFacts(count, options=0 if options is None else options.shape[2])


def sound_rows(count: int, faults: Mapping[int, str]) -> Array:
    return np.delete(np.arange(count), list(faults))


def image_label(image_id: int) -> str:
    """What a bad dialog is called in messages."""
    return f"image {image_id}" if image_id >= 0 else ""
