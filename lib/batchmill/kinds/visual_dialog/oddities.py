"""What is served as it is, but is worth a note: empty texts, and true options that are not the answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Columns
from batchmill.errors import counted
from batchmill.kinds.visual_dialog.tables import ROUNDS

Finding = Sequence[Any] | None  # how many; and the first one's dialog, and its place there


def empty_texts(rows: Columns) -> Finding:
    """Rounds that are not there do not count, nor does the last answer where it is withheld."""
    rounds, count = np.arange(ROUNDS), rows["num_rounds"].astype(np.int64)[:, None]
    real = rounds < count
    counted_of = {"ques": real, "ans": real & ((rounds < count - 1) | (rows["ans_id"] >= 0))}
    flags, places = [np.zeros((len(count), 0), bool)], []
    if "cap" in rows:
        flags.append(rows["cap_len"][:, None] == 0)
        places.append("the caption")
    for name, noun in (("ques", "question"), ("ans", "answer")):
        if name in rows:
            flags.append((rows[f"{name}_len"] == 0) & counted_of[name])
            places += [f"the {noun} of round {number}" for number in rounds]
    return _first(np.hstack(flags), rows, places)


def wrong_truths(rows: Columns, pool: Columns) -> Finding:
    width = min(rows["ans"].shape[-1], pool["opt"].shape[-1])
    differs = (pool["opt"][rows["true_option"], :width] != rows["ans"][..., :width]).any(-1)
    known = (rows["ans_id"] >= 0) & (np.arange(ROUNDS) < rows["num_rounds"][:, None])
    return _first(differs & known, rows, [f"round {number}" for number in range(ROUNDS)])


def _first(flags: Array, rows: Columns, places: Sequence[str]) -> Finding:
    found = np.argwhere(flags)
    return (len(found), int(rows["number"][found[0, 0]]), places[found[0, 1]]) if len(found) else None


def summed(findings: Sequence[Finding], firsts: Sequence[int]) -> tuple[int, str]:
    """Over a split's pieces."""
    found = [
        (own[0], f"dialog {first + own[1]}, {own[2]}") for own, first in zip(findings, firsts, strict=False) if own
    ]
    return sum(count for count, _ in found), found[0][1] if found else ""


def oddity_notes(pieces: Sequence[Any], firsts: Sequence[int], pool: Any | None) -> list[str]:
    """From the facts of the batch step."""
    notes = []
    count, first = summed([facts["wrong"] for facts in pieces], firsts)
    if count:
        notes.append(f"in {counted(count, 'round')} the true option is not the answer (first: {first})")
    count, first = summed([facts["empty"] for facts in pieces], firsts)
    if pool and pool["empty"]:
        count, first = count + pool["empty"], first or f"answer {pool['first_empty'][0]} of the pool"
    if count:
        notes.append(f"{counted(count, 'text')} without a word, served as START alone (first: {first})")
    return notes
