"""Texts to ids, by a Hugging Face tokenizer's backend, without special tokens and in bounded memory.

The backend is given units: a short text, a segment of a long one, or a run of words from a list. Each distinct unit
is tokenized once, and the texts are put together from the results. Where a shortcut gives the same ids, it stands in
for the backend.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any, TypeGuard

import numpy as np
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Ragged, Strings, run_indices, strings
from batchmill.tokenizing import shortcuts
from batchmill.tokenizing.cutting import cut_before, utf8_of
from batchmill.tokenizing.long_texts import SEGMENT_CHARS, Segment, check_uncut, segments_of
from batchmill.tokenizing.word_piece import stops_at_spaces

Text = str | list[str]  # a list is split into words already
Backend = Any  # a `tokenizers.Tokenizer`
_Unit = str | tuple[str, ...]

CALL_CHARS = 1 << 19  # about what the tokenizer gets at once
SEGMENT_WORDS = 1 << 13  # in one run of words from a list


@dataclass(frozen=True)
class Pieces:
    ids: Ragged  # a row for each text
    details: Array  # what a `Detail` has read, with a row for each id


@dataclass(frozen=True)
class Detail:
    """Something to know of each piece besides its id. It costs extra time."""

    read: Callable[[Sequence[Any]], Array]  # from the backend's encodings
    counts_characters: bool  # so a segment's values must be shifted by where it starts in its text


def _read_word_starts(encodings: Sequence[Any]) -> Array:
    words = Ragged.of_integers([encoding.word_ids for encoding in encodings])
    starts: Array = np.diff(words.values, prepend=-1) != 0
    first_pieces = words.offsets[:-1][words.lengths > 0]
    starts[first_pieces] = True
    return starts


def _read_spans(encodings: Sequence[Any]) -> Array:
    spans = chain.from_iterable(encoding.offsets for encoding in encodings)
    return np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2)


WORD_STARTS = Detail(_read_word_starts, counts_characters=False)  # whether a piece starts a word
SPANS = Detail(_read_spans, counts_characters=True)  # its first character, and the one after its last


def token_ids(backend: Backend, texts: Sequence[Text]) -> Ragged:
    return pieces_of(backend, texts, None).ids


def pieces_of(backend: Backend, texts: Sequence[Text], detail: Detail | None) -> Pieces:
    """Raises `BadRow` for a text that `check_length` refuses."""
    can_go_by_word = detail is not SPANS and stops_at_spaces(backend) and _are_strings(texts)
    if texts and can_go_by_word:
        return _encode_by_word(backend, texts, detail)
    return _encode_texts(backend, texts, detail)


def check_length(backend: Backend, text: Text, detail: Detail | None) -> None:
    """Raise `BadRow` if the text cannot be tokenized in bounded memory."""
    if isinstance(text, str):
        _segments(backend, text, detail)
    else:
        check_uncut(max(map(len, text), default=0))


def _are_strings(texts: Sequence[Text]) -> TypeGuard[Sequence[str]]:
    return set(map(type, texts)) <= {str}


def _encode_by_word(backend: Backend, texts: Sequence[Text], detail: Detail | None) -> Pieces:
    """Tokenize each distinct word once, which is quicker since most words of a shard repeat."""
    utf8 = utf8_of(strings(texts))  # type: ignore[arg-type]
    words = cut_before(utf8, utf8.values == ord(" "))
    return _put_together(_encode_words(backend, pc.ascii_ltrim(words.distinct, " "), detail), words.by_text)


def _encode_words(backend: Backend, words: Strings, detail: Detail | None) -> Pieces:
    plain = shortcuts.plain_words(backend, words)
    if plain is None:
        return _encode_texts(backend, words.to_pylist(), detail)
    others = _encode_texts(backend, words.filter(~plain.is_taken).to_pylist(), detail)
    details = plain.starts if detail else np.empty((len(plain.starts), 0), bool)
    both = Pieces(Ragged.join([others.ids, plain.ids]), np.concatenate([others.details, details]))
    row_in_both = np.where(plain.is_taken, len(others.ids) + plain.is_taken.cumsum(), (~plain.is_taken).cumsum()) - 1
    return _put_together(both, Ragged(row_in_both, np.arange(len(words) + 1)))


def _encode_texts(backend: Backend, texts: Sequence[Text], detail: Detail | None) -> Pieces:
    cut = _cut_into_units(backend, texts, detail)
    numbers: dict[_Unit, int] = {}
    unit_numbers = np.array([numbers.setdefault(unit, len(numbers)) for unit in cut.units], np.int64)
    distinct_pieces = _encode_units(backend, list(numbers), detail)
    pieces = _put_together(distinct_pieces, Ragged(unit_numbers, np.array(cut.offsets)))
    if detail and detail.counts_characters:
        shifts = np.zeros(len(cut.units), np.int64)
        shifts[list(cut.segment_starts)] = list(cut.segment_starts.values())
        piece_counts = distinct_pieces.ids.lengths[unit_numbers]
        return Pieces(pieces.ids, pieces.details + shifts.repeat(piece_counts)[:, None])
    return pieces


@dataclass(frozen=True)
class _CutTexts:
    units: list[_Unit]  # of all texts, in order
    offsets: list[int]  # where each text's units start, and where the last text's end
    segment_starts: dict[int, int]  # by a segment's index in `units`: the character at which it starts in its text


def _cut_into_units(backend: Backend, texts: Sequence[Text], detail: Detail | None) -> _CutTexts:
    if _are_strings(texts) and max(map(len, texts), default=0) <= SEGMENT_CHARS:
        return _CutTexts(list(texts), list(range(len(texts) + 1)), {})
    needs_spaces = any(isinstance(text, list) for text in texts) and _glues_words(backend)
    units: list[_Unit] = []
    offsets = [0]
    segment_starts: dict[int, int] = {}
    for text in texts:
        if isinstance(text, list):
            check_length(backend, text, detail)
            units += _word_runs(_with_leading_spaces(text) if needs_spaces else text)
        elif len(text) <= SEGMENT_CHARS:
            units.append(text)
        else:
            for segment in _segments(backend, text, detail):
                segment_starts[len(units)] = segment.start
                units.append(segment.text)
        offsets.append(len(units))
    return _CutTexts(units, offsets, segment_starts)


def _word_runs(words: list[str]) -> list[tuple[str, ...]]:
    return [tuple(words[start : start + SEGMENT_WORDS]) for start in range(0, len(words), SEGMENT_WORDS)]


def _with_leading_spaces(words: list[str]) -> list[str]:
    return [word if word.startswith(" ") else " " + word for word in words]


def _segments(backend: Backend, text: str, detail: Detail | None) -> list[Segment]:
    return segments_of(text, partial(_gives_same, backend, detail))


def _gives_same(backend: Backend, detail: Detail | None, text: str, segments: list[Segment]) -> bool:
    whole = _encode_units(backend, [text], detail)
    parts = _encode_units(backend, [segment.text for segment in segments], detail)
    details = parts.details
    if detail and detail.counts_characters:
        starts = [segment.start for segment in segments]
        details = details + np.repeat(starts, parts.ids.lengths)[:, None]
    return np.array_equal(whole.ids.values, parts.ids.values) and np.array_equal(whole.details, details)


def _encode_units(backend: Backend, units: Sequence[_Unit], detail: Detail | None) -> Pieces:
    encode = backend.encode_batch if detail else backend.encode_batch_fast
    read_details = detail.read if detail else _read_nothing
    # Both lists start with an empty array, so that there is something to join even without units.
    ids = [Ragged.of_integers([])]
    details = [read_details([])]
    for call in _calls(units):
        if not detail and (quick_ids := shortcuts.byte_pair_ids(backend, call)):
            ids.append(quick_ids)
            details.append(np.empty((len(quick_ids.values), 0), bool))
            continue
        encodings = encode(call, is_pretokenized=isinstance(call[0], tuple), add_special_tokens=False)
        ids.append(Ragged.of_integers([encoding.ids for encoding in encodings]))
        details.append(read_details(encodings))
    return Pieces(Ragged.join(ids), np.concatenate(details))


def _read_nothing(encodings: Sequence[Any]) -> Array:
    return np.empty((sum(map(len, encodings)), 0), bool)


def _calls(units: Sequence[_Unit]) -> Iterator[list[_Unit]]:
    """The units of each call of the backend. A call is bounded in size, and holds only text or only runs of words."""
    for _, alike in groupby(units, type):
        call: list[_Unit] = []
        size = 0
        for unit in alike:
            if size > CALL_CHARS:
                yield call
                call = []
                size = 0
            call.append(unit)
            size += len(unit) if isinstance(unit, str) else sum(map(len, unit))
        yield call


def _put_together(unit_pieces: Pieces, units_by_text: Ragged) -> Pieces:
    """Join the pieces of each text's units. `units_by_text` lists those as rows of `unit_pieces`."""
    if np.array_equal(units_by_text.values, np.arange(len(unit_pieces.ids))):  # they are in their order already
        ids = unit_pieces.ids
        return Pieces(Ragged(ids.values, ids.offsets[units_by_text.offsets]), unit_pieces.details)
    lengths = unit_pieces.ids.lengths[units_by_text.values]
    places = run_indices(unit_pieces.ids.offsets[units_by_text.values], lengths)
    offsets = np.append(0, lengths.cumsum())[units_by_text.offsets]
    return Pieces(Ragged(unit_pieces.ids.values[places], offsets), unit_pieces.details[places])


def _glues_words(backend: Backend) -> bool:
    """Whether a space is part of the next word's token, and the tokenizer does not put it there by itself."""

    def spelled(text: str) -> str:
        if backend.normalizer:
            text = backend.normalizer.normalize_str(text)
        if backend.pre_tokenizer:
            return "".join(piece for piece, _ in backend.pre_tokenizer.pre_tokenize_str(text))
        return text

    return spelled("a") + spelled("b") != spelled("a b")
