"""What is odd about some dialogs. The batch step finds it, and serves them as they are with a note."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.errors import counted
from batchmill.kinds.visual_dialog.tables import ROUNDS


class Finding(NamedTuple):
    """How often a piece has some oddity, and where it has the first."""

    total: int
    dialog: int  # from the piece's start
    place: str


@dataclass(frozen=True)
class Oddities:
    empty: Finding | None  # texts without a word
    wrong: Finding | None  # rounds whose true option is not their answer


@dataclass(frozen=True)
class PoolFacts:
    empty: int
    first_empty: list[int]  # one row, or none


def oddity_notes(pieces: Sequence[Oddities], piece_starts: Sequence[int], pools: Sequence[PoolFacts]) -> list[str]:
    """For one split, which has one pool or none."""
    notes = []
    total, first = _summed([piece.wrong for piece in pieces], piece_starts)
    if total:
        notes.append(f"in {counted(total, 'round')} the true option is not the answer (first: {first})")
    total, first = _summed([piece.empty for piece in pieces], piece_starts)
    for pool in pools:
        if pool.empty:
            total += pool.empty
            first = first or f"answer {pool.first_empty[0]} of the pool"
    if total:
        notes.append(f"{counted(total, 'text')} without a word, served as START alone (first: {first})")
    return notes


def _summed(findings: Sequence[Finding | None], piece_starts: Sequence[int]) -> tuple[int, str]:
    total, first = 0, ""
    for finding, start in zip(findings, piece_starts, strict=True):
        if finding:
            total += finding.total
            first = first or f"dialog {start + finding.dialog}, {finding.place}"
    return total, first


def empty_texts(rows: Columns) -> Finding | None:
    """Padding rounds do not count. Nor does a last answer without a true option, which a test set withholds."""
    turns = np.arange(ROUNDS)
    round_counts = rows["num_rounds"].astype(np.int64)[:, None]
    is_real = turns < round_counts
    is_withheld = (turns == round_counts - 1) & (rows["ans_id"] < 0)
    flags = [np.zeros((len(round_counts), 0), bool)]  # so that there is something to stack in a split without texts
    places = []
    if "cap" in rows:
        flags.append(rows["cap_len"][:, None] == 0)
        places.append("the caption")
    if "ques" in rows:
        flags.append((rows["ques_len"] == 0) & is_real)
        places += [f"the question of round {turn}" for turn in turns]
    if "ans" in rows:
        flags.append((rows["ans_len"] == 0) & is_real & ~is_withheld)
        places += [f"the answer of round {turn}" for turn in turns]
    return _finding(np.hstack(flags), rows["number"], places)


def wrong_true_options(rows: Columns, pool: Columns) -> Finding | None:
    width = min(rows["ans"].shape[-1], pool["opt"].shape[-1])
    differs = (pool["opt"][rows["true_option"], :width] != rows["ans"][..., :width]).any(-1)
    has_true_option = (rows["ans_id"] >= 0) & (np.arange(ROUNDS) < rows["num_rounds"][:, None])
    return _finding(differs & has_true_option, rows["number"], [f"round {turn}" for turn in range(ROUNDS)])


def _finding(flags: Array, dialog_numbers: Array, places: Sequence[str]) -> Finding | None:
    """`flags` has a row for each dialog, and a column for each of `places`."""
    flagged = np.argwhere(flags)
    if not len(flagged):
        return None
    row, column = flagged[0]
    return Finding(len(flagged), int(dialog_numbers[row]), places[column])
