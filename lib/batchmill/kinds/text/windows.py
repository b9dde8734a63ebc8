"""`stride`: a long passage or tagged sentence becomes overlapping windows, where a Hugging Face tokenizer puts them.

The tokenize step only checks and counts the windows, and the batch step cuts them out before it frames them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Ragged, run_indices
from batchmill.columns.rows import take_rows
from batchmill.kinds.text.frames import HubFrame
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.tables import LABELS, NO_TOKEN, vocabulary_of
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.tokenizing.traits import Traits

MAX_ROW_TOKENS = 1 << 23  # in all the windows of one row


@dataclass(frozen=True)
class Windowing:
    stride: int  # the tokens that a window shares with the next
    room: int  # for the texts of a window, the question included
    input: int  # the one that is cut into windows
    from_end: bool  # the tokenizer cuts on the left, so its first window is the text's end

    @classmethod
    def of(cls, recipe: TextRecipe, traits: Traits | None) -> Windowing | None:
        if recipe.stride is None or not traits:
            return None
        frame = HubFrame.of(recipe, traits)
        return cls(recipe.stride, frame.room, recipe.passage_input or 0, frame.cut_left)


class Layout(NamedTuple):
    """Each field has a number for each sample."""

    lengths: Array  # of the text that is cut into windows
    widths: Array  # the most tokens of it that a window holds
    steps: Array  # from one window's start to the next one's
    counts: Array  # of windows


def layout_of(tokenized: Tokenized, windowing: Windowing) -> Layout:
    lengths = tokenized.columns[f"piece {windowing.input}"].lengths.astype(np.int64)
    widths = np.full_like(lengths, windowing.room)
    if (question := tokenized.columns.get(f"piece {1 - windowing.input}")) is not None:
        widths -= question.lengths.astype(np.int64)
    steps = (widths - windowing.stride).clip(min=1)  # a sample that needs a step and has none is a fault
    beyond_first = (lengths - widths).clip(min=0)
    return Layout(lengths, widths, steps, counts=1 + (beyond_first + steps - 1) // steps)


def window_faults(tokenized: Tokenized, windowing: Windowing) -> dict[int, str]:
    """By sample."""
    layout = layout_of(tokenized, windowing)
    faults = {}
    for sample in np.flatnonzero(layout.counts > 1).tolist():
        if layout.widths[sample] <= windowing.stride:
            faults[sample] = (
                f"the question leaves the passage {layout.widths[sample]} tokens a window, which is no more than "
                f"`stride` ({windowing.stride}); lower `stride`, or raise `max_length`"
            )
        elif layout.counts[sample] * windowing.room > MAX_ROW_TOKENS:
            faults[sample] = (
                f"makes {layout.counts[sample]:,} windows, past the limit of {MAX_ROW_TOKENS:,} tokens for a row's "
                "windows; lower `stride`, or split the text"
            )
    return faults


class Windows(NamedTuple):
    tokenized: Tokenized  # with a sample for each window
    samples: Array  # the sample that each window is from
    lost_answers: int  # samples whose answer is whole in none of their windows


def cut_windows(tokenized: Tokenized, windowing: Windowing) -> Windows:
    layout = layout_of(tokenized, windowing)
    samples = np.arange(len(layout.counts)).repeat(layout.counts)
    numbers = run_indices(np.zeros_like(layout.counts), layout.counts)
    starts = numbers * layout.steps[samples]
    sizes = np.minimum(layout.widths[samples], layout.lengths[samples] - starts)
    if windowing.from_end:
        starts = layout.lengths[samples] - starts - sizes

    given = tokenized.columns
    by_token = given.keys() & {f"piece {windowing.input}", "begins", "ends", "word_number"}
    columns: dict[str, Any] = {name: _stretches(given[name], samples, starts, sizes) for name in by_token}
    lost_answers = 0
    if "word_number" in given:
        columns |= _tagged_words(tokenized, samples, starts, columns["word_number"])
    if "passage" in given:
        # Only a row's first window keeps the passage, or a long one would take room by the square of its length.
        columns["passage"] = pc.fill_null(given["passage"].take(pc.if_else(numbers == 0, samples, None)), "")
        columns["window"] = numbers
    if "first" in given:
        first, last = (given[name][samples] - starts for name in ("first", "last"))
        is_whole = (first >= 0) & (last < sizes)
        columns |= {"first": np.where(is_whole, first, NO_TOKEN), "last": np.where(is_whole, last, NO_TOKEN)}
        lost_answers = int((given["first"] != NO_TOKEN).sum()) - len(np.unique(samples[is_whole]))
    repeated = take_rows({name: column for name, column in given.items() if name not in columns}, samples)
    return Windows(Tokenized(given | repeated | columns, tokenized.spellings), samples, lost_answers)


def _stretches(column: Ragged, samples: Array, starts: Array, sizes: Array) -> Ragged:
    """For each window, a stretch of its sample's values."""
    return Ragged.from_lengths(column.values[run_indices(column.offsets[samples] + starts, sizes)], sizes)


def _tagged_words(tokenized: Tokenized, samples: Array, starts: Array, numbers: Ragged) -> dict[str, Any]:
    """A window has the tags of the words that start in it, and numbers those words from 0."""
    of_samples = tokenized.columns["word_number"]
    words_before = np.append(0, (of_samples.values >= 0).cumsum())  # each piece, over all samples
    first_piece = of_samples.offsets[samples]
    first_words = words_before[first_piece + starts] - words_before[first_piece]
    counts = words_before[first_piece + starts + numbers.lengths] - words_before[first_piece + starts]
    from_zero = np.where(numbers.values >= 0, numbers.values - first_words.repeat(numbers.lengths), -1)
    columns = {"word_number": Ragged(from_zero, numbers.offsets), "first_word": first_words}
    for name, tags in tokenized.columns.items():
        if vocabulary_of(name) == LABELS:
            columns[name] = _stretches(tags, samples, first_words, counts)
    return columns
