"""The arithmetic of the batch step: tokenized samples get their final ids, and are cut, padded and wrapped.

The result is the same on any device. `tables` lists the columns. Here they have the form that `placed` gives them:
a ragged column `x` is its flat values and `x.lengths`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, or_
from typing import Any

import pyarrow

from batchmill.columns.arrays import Array, Ragged, strings
from batchmill.kinds.text.frames import HubFrame, WordFrame
from batchmill.kinds.text.tables import (
    EOS,
    IN_WORD,
    LABELS,
    NO_TOKEN,
    OUTSIDE_TAG,
    PAD,
    START,
    STARTS_WORD,
    UNK,
    Framing,
    Vocab,
    position_of,
    vocabulary_of,
)
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.kinds.text.vocab import NOT_LISTED, label_ids
from batchmill.ops.either import (
    Device,
    Values,
    filled,
    library_of,
    long,
    offsets_of,
    padded,
    placed,
    repeated,
    row_sums,
    runs,
)
from batchmill.ops.ignored import IGNORED
from batchmill.ops.pairs import cut_longest_first
from batchmill.tokenizing import vocabulary
from batchmill.tokenizing.words.tokens import Tokens

Rows = dict[str, Any]

_STORED_AS_GIVEN = ("number", "passage", "answer", "window", "first_word")


@dataclass(frozen=True)
class Framed:
    rows: Rows
    cut: int  # samples that lost tokens
    lost_answers: int  # samples whose mrc answer is cut


class LabelNotListed(Exception):
    def __init__(self, sample: int, target: int, label: str) -> None:
        super().__init__(sample, target, label)
        self.sample = sample
        self.target = target
        self.label = label


@dataclass(frozen=True)
class _Placement:
    """Where the tokens of one input go in the framed rows. Each field has a number for each row."""

    given: Values  # tokens before cutting
    skipped: Values  # those cut from the start
    kept: Values
    before: Values  # framed tokens before the kept ones
    lengths: Values  # of the framed rows

    def put(self, values: Values, into: Values) -> None:
        """Copy the kept values to their places in the flat framed rows."""
        total = int(self.kept.sum())
        source = runs(offsets_of(self.given)[:-1] + self.skipped, self.kept, total)
        destination = runs(offsets_of(self.lengths)[:-1] + self.before, self.kept, total)
        into[destination] = long(values[source])

    def framed(self, values: Values, fill: int = 0, ends: tuple[int, int] | None = None) -> Values:
        """Flat rows that hold the kept values, with `ends` first and last in each, and `fill` elsewhere."""
        offsets = offsets_of(self.lengths)
        rows = filled((int(offsets[-1]),), fill, like=offsets)
        if ends:
            rows[offsets[:-1]] = ends[0]
            rows[offsets[1:] - 1] = ends[1]
        self.put(values, rows)
        return rows


def frame_samples(tokenized: Tokenized, framing: Framing, vocab: Vocab, device: Device) -> Framed:
    """Raises `LabelNotListed` for the first label that the vocabulary lacks."""
    given = _with_final_ids(tokenized, framing, vocab, device)
    if isinstance(framing.frame, WordFrame):
        placements = _word_placements(given, framing.frame)
        rows = _word_rows(tokenized, given, placements, framing.frame, vocab)
    else:
        rows, placements = _hub_rows(given, framing.frame, framing.passage)
    rows |= {name: given[name] for name in tokenized.columns if name.startswith(_STORED_AS_GIVEN)}
    for name in tokenized.columns:
        if vocabulary_of(name) == LABELS:
            rows |= _labels(given, name, placements[0], framing, vocab)
    if framing.passage is not None:
        rows |= _passage(given, placements[framing.passage])

    is_cut = reduce(or_, (placement.kept < placement.given for placement in placements))
    lost_answers = int((rows["first"] == IGNORED).sum()) if "first" in rows else 0
    return Framed(rows, int(is_cut.sum()), lost_answers)


def _with_final_ids(tokenized: Tokenized, framing: Framing, vocab: Vocab, device: Device) -> Rows:
    """The columns on the device. A column `x` that had local ids keeps them as `local x`."""
    with_lists = {
        name: column.to_pylist() if isinstance(column, pyarrow.Array) else column
        for name, column in tokenized.columns.items()
    }
    given = placed(with_lists, device)
    final_ids = {}  # for each vocabulary, by local id
    for name, spellings in tokenized.spellings.items():
        if name == LABELS:
            final_ids[name] = label_ids(vocab[LABELS], spellings.to_pylist())
            _check_labels(tokenized, final_ids[name])
        else:
            final_ids[name] = vocabulary.ids_in(strings(vocab[framing.names[name]]), spellings, UNK)
    for name in filter(tokenized.uses_spellings, tokenized.columns):
        local_ids = long(given[name])
        given[f"local {name}"] = local_ids
        given[name] = placed({"ids": final_ids[vocabulary_of(name)]}, device)["ids"][local_ids]
    return given


def _check_labels(tokenized: Tokenized, final_ids: Array) -> None:
    unlisted = []  # the first of each target
    for name, column in tokenized.columns.items():
        if vocabulary_of(name) != LABELS:
            continue
        is_unlisted = final_ids[column.values] == NOT_LISTED
        if is_unlisted.any():
            place = is_unlisted.argmax()
            sample = int(column.offsets.searchsorted(place, side="right")) - 1
            label = tokenized.spellings[LABELS][int(column.values[place])].as_py()
            unlisted.append(LabelNotListed(sample, position_of(name), label))
    if unlisted:
        raise min(unlisted, key=lambda error: (error.sample, error.target))


def ragged(name: str, values: Values, lengths: Values) -> Rows:
    return {name: values, f"{name}.lengths": lengths}


# With a word tokenizer, each input has rows of its own.


def _word_placements(given: Rows, frame: WordFrame) -> list[_Placement]:
    at_each_end = 1 if frame.wraps else 0
    placements = []
    for index, (longest, shortest) in enumerate(zip(frame.longest, frame.shortest, strict=True)):
        sizes = given[f"word {index}.lengths"]
        kept = sizes.clip(max=longest) if longest else sizes
        placement = _Placement(
            given=sizes,
            skipped=filled(sizes.shape, 0, like=sizes),
            kept=kept,
            before=filled(sizes.shape, at_each_end, like=sizes),
            lengths=kept.clip(min=shortest) + 2 * at_each_end,
        )
        placements.append(placement)
    return placements


def _word_rows(
    tokenized: Tokenized, given: Rows, placements: Sequence[_Placement], frame: WordFrame, vocab: Vocab
) -> Rows:
    """The words, features and characters."""
    rows: Rows = {}
    ends = (START, EOS) if frame.wraps else None
    for name in tokenized.columns:
        if tokenized.uses_spellings(name) and vocabulary_of(name) != LABELS:
            placement = placements[position_of(name)]
            rows |= ragged(name, placement.framed(given[name], PAD, ends), placement.lengths)
    if frame.char_inputs:
        table = placed({"chars": _char_table(tokenized, frame, vocab)}, placements[0].lengths.device)
        for index in frame.char_inputs:
            placement = placements[index]
            table_rows = placement.framed(given[f"local word {index}"] + UNK, PAD, ends)
            widths = table["chars.lengths"][table_rows]
            starts = offsets_of(table["chars.lengths"])[table_rows]
            chars = table["chars"][runs(starts, widths, int(widths.sum()))]
            rows |= ragged(f"char {index}", chars, row_sums(widths, placement.lengths))
            rows |= ragged(f"char_widths {index}", widths, placement.lengths)
    return rows


def _char_table(tokenized: Tokenized, frame: WordFrame, vocab: Vocab) -> Ragged:
    """Each token's character ids: one each for <pad>, <start> and <eos>, and from row `UNK` on those of the words."""
    letters = Tokens.of([word[: frame.word_length] for word in tokenized.spellings["word"].to_pylist()])
    ids = vocabulary.ids_in(strings(vocab["char"]), letters.spellings, UNK)[letters.ids.values]
    return Ragged.join([Ragged.from_rows([[PAD], [START], [EOS]], ids.dtype), Ragged(ids, letters.ids.offsets)])


