"""The tokenize step: checked samples to `Tokenized`, by either sort of tokenizer."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Ragged, Strings, strings
from batchmill.errors import BadRow, quoted
from batchmill.kinds.text import hub, lexicon
from batchmill.kinds.text.frames import HubFrame
from batchmill.kinds.text.labels import NO_LABEL
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import Roles, Sample, sample_of
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.cells import Cell
from batchmill.tabular.index import read_chunk
from batchmill.tokenizing import hub_tokenizer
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
from batchmill.tokenizing.words.tokens import Tokens

Faults = dict[int, str]  # by the sample's index
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
# Chinese and Japanese, then Thai, Lao, Burmese and Khmer: more letters in a row than a word has.
_IDEOGRAPHS, _ABUGIDAS = "[\u3040-\u30ff\u3400-\u9fff]", "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"
_NEEDS_PARTING = re.compile(f"{_IDEOGRAPHS}{{12}}|{_ABUGIDAS}{{30}}")
_NEEDS_PARTING_IF_NO_SPACE = re.compile(f"{_IDEOGRAPHS}{{4}}|{_ABUGIDAS}{{12}}")
MAX_TOKEN_CHARS = 4096  # with `chars`, where the longest token of a batch widens all of it


@dataclass(frozen=True)
class HubUse:
    split_special_tokens: bool
    needs_words: bool
    longest_question: int | None  # mrc cuts only the passage
    stand_in: str  # for a tagged word that gives no piece
    opening_id: int | None  # the special tokens that framing puts around a text
    closing_id: int | None
    end_id: int | None  # of a causal document
    adds_end: bool

    @classmethod
    def of(cls, recipe: TextRecipe, traits: hub.Traits) -> "HubUse":
        frame = HubFrame.of(recipe, traits)
        needs_end = frame.objective == "causal" and frame.closing_id != traits.eos_id
        return cls(
            split_special_tokens=traits.split_special_tokens,
            needs_words=recipe.task == "tagging" or frame.objective == "masked",
            longest_question=frame.room - 1 if recipe.task == "mrc" else None,
            stand_in=traits.unknown_token or "?",
            opening_id=frame.opening_id,
            closing_id=frame.closing_id,
            end_id=traits.eos_id if needs_end else None,
            adds_end=recipe.eos,
        )


@dataclass(frozen=True)
class Outcome:
    tokenized: Tokenized
    faults: Faults
    counts: Counter[str]  # of what a note may mention


@shard("batchmill.kinds.text.tokenizing.tokenize_shard")
def tokenize_shard(
    out: Output, *, chunk: Blob, wanted: Sequence[str], roles: Roles, tokenizer: Blob, hub_use: HubUse | None
) -> Facts:
    """Also writes `sizes`, by which the batch step's parts are cut, and `places`, the samples' lines and rows."""
    places, rows = read_chunk(chunk, wanted)
    faults = {index: fault for index, fault in enumerate(places["fault"]) if fault}
    samples, indices, counts = [], [], Counter[str]()
    for index, cells in enumerate(rows):
        try:
            if index not in faults:
                samples.append(sample_of(cells, roles))
                indices.append(index)
                if roles.task == "regression":
                    counts.update(_number_style(cells[column]) for column in roles.targets)
        except BadRow as error:
            faults[index] = str(error)

    if hub_use:
        backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, hub_use.split_special_tokens)
        outcome = by_hub(samples, roles, backend, hub_use)
    else:
        outcome = by_words(samples, roles, lexicon.load(tokenizer.read_bytes()))
    tokenized, late_faults = outcome.tokenized, outcome.faults
    counts.update(outcome.counts)
    faults |= {indices[sample]: fault for sample, fault in late_faults.items()}
    keep = np.ones(len(samples), bool)
    keep[list(late_faults)] = False
    if roles.task == "lm":
        empty = keep & (tokenized.columns["piece 0"].lengths == 0)
        counts["empty"] = int(empty.sum())
        keep &= ~empty
    kept = np.flatnonzero(keep)
    counts["blank"] = sum(not any(samples[index].texts) for index in kept.tolist())
    if roles.labels:
        counts["unlabelled"] = sum(NO_LABEL in chain(*samples[index].targets) for index in kept.tolist())
    if roles.task == "tagging":
        counts["one_word"] = sum(len(samples[index].texts[0]) == 1 for index in kept.tolist())
    if roles.task == "mrc":
        counts["other_answer"] = sum(not answer.matches for index in kept for answer in samples[index].targets)

    (tokenized if keep.all() else tokenized.take(kept)).write(out)
    out.part("sizes", _sizes([samples[index] for index in kept.tolist()]))
    out.part("places", {name: places[name][np.array(indices, np.int64)[kept]] for name in ("line", "row")})
    out.part("rejects", reject_columns([(0, int(places["line"][i]), "", faults[i]) for i in sorted(faults)]))
    return dict(counts)


def _number_style(cell: Cell) -> str:
    text = "".join(cell or "").strip(" []")
    return "like_thousands" if _LIKE_THOUSANDS.fullmatch(text) else "decimal" if "." in text else "whole"


def _sizes(samples: Sequence[Sample]) -> Mapping[str, Any]:
    texts = ["\t".join([t if isinstance(t, str) else " ".join(t) for t in sample.texts]).encode() for sample in samples]
    hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64)
    return {"bytes": np.fromiter(map(len, texts), np.int64), "hash": (hashes >> np.uint64(32)).astype(np.uint32)}


def by_words(samples: Sequence[Sample], roles: Roles, words: lexicon.Lexicon) -> Outcome:
    tokenized, faults = _with_targets(samples, roles), Faults()
    inputs = range(len(roles.inputs))
    texts = [sample.texts[index] for index in inputs for sample in samples]
    if roles.passage is not None:
        spans = words.spans([text for text in texts if isinstance(text, str)])
        sliced = {text: [text[begin:end] for begin, end in places] for text, places in spans.items()}
        texts = [sliced[text] if isinstance(text, str) else text for text in texts]
        of_passages = [spans[str(sample.texts[roles.passage])] for sample in samples]
        begins = Ragged.of_integers([[begin for begin, _ in row] for row in of_passages])
        ends = Ragged.of_integers([[end for _, end in row] for row in of_passages])
        faults = _add_passages(tokenized, samples, roles, begins, ends)
    tokenized.add("word", inputs, words.tokens(texts))
    for feature in dict.fromkeys(number for number, _, _ in roles.features):
        places = {index: place for place, (number, index, _) in enumerate(roles.features) if number == feature}
        cells = [sample.features[place] for place in places.values() for sample in samples]
        tokenized.add(f"feature {feature}", list(places), Tokens.of(cells))
    for index in roles.uncut_chars:
        faults |= _overlong_tokens(tokenized.columns[f"word {index}"], tokenized.spellings["word"], roles.inputs[index])
    counts = Counter[str]()
    if words.parts_at_spaces:
        counts["unspaced"] = sum(any(map(_lacks_spaces, sample.texts)) for sample in samples)
    return Outcome(tokenized, faults, counts)


def _lacks_spaces(text: Text) -> bool:
    if isinstance(text, list) or text.isascii():
        return False
    return bool((_NEEDS_PARTING if " " in text else _NEEDS_PARTING_IF_NO_SPACE).search(text))


def _overlong_tokens(ids: Ragged, spellings: Strings, column: str) -> Faults:
    widths = pc.utf8_length(spellings).to_numpy()
    faults = Faults()
    for place in np.flatnonzero((widths > MAX_TOKEN_CHARS)[ids.values]).tolist():
        token, sample = int(ids.values[place]), int(ids.offsets.searchsorted(place, side="right")) - 1
        faults[sample] = (
            f"`{column}` has a token of {widths[token]:,} characters, {quoted(spellings[token].as_py(), 20)}, "
            f"past the limit of {MAX_TOKEN_CHARS:,} for `chars`; set `word_length` to cut it"
        )
    return faults


def by_hub(samples: Sequence[Sample], roles: Roles, backend: Any, use: HubUse) -> Outcome:
    outcome = Outcome(_with_targets(samples, roles), Faults(), Counter())
    columns = outcome.tokenized.columns
    for index, column in enumerate(roles.inputs):
        has_words = use.needs_words and index == 0
        detail = SPANS if index == roles.passage else WORD_STARTS if has_words else None
        texts = [sample.texts[index] for sample in samples]
        overlong = _overlong_texts(backend, texts, detail, column)
        texts = [text[:0] if sample in overlong else text for sample, text in enumerate(texts)]
        pieces = pieces_of(backend, texts, detail)
        if has_words and roles.task == "tagging":
            outcome.counts["lost_words"] = _replace_lost_words(backend, texts, pieces, use.stand_in)
            pieces = pieces_of(backend, texts, detail) if outcome.counts["lost_words"] else pieces
        ids = columns[f"piece {index}"] = pieces.ids
        if detail is SPANS:
            begins, ends = (Ragged(side, ids.offsets) for side in pieces.details.T)
            outcome.faults.update(_add_passages(outcome.tokenized, samples, roles, begins, ends))
        elif detail is WORD_STARTS:
            columns["word_number"] = _word_numbers(Ragged(pieces.details, ids.offsets))
        if index != roles.passage and use.longest_question is not None:
            for sample in np.flatnonzero(ids.lengths > use.longest_question).tolist():
                cause = f"`{column}` has {ids.lengths[sample]} tokens, which leave the passage no room"
                outcome.faults[sample] = cause
        outcome.faults.update(overlong)
    _look_at_ends(outcome, use, last_input=len(roles.inputs) - 1)
    return outcome


def _overlong_texts(backend: Any, texts: Sequence[Text], detail: Detail | None, column: str) -> Faults:
    faults = Faults()
    for sample, text in enumerate(texts):
        try:
            if isinstance(text, list) or len(text) > MAX_UNCUT_CHARS:
                check_length(backend, text, detail)
        except BadRow as error:
            faults[sample] = f"`{column}` {error}"
    return faults


def _replace_lost_words(backend: Any, texts: list[Text], pieces: Pieces, stand_in: str) -> int:
    """A word without a piece, such as a zero-width space, could carry no tag, and later tags would slip by one."""
    found = _count_in_rows(pieces.details, pieces.ids)
    lost = 0
    for sample in np.flatnonzero(found < np.fromiter(map(len, texts), np.int64)).tolist():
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


def _look_at_ends(outcome: Outcome, use: HubUse, last_input: int) -> None:
    """Count the texts that already have a token which framing adds, and end the documents that should be ended."""
    columns, counts = outcome.tokenized.columns, outcome.counts
    first, last = columns["piece 0"], columns[f"piece {last_input}"]
    filled = np.flatnonzero(last.lengths)
    last_ids = last.values[last.offsets[filled + 1] - 1]
    if use.opening_id is not None:
        counts["opened_twice"] = int(first.starts_with(use.opening_id).sum())
    counts["closed_twice"] = int((last_ids == use.closing_id).sum())
    if use.end_id is None:
        return
    unended = filled[last_ids != use.end_id]
    if use.adds_end:
        lengths = last.lengths
        lengths[unended] += 1
        columns["piece 0"] = Ragged.from_lengths(np.insert(last.values, last.offsets[unended + 1], use.end_id), lengths)
    else:
        counts["unended"] = len(unended)


def _with_targets(samples: Sequence[Sample], roles: Roles) -> Tokenized:
    tokenized, targets = Tokenized(), range(len(roles.targets))
    if roles.task == "regression":
        for target in targets:
            tokenized.columns[f"number {target}"] = np.array([sample.targets[target] for sample in samples], np.float32)
    elif roles.task != "mrc" and targets:
        tokenized.add("labels", targets, Tokens.of([sample.targets[t] for t in targets for sample in samples]))
    return tokenized


def _add_passages(
    tokenized: Tokenized, samples: Sequence[Sample], roles: Roles, begins: Ragged, ends: Ragged
) -> Faults:
    passages = strings([str(sample.texts[roles.passage or 0]) for sample in samples])
    tokenized.columns.update(passage=passages, begins=begins, ends=ends)
    if not roles.targets:
        return {}
    answers = [sample.targets[0] for sample in samples]
    # Spans are in order, so a token's position is the number of those before it.
    first = _count_in_rows(ends.values <= np.repeat([answer.start for answer in answers], ends.lengths), ends)
    last = _count_in_rows(begins.values < np.repeat([answer.end for answer in answers], ends.lengths), ends) - 1
    tokenized.columns.update(first=first, last=last)
    if len(roles.targets) > 2:
        tokenized.columns["answer"] = strings([answer.text for answer in answers])
    empty = (first > last) | np.array([answer.start >= answer.end for answer in answers], bool)
    return dict.fromkeys(np.flatnonzero(empty).tolist(), "the answer's offsets cover no token")


def _count_in_rows(flags: Any, rows: Ragged) -> Any:
    return np.diff(np.concatenate([[0], flags.cumsum()])[rows.offsets])
