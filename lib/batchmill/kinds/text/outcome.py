"""What either sort of tokenizer makes of some samples, and the columns that both write alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.columns.arrays import Array, Ragged, strings
from batchmill.kinds.text.answers import NO_ANSWER
from batchmill.kinds.text.samples import Roles, Sample
from batchmill.kinds.text.tables import LABELS, NO_TOKEN
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.tokenizing.words.tokens import Tokens

Faults = dict[int, str]  # by the index of a row or a sample


@dataclass(frozen=True)
class TokenizeFacts:
    """Counts that the build's notes may mention. They count samples, unless marked."""

    empty: int = 0  # documents without a token, which are passed over
    blank: int = 0  # every input is empty
    unlabelled: int = 0  # some label is missing
    empty_sets: int = 0  # multi_label: the row has no label
    one_word: int = 0  # a tagged sentence has a single word
    other_answer: int = 0  # the answer's text is not what its offsets cover
    unanswered: int = 0  # the question has no answer
    unspaced: int = 0  # a script without spaces stays one long token
    lost_words: int = 0  # tagged words that gave no piece
    opened_twice: int = 0  # the text starts with the token that the frame adds too
    closed_twice: int = 0  # the same at its end
    unended: int = 0  # a causal document has no end token
    like_thousands: int = 0  # regression targets written like 1.234
    decimal: int = 0  # other regression targets with a point
    whole: int = 0  # regression targets without one


@dataclass(frozen=True)
class Outcome:
    """What a tokenizer made of some samples. Those with a fault are still in `tokenized`."""

    tokenized: Tokenized
    faults: Faults
    counts: TokenizeFacts


def with_targets(samples: Sequence[Sample], roles: Roles) -> Tokenized:
    """The columns of numbers or labels. Those of an mrc answer need the passage's tokens, and come later."""
    tokenized = Tokenized()
    targets = range(len(roles.targets))
    if roles.task == "regression":
        for target in targets:
            tokenized.columns[f"number {target}"] = np.array([sample.targets[target] for sample in samples], np.float32)
    elif roles.label_set and targets:
        tokenized.add(LABELS, [0], Tokens.of([sample.targets[0] for sample in samples]))
    elif roles.task != "mrc" and targets:
        cells = [sample.targets[target] for target in targets for sample in samples]
        tokenized.add(LABELS, targets, Tokens.of(cells))
    return tokenized


def add_passages(tokenized: Tokenized, samples: Sequence[Sample], roles: Roles, begins: Ragged, ends: Ragged) -> Faults:
    """Add the columns of mrc, given the characters at which each token of a passage begins and ends."""
    passages = strings([str(sample.texts[roles.passage or 0]) for sample in samples])
    tokenized.columns.update(passage=passages, begins=begins, ends=ends)
    if not roles.targets:
        return {}
    answers = [sample.targets[0] for sample in samples]
    # Spans are in order, so a token's position is the number of those before it.
    first = count_in_rows(ends.values <= np.repeat([answer.start for answer in answers], ends.lengths), ends)
    last = count_in_rows(begins.values < np.repeat([answer.end for answer in answers], ends.lengths), ends) - 1
    has_answer = np.array([answer != NO_ANSWER for answer in answers], bool)
    tokenized.columns.update(first=np.where(has_answer, first, NO_TOKEN), last=np.where(has_answer, last, NO_TOKEN))
    if roles.answer and roles.answer.text:
        tokenized.columns["answer"] = strings([answer.text for answer in answers])
    covers_nothing = (first > last) | np.array([answer.start >= answer.end for answer in answers], bool)
    return dict.fromkeys(np.flatnonzero(has_answer & covers_nothing).tolist(), "the answer's offsets cover no token")


def count_in_rows(flags: Array, rows: Ragged) -> Array:
    """How many flags are set in each row. There is a flag for each of the rows' values."""
    return np.diff(np.concatenate([[0], flags.cumsum()])[rows.offsets])