# With a Hugging Face tokenizer, the inputs share one row, which follows the tokenizer's template.


def _hub_rows(given: Rows, frame: HubFrame, passage: int | None) -> tuple[Rows, list[_Placement]]:
    sizes = [given[f"piece {slot.input}.lengths"] for slot in frame.template if slot.input is not None]
    kept = _kept_by_hub(sizes, frame, passage)
    lengths = reduce(add, kept) + frame.specials
    offsets = offsets_of(lengths)
    ids, types = filled((2, int(offsets[-1])), 0, like=offsets)
    stores_types = frame.gives_types and any(slot.type_id for slot in frame.template)
    placements = []
    zeros = filled(lengths.shape, 0, like=lengths)
    before = zeros  # the tokens that each row has so far
    for index, special_id, type_id in frame.template:
        if index is None:
            places = offsets[:-1] + before
            ids[places] = special_id
            types[places] = type_id
            before = before + 1
        else:
            skipped = sizes[index] - kept[index] if frame.cut_left else zeros
            placement = _Placement(sizes[index], skipped, kept[index], before, lengths)
            pieces = given[f"piece {index}"]
            placement.put(pieces, ids)
            if stores_types:
                placement.put(filled(pieces.shape, type_id, like=types), types)
            placements.append(placement)
            before = before + kept[index]

    rows = ragged("ids", ids, lengths)
    if stores_types:
        rows |= ragged("types", types, lengths)
    if "word_number" in given:
        flags = library_of(ids).where(given["word_number"] >= 0, STARTS_WORD, IN_WORD)
        rows |= ragged("word_flags", placements[0].framed(flags), lengths)
    return rows, placements


