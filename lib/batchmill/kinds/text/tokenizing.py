"""The tokenize step: a chunk of a table's rows to `Tokenized`, by either sort of tokenizer.

The shard comes first. Then follow `by_words` and `by_hub`, which also serve `cache.encode`, and last what both share.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from batchmill.columns.arrays import Array, Columns, Ragged, Strings, strings
from batchmill.errors import BadRow, quoted
from batchmill.kinds.text.answers import NO_ANSWER
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import NO_LABEL, Roles, Sample, sample_of
from batchmill.kinds.text.tables import LABELS, NO_TOKEN, Tokenized
from batchmill.kinds.text.tokenizer import HubFrame, Lexicon, Spans, load_lexicon
from batchmill.kinds.text.windows import Windowing, layout_of, window_faults
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.carry import carried_columns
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
from batchmill.tokenizing.traits import Traits
from batchmill.tokenizing.words.tokens import Tokens

SIZES = "sizes"  # the blob with each sample's size and hash, by which the batch step's parts are cut
PLACES = "places"  # the blob with each sample's line, row and carried cells
MAX_TOKEN_CHARS = 4096  # with `chars`, where the longest token of a batch widens all of it

_TOKEN_BYTES = 4  # of text, roughly
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_IDEOGRAPHS = "[\u3040-\u30ff\u3400-\u9fff]"  # Chinese and Japanese
_ABUGIDAS = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"  # Thai, Lao, Burmese and Khmer
# More of these letters in a row than a word has. Fewer are enough in a text that has no space at all.
_NEEDS_PARTING = re.compile(f"{_IDEOGRAPHS}{{12}}|{_ABUGIDAS}{{30}}")
_NEEDS_PARTING_IF_NO_SPACE = re.compile(f"{_IDEOGRAPHS}{{4}}|{_ABUGIDAS}{{12}}")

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


@dataclass(frozen=True)
class _ReadRows:
    samples: list[Sample] = field(default_factory=list)
    row_of_sample: list[int] = field(default_factory=list)
    faults: Faults = field(default_factory=dict)  # by row
    number_styles: Counter[str] = field(default_factory=Counter)


@shard("batchmill.kinds.text.tokenizing.tokenize_shard")
def tokenize_shard(
    out: Output,
    *,
    chunk: Blob,
    wanted: Sequence[str],
    carried: Sequence[str],
    roles: Roles,
    tokenizer: Blob,
    hub_use: HubUse | None,
) -> TokenizeFacts:
    places, cells = read_chunk(chunk, wanted)
    rows = list(cells)
    read = _read_rows(rows, places["fault"], roles)
    if hub_use:
        backend = hub_tokenizer.backend(tokenizer.read_bytes, tokenizer.digest, hub_use.split_special_tokens)
        outcome = by_hub(read.samples, roles, backend, hub_use)
    else:
        outcome = by_words(read.samples, roles, load_lexicon(tokenizer.read_bytes()))

    is_sound = np.ones(len(read.samples), bool)
    is_sound[list(outcome.faults)] = False
    is_kept = is_sound
    if roles.task == "lm":
        is_kept = is_sound & (outcome.tokenized.columns["piece 0"].lengths > 0)
    kept = np.flatnonzero(is_kept)
    kept_samples = [read.samples[sample] for sample in kept.tolist()]
    kept_rows = np.array(read.row_of_sample, np.int64)[kept]

    tokenized = outcome.tokenized if is_kept.all() else outcome.tokenized.take(kept)
    tokenized.write(out)
    sizes = _sizes(kept_samples)
    if hub_use and hub_use.windowing:  # overlaps make a row weigh more than its text
        later_windows = layout_of(tokenized, hub_use.windowing).counts - 1
        sizes = {**sizes, "bytes": sizes["bytes"] + later_windows * hub_use.windowing.room * _TOKEN_BYTES}
    out.part(SIZES, sizes)
    kept_places = {name: places[name][kept_rows] for name in ("line", "row")}
    out.part(PLACES, kept_places | carried_columns([rows[row] for row in kept_rows.tolist()], carried))
    faults = read.faults | {read.row_of_sample[sample]: fault for sample, fault in outcome.faults.items()}
    _write_rejects(out, faults, places["line"])

    counts = replace(outcome.counts, empty=int(is_sound.sum()) - len(kept), **read.number_styles)
    return _with_sample_counts(counts, kept_samples, roles)


def _read_rows(rows: Iterable[Mapping[str, Cell]], faults_of_indexing: Sequence[str], roles: Roles) -> _ReadRows:
    read = _ReadRows()
    for row, cells in enumerate(rows):
        if faults_of_indexing[row]:
            read.faults[row] = faults_of_indexing[row]
            continue
        try:
            read.samples.append(sample_of(cells, roles))
        except BadRow as error:
            read.faults[row] = str(error)
            continue
        read.row_of_sample.append(row)
        if roles.task == "regression":
            read.number_styles.update(_number_style(cells[column]) for column in roles.targets)
    return read


def _number_style(cell: Cell) -> str:
    """The field of `TokenizeFacts` that counts this regression target."""
    text = "".join(cell or "").strip(" []")
    if _LIKE_THOUSANDS.fullmatch(text):
        return "like_thousands"
    return "decimal" if "." in text else "whole"


def _sizes(samples: Sequence[Sample]) -> Columns:
    texts = []
    for sample in samples:
        inputs = [text if isinstance(text, str) else " ".join(text) for text in sample.texts]
        texts.append("\t".join(inputs).encode())
    hashes = np.fromiter(map(xxh3_64_intdigest, texts), np.uint64)
    return {"bytes": np.fromiter(map(len, texts), np.int64), "hash": (hashes >> np.uint64(32)).astype(np.uint32)}


def _write_rejects(out: Output, faults: Faults, lines: Array) -> None:
    ledger = Ledger()
    for row in sorted(faults):
        ledger.reject(number=int(lines[row]), cause=faults[row])
    ledger.write_rejects(out)


def _with_sample_counts(counts: TokenizeFacts, samples: Sequence[Sample], roles: Roles) -> TokenizeFacts:
    counts = replace(counts, blank=sum(not any(sample.texts) for sample in samples))
    if roles.labels:
        counts = replace(counts, unlabelled=sum(NO_LABEL in chain(*sample.targets) for sample in samples))
    if roles.label_set and roles.targets:
        counts = replace(counts, empty_sets=sum(not sample.targets[0] for sample in samples))
    if roles.task == "tagging":
        counts = replace(counts, one_word=sum(len(sample.texts[0]) == 1 for sample in samples))
    if roles.task == "mrc" and roles.targets:
        counts = replace(counts, other_answer=sum(not sample.targets[0].matches for sample in samples))
        counts = replace(counts, unanswered=sum(sample.targets[0] == NO_ANSWER for sample in samples))
    return counts


# With a word tokenizer.


def by_words(samples: Sequence[Sample], roles: Roles, lexicon: Lexicon) -> Outcome:
    tokenized = _with_targets(samples, roles)
    faults = Faults()
    inputs = range(len(roles.inputs))
    texts = [sample.texts[index] for index in inputs for sample in samples]
    if roles.passage is not None:
        spans = lexicon.spans([text for text in texts if isinstance(text, str)])
        texts = _sliced(texts, spans)
        of_passages = [spans[str(sample.texts[roles.passage])] for sample in samples]
        faults = _add_passages(tokenized, samples, roles, *_begins_and_ends(of_passages))
    tokenized.add("word", inputs, lexicon.tokens(texts))
    _add_features(tokenized, samples, roles)
    for index in roles.uncut_chars:
        faults |= _overlong_tokens(tokenized.columns[f"word {index}"], tokenized.spellings["word"], roles.inputs[index])
    unspaced = sum(any(map(_lacks_spaces, sample.texts)) for sample in samples) if lexicon.parts_at_spaces else 0
    return Outcome(tokenized, faults, TokenizeFacts(unspaced=unspaced))


def _sliced(texts: Sequence[Text], spans: Mapping[str, Spans]) -> list[Text]:
    """Each text as the words that its spans cover, so that tokens and offsets agree."""
    words = {}
    for text, text_spans in spans.items():
        words[text] = [text[begin:end] for begin, end in text_spans]
    return [words[text] if isinstance(text, str) else text for text in texts]


def _begins_and_ends(rows: Sequence[Spans]) -> tuple[Ragged, Ragged]:
    begins, ends = [], []
    for spans in rows:
        begins.append([begin for begin, _ in spans])
        ends.append([end for _, end in spans])
    return Ragged.of_integers(begins), Ragged.of_integers(ends)


def _add_features(tokenized: Tokenized, samples: Sequence[Sample], roles: Roles) -> None:
    for feature in dict.fromkeys(column.feature for column in roles.features):
        places = [place for place, column in enumerate(roles.features) if column.feature == feature]
        inputs = [roles.features[place].input for place in places]
        cells = [sample.features[place] for place in places for sample in samples]
        tokenized.add(f"feature {feature}", inputs, Tokens.of(cells))


def _lacks_spaces(text: Text) -> bool:
    if isinstance(text, list) or text.isascii():
        return False
    pattern = _NEEDS_PARTING if " " in text else _NEEDS_PARTING_IF_NO_SPACE
    return bool(pattern.search(text))


def _overlong_tokens(ids: Ragged, spellings: Strings, column: str) -> Faults:
    widths = pc.utf8_length(spellings).to_numpy()
    faults = Faults()
    for place in np.flatnonzero((widths > MAX_TOKEN_CHARS)[ids.values]).tolist():
        token = int(ids.values[place])
        sample = int(ids.offsets.searchsorted(place, side="right")) - 1
        faults[sample] = (
            f"`{column}` has a token of {widths[token]:,} characters, {quoted(spellings[token].as_py(), 20)}, "
            f"past the limit of {MAX_TOKEN_CHARS:,} for `chars`; set `word_length` to cut it"
        )
    return faults


# With a Hugging Face tokenizer.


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
    tokenized = _with_targets(samples, roles)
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
            faults |= _add_passages(tokenized, samples, roles, begins, ends)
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
    words_with_pieces = _count_in_rows(pieces.details, pieces.ids)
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


# With either.


def _with_targets(samples: Sequence[Sample], roles: Roles) -> Tokenized:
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


def _add_passages(
    tokenized: Tokenized, samples: Sequence[Sample], roles: Roles, begins: Ragged, ends: Ragged
) -> Faults:
    """Add the columns of mrc, given the characters at which each token of a passage begins and ends."""
    passages = strings([str(sample.texts[roles.passage or 0]) for sample in samples])
    tokenized.columns.update(passage=passages, begins=begins, ends=ends)
    if not roles.targets:
        return {}
    answers = [sample.targets[0] for sample in samples]
    # Spans are in order, so a token's position is the number of those before it.
    first = _count_in_rows(ends.values <= np.repeat([answer.start for answer in answers], ends.lengths), ends)
    last = _count_in_rows(begins.values < np.repeat([answer.end for answer in answers], ends.lengths), ends) - 1
    has_answer = np.array([answer != NO_ANSWER for answer in answers], bool)
    tokenized.columns.update(first=np.where(has_answer, first, NO_TOKEN), last=np.where(has_answer, last, NO_TOKEN))
    if roles.answer and roles.answer.text:
        tokenized.columns["answer"] = strings([answer.text for answer in answers])
    covers_nothing = (first > last) | np.array([answer.start >= answer.end for answer in answers], bool)
    return dict.fromkeys(np.flatnonzero(has_answer & covers_nothing).tolist(), "the answer's offsets cover no token")


def _count_in_rows(flags: Array, rows: Ragged) -> Array:
    """How many flags are set in each row. There is a flag for each of the rows' values."""
    return np.diff(np.concatenate([[0], flags.cumsum()])[rows.offsets])
