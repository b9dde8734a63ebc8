"""Samples to `Tokenized` with a Hugging Face tokenizer, for the tokenize step and for `cache.encode`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import BadRow
from batchmill.kinds.text.frames import HubFrame
from batchmill.kinds.text.outcome import Faults, Outcome, TokenizeFacts, add_passages, count_in_rows, with_targets
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import Roles, Sample
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.kinds.text.windows import Windowing, window_faults
from batchmill.tokenizing.hub_encoding import (
    SPANS,
    WORD_STARTS,
    Detail,
    Pieces,
    Text,
    check_length,
    pieces_of,
    token_ids,
)
from batchmill.tokenizing.long_texts import MAX_UNCUT_CHARS
from batchmill.tokenizing.traits import Traits


@dataclass(frozen=True)
class HubUse:
    """All that this step needs of the traits and the frame. Its keys cover no more, so other edits reuse it."""

    split_special_tokens: bool
    needs_words: bool  # to know which pieces start a word
    longest_question: int | None  # mrc cuts only the passage
    needs_question: bool  # no special token opens a row, so a missing answer points at the question
    stand_in: str  # for a tagged word that gives no piece
    opening_id: int | None  # the special tokens that framing puts around a text
    closing_id: int | None
    end_id: int | None  # that a causal document should have, unless the frame adds it
    adds_end: bool
    windowing: Windowing | None

    @classmethod
    def of(cls, recipe: TextRecipe, traits: Traits) -> HubUse:
        frame = HubFrame.of(recipe, traits)
        needs_end = frame.objective == "causal" and frame.closing_id != traits.eos_id
        return cls(
            split_special_tokens=traits.split_special_tokens,
            needs_words=recipe.task == "tagging" or frame.objective == "masked",
            longest_question=frame.room - 1 if recipe.task == "mrc" else None,
            needs_question=recipe.may_lack_answer and frame.opening_id is None,
            stand_in=traits.unknown_token or "?",
            opening_id=frame.opening_id,
            closing_id=frame.closing_id,
            end_id=traits.eos_id if needs_end else None,
            adds_end=recipe.eos,
            windowing=Windowing.of(recipe, traits),
        )


def by_hub(samples: Sequence[Sample], roles: Roles, backend: Any, use: HubUse) -> Outcome:
    tokenized = with_targets(samples, roles)
    faults = Faults()
    lost_words = 0
    for index, column in enumerate(roles.inputs):
        detail = _detail_of_input(index, roles, use)
        texts = [sample.texts[index] for sample in samples]
        overlong = _overlong_texts(backend, texts, detail, column)
        for sample in overlong:
            texts[sample] = texts[sample][:0]  # an empty text keeps its place
        pieces = pieces_of(backend, texts, detail)
        if detail is WORD_STARTS and roles.task == "tagging":
            lost_words = _replace_lost_words(backend, texts, pieces, use.stand_in)
            if lost_words:
                pieces = pieces_of(backend, texts, detail)
        tokenized.columns[f"piece {index}"] = pieces.ids
        if detail is SPANS:
            begins, ends = (Ragged(side, pieces.ids.offsets) for side in pieces.details.T)
            faults |= add_passages(tokenized, samples, roles, begins, ends)
        elif detail is WORD_STARTS:
            tokenized.columns["word_number"] = _word_numbers(Ragged(pieces.details, pieces.ids.offsets))
        if index != roles.passage and use.longest_question is not None:
            faults |= _overlong_questions(pieces.ids, use.longest_question, column)
        if index != roles.passage and use.needs_question:
            empty = np.flatnonzero(pieces.ids.lengths == 0).tolist()
            faults |= dict.fromkeys(empty, f"`{column}` has no token, so a missing answer could point at none")
        faults |= overlong
    if use.windowing:
        faults = window_faults(tokenized, use.windowing) | faults

    first_input = tokenized.columns["piece 0"]
    last_input = tokenized.columns[f"piece {len(roles.inputs) - 1}"]
    counts = TokenizeFacts(
        lost_words=lost_words,
        opened_twice=0 if use.opening_id is None else int(first_input.starts_with(use.opening_id).sum()),
        closed_twice=0 if use.closing_id is None else int(_ends_with(last_input, use.closing_id).sum()),
        unended=_end_documents(tokenized, use),
    )
    return Outcome(tokenized, faults, counts)


def _detail_of_input(index: int, roles: Roles, use: HubUse) -> Detail | None:
    if index == roles.passage:
        return SPANS
    return WORD_STARTS if use.needs_words and index == 0 else None


def _overlong_texts(backend: Any, texts: Sequence[Text], detail: Detail | None, column: str) -> Faults:
    faults = Faults()
    for sample, text in enumerate(texts):
        try:
            if isinstance(text, list) or len(text) > MAX_UNCUT_CHARS:
                check_length(backend, text, detail)
        except BadRow as error:
            faults[sample] = f"`{column}` {error}"
    return faults


def _overlong_questions(ids: Ragged, longest: int, column: str) -> Faults:
    lengths = ids.lengths
    overlong = np.flatnonzero(lengths > longest).tolist()
    return {sample: f"`{column}` has {lengths[sample]} tokens, which leave the passage no room" for sample in overlong}


def _replace_lost_words(backend: Any, texts: list[Text], pieces: Pieces, stand_in: str) -> int:
    """Put the stand-in for each word that gave no piece, such as a zero-width space, and count them.

    Such a word could carry no tag, and later tags would slip by one.
    """
    words_with_pieces = count_in_rows(pieces.details, pieces.ids)
    lost = 0
    for sample in np.flatnonzero(words_with_pieces < np.fromiter(map(len, texts), np.int64)).tolist():
        words = texts[sample]
        sizes = token_ids(backend, [[word] for word in words]).lengths.tolist()
        texts[sample] = [word if size else stand_in for word, size in zip(words, sizes, strict=True)]
        lost += sizes.count(0)
    return lost


def _word_numbers(starts: Ragged) -> Ragged:
    """For each piece, the number of the word that it starts, or -1 if it continues one."""
    so_far = np.append(0, starts.values.cumsum())
    numbers = so_far[:-1] - so_far[starts.offsets[:-1]].repeat(starts.lengths)
    return Ragged(np.where(starts.values, numbers, -1), starts.offsets)


def _end_documents(tokenized: Tokenized, use: HubUse) -> int:
    """Add the end token to the causal documents that lack it, if the recipe says so. Gives how many still lack it."""
    if use.end_id is None:
        return 0
    documents = tokenized.columns["piece 0"]
    lengths = documents.lengths
    unended = np.flatnonzero((lengths > 0) & ~_ends_with(documents, use.end_id))
    if not use.adds_end:
        return len(unended)
    lengths[unended] += 1
    ids = np.insert(documents.values, documents.offsets[unended + 1], use.end_id)
    tokenized.columns["piece 0"] = Ragged.from_lengths(ids, lengths)
    return 0


def _ends_with(rows: Ragged, token_id: int) -> Array:
    flags = rows.lengths > 0
    flags[flags] = rows.values[rows.offsets[1:][flags] - 1] == token_id
    return flags