def _kept_by_hub(sizes: list[Values], frame: HubFrame, passage: int | None) -> list[Values]:
    """How many tokens each input keeps. Packing splits long documents itself, and mrc cuts only the passage."""
    if frame.pack:
        return sizes
    if len(sizes) == 1:
        return [sizes[0].clip(max=frame.room)]
    if passage is None:
        return list(cut_longest_first(sizes[0], sizes[1], frame.room))
    question = 1 - passage
    kept = list(sizes)
    kept[passage] = sizes[passage].clip(max=frame.room - sizes[question])
    return kept


# Targets, with either.


def _labels(given: Rows, name: str, placement: _Placement, framing: Framing, vocab: Vocab) -> Rows:
    """One target's labels. Tags are framed like the first input."""
    if framing.task == "multi_label":
        return ragged(name, given[name], given[f"{name}.lengths"])
    if framing.task != "tagging":
        return {name: given[name]}
    if isinstance(framing.frame, HubFrame):
        tags = placement.framed(_tags_of_pieces(given, name, placement.given), IGNORED)
    elif framing.frame.wraps:
        outside = vocab[LABELS].index(OUTSIDE_TAG)
        tags = placement.framed(given[name], PAD, ends=(outside, outside))
    else:
        tags = placement.framed(given[name], PAD)
    return ragged(name, tags, placement.lengths)


def _tags_of_pieces(given: Rows, name: str, pieces_in_row: Values) -> Values:
    """A word's first piece carries its tag, and its other pieces are ignored."""
    words = long(given["word_number"])
    first_tag_of_row = repeated(offsets_of(given[f"{name}.lengths"])[:-1], pieces_in_row, len(words))
    tags_then_none = padded(long(given[name]), 0, 1, IGNORED)  # a window may start no word at all
    return tags_then_none[library_of(words).where(words >= 0, first_tag_of_row + words, len(given[name]))]


def _passage(given: Rows, placement: _Placement) -> Rows:
    """The spans of the passage's tokens, and the answer's positions in the framed row if all of it was kept."""
    rows: Rows = {}
    for name in ("begins", "ends"):
        rows |= ragged(name, placement.framed(given[name]), placement.lengths)
    if "first" in given:
        where = library_of(placement.kept).where
        first = long(given["first"]) - placement.skipped
        last = long(given["last"]) - placement.skipped
        is_whole = (first >= 0) & (last < placement.kept)
        otherwise = where(long(given["first"]) == NO_TOKEN, 0, IGNORED)
        rows["first"] = where(is_whole, first + placement.before, otherwise)
        rows["last"] = where(is_whole, last + placement.before, otherwise)
    return rows
