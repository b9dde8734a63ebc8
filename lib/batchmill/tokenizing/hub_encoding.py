"""Texts to ids, by a Hugging Face tokenizer's backend, without special tokens and in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Ragged, run_indices, strings
from batchmill.tokenizing.long_texts import SEGMENT_CHARS, Segment, check_uncut, segments_of

Text = str | list[str]  # a list is split into words already
CALL_CHARS = 1 << 19  # about what the tokenizer gets at once
SEGMENT_WORDS = 1 << 13  # of a list
_BERT = ["BertNormalizer", "BertPreTokenizer", "WordPiece"]

_Unit = str | tuple[str, ...]  # a text, or a segment of a long one


@dataclass(frozen=True)
class Pieces:
    """Each text's ids, and what else was asked for, with a row for each id."""

    ids: Ragged
    details: Array


@dataclass(frozen=True)
class Detail:
    """Something to know of each piece besides its id. It costs extra time."""

    read: Callable[[Sequence[Any]], Array]  # from encodings
    counts_characters: bool


def _read_word_starts(encodings: Sequence[Any]) -> Array:
    words = Ragged.of_integers([encoding.word_ids for encoding in encodings])
    starts: Array = np.diff(words.values, prepend=-1) != 0
    starts[words.offsets[:-1][words.lengths > 0]] = True
    return starts


def _read_spans(encodings: Sequence[Any]) -> Array:
    spans = chain.from_iterable(encoding.offsets for encoding in encodings)
    return np.fromiter(chain.from_iterable(spans), np.int64).reshape(-1, 2)


WORD_STARTS = Detail(_read_word_starts, counts_characters=False)  # whether a piece starts a word
SPANS = Detail(_read_spans, counts_characters=True)  # its first character, and the one after its last


def token_ids(backend: Any, texts: Sequence[Text]) -> Ragged:
    return pieces_of(backend, texts, None).ids


def pieces_of(backend: Any, texts: Sequence[Text], detail: Detail | None) -> Pieces:
    """Raises `BadRow` for a text that `check_length` refuses."""
    by_word = detail is not SPANS and _stops_at_spaces(backend) and all(isinstance(text, str) for text in texts)
    if not texts or not by_word:
        return _of_texts(backend, texts, detail)
    # Most words of a shard repeat.
    split = pc.split_pattern(strings(texts), " ")  # type: ignore[arg-type]
    words = split.flatten().dictionary_encode()
    of_words = _of_texts(backend, words.dictionary.to_pylist(), detail)
    return _put_together(of_words, Ragged(words.indices.to_numpy(), split.offsets.to_numpy()))


def check_length(backend: Any, text: Text, detail: Detail | None) -> None:
    """Raise `BadRow` if the text cannot be tokenized in bounded memory."""
    if isinstance(text, str):
        segments_of(text, partial(_gives_same, backend, detail))
    else:
        check_uncut(max(map(len, text), default=0))


def _of_texts(backend: Any, texts: Sequence[Text], detail: Detail | None) -> Pieces:
    """Each distinct text, or segment of a long one, is tokenized once."""
    adds_spaces = any(isinstance(text, list) for text in texts) and _glues_words(backend)
    units: list[_Unit] = []
    unit_starts: dict[int, int] = {}  # where the segments of long texts start, by their place in `units`
    offsets = [0]
    for text in texts:
        if isinstance(text, list):
            check_length(backend, text, detail)
            units += _word_runs(_spaced(text) if adds_spaces else text)
        elif len(text) <= SEGMENT_CHARS:
            units.append(text)
        else:
            for segment in segments_of(text, partial(_gives_same, backend, detail)):
                unit_starts[len(units)] = segment.start
                units.append(segment.text)
        offsets.append(len(units))

    numbers = {unit: number for number, unit in enumerate(dict.fromkeys(units))}
    distinct = _of_units(backend, list(numbers), detail)
    used = np.fromiter(map(numbers.__getitem__, units), np.int64)
    pieces = _put_together(distinct, Ragged(used, np.array(offsets)))
    if detail and detail.counts_characters:
        shifts = np.zeros(len(units), np.int64)
        shifts[list(unit_starts)] = list(unit_starts.values())
        return Pieces(pieces.ids, pieces.details + shifts.repeat(distinct.ids.lengths[used])[:, None])
    return pieces


def _of_units(backend: Any, units: Sequence[_Unit], detail: Detail | None) -> Pieces:
    encode = backend.encode_batch if detail else backend.encode_batch_fast
    read = detail.read if detail else _read_nothing
    ids, details = [Ragged.of_integers([])], [read([])]
    for call in _calls(units):
        encodings = encode(call, isinstance(call[0], tuple), add_special_tokens=False)
        ids.append(Ragged.of_integers([encoding.ids for encoding in encodings]))
        details.append(read(encodings))
    return Pieces(Ragged.join(ids), np.concatenate(details))


def _read_nothing(encodings: Sequence[Any]) -> Array:
    return np.empty((sum(map(len, encodings)), 0), bool)


def _calls(units: Sequence[_Unit]) -> Iterator[list[_Unit]]:
    """Runs of bounded size that are all text or all words."""
    for _, alike in groupby(units, type):
        call: list[_Unit] = []
        size = 0
        for unit in alike:
            if size > CALL_CHARS:
                yield call
                call, size = [], 0
            call.append(unit)
            size += len(unit) if isinstance(unit, str) else sum(map(len, unit))
        yield call


def _gives_same(backend: Any, detail: Detail | None, text: str, segments: list[Segment]) -> bool:
    whole = _of_units(backend, [text], detail)
    parts = _of_units(backend, [segment.text for segment in segments], detail)
    details = parts.details
    if detail and detail.counts_characters:
        details = details + np.repeat([segment.start for segment in segments], parts.ids.lengths)[:, None]
    return np.array_equal(whole.ids.values, parts.ids.values) and np.array_equal(whole.details, details)


def _word_runs(words: list[str]) -> list[tuple[str, ...]]:
    return [tuple(words[start : start + SEGMENT_WORDS]) for start in range(0, len(words), SEGMENT_WORDS)]


def _spaced(words: list[str]) -> list[str]:
    return [word if word.startswith(" ") else " " + word for word in words]


def _glues_words(backend: Any) -> bool:
    """Whether a space is part of the next word's token, and the tokenizer does not put it there by itself."""

    def spelled(text: str) -> str:
        if backend.normalizer:
            text = backend.normalizer.normalize_str(text)
        if backend.pre_tokenizer:
            return "".join(piece for piece, _ in backend.pre_tokenizer.pre_tokenize_str(text))
        return text

    return spelled("a") + spelled("b") != spelled("a b")


def _stops_at_spaces(backend: Any) -> bool:
    """BERT's tokenizer treats what stands between two spaces on its own, unless an added token reaches across."""
    steps = [type(step).__name__ for step in (backend.normalizer, backend.pre_tokenizer, backend.model)]
    return steps == _BERT and all(
        token.content.isascii() and token.content.isprintable() and " " not in token.content
        for token in backend.get_added_tokens_decoder().values()
    )


def _put_together(of_unit: Pieces, of_text: Ragged) -> Pieces:
    """`of_text` lists each text's units."""
    lengths = of_unit.ids.lengths[of_text.values]
    places = run_indices(of_unit.ids.offsets[of_text.values], lengths)
    offsets = np.append(0, lengths.cumsum())[of_text.offsets]
    return Pieces(Ragged(of_unit.ids.values[places], offsets), of_unit.details[places])
