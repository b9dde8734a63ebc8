"""A split's share of a raw file's dialogs."""

from collections.abc import Sequence

import numpy as np

from batchmill.errors import counted
from batchmill.kinds.visual_dialog.pieces import write_piece
from batchmill.kinds.visual_dialog.tables import ROUNDS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output


def first_option_count(pieces: Sequence[tuple[Blob, slice]]) -> int:
    """K, or 0 if no round has options."""
    for dialogs, rows in pieces:
        if len(counts := (counts := dialogs.view()["option_count"][rows])[counts > 0]):
            return int(counts[0])
    return 0


@shard("batchmill.kinds.visual_dialog.raw_dialogs.select_dialogs")
def select_dialogs(out: Output, *, dialogs: Blob, options: Blob, start: int, stop: int, option_count: int) -> Facts:
    rows = {name: column[start:stop] for name, column in dialogs.view().items()}
    faults = {row: fault for row, fault in enumerate(rows["fault"].to_pylist()) if fault}
    counts = rows["option_count"]
    for row, number in np.argwhere((counts > 0) & (counts != option_count)).tolist():
        faults.setdefault(row, f"round {number} has {counted(int(counts[row, number]), 'option')}, not {option_count}")

    table = None
    if option_count:
        given, fits = options.view()["options"].between(start, stop).values, counts == option_count
        table = np.zeros((stop - start, ROUNDS, option_count), given.dtype)
        table[fits] = given[fits.ravel().repeat(counts.ravel())].reshape(-1, option_count)
    columns = {name: rows[name] for name in ("image_id", "num_rounds", "question", "answer")}
    columns |= {"ans_id": rows["gt_index"], "caption": np.arange(start, stop)}
    return write_piece(out, columns, table, faults)[1]
