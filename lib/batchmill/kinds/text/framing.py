"""Tokenized samples to the rows that a cache stores: final ids, cut and framed. Exact on any device.

Columns keep the names of `Tokenized` and the form of `to_device`. New ones are `char i` with `char_widths i`, and for
a Hugging Face tokenizer `ids`, `types` and `word_flags`.
"""

from dataclasses import dataclass
from typing import Any

import pyarrow
import torch
from torch import Tensor

from batchmill.columns.arrays import Array, Ragged, strings
from batchmill.kinds.text.counting import EOS, LABELS, OUTSIDE_TAG, PAD, START, UNK, Vocab
from batchmill.kinds.text.frames import Framing, HubFrame, WordFrame
from batchmill.kinds.text.labels import NOT_LISTED, label_ids
from batchmill.kinds.text.tokenized import Tokenized, vocabulary_of
from batchmill.ops.devices import to_device
from batchmill.ops.masking import IGNORED
from batchmill.ops.numpy_paths import spread
from batchmill.ops.pairs import cut_longest_first
from batchmill.ops.ragged import offsets_of, row_sums, runs
from batchmill.tokenizing import vocabulary
from batchmill.tokenizing.words.tokens import Tokens

Rows = dict[str, Any]
Counts = dict[str, int]

IN_WORD, STARTS_WORD = 1, 2  # the values of `word_flags`; a special token has 0


class UnknownLabel(Exception):
    """The arguments are the sample's index, its target's number and its label."""


@dataclass(frozen=True)
class _Place:
    """Where the kept tokens of one input go in the framed rows."""

    given: Tensor  # each row's tokens before cutting
    skipped: Tensor  # those cut from the start
    kept: Tensor
    before: Tensor  # framed tokens before them
    lengths: Tensor  # of the framed rows

    def put(self, values: Tensor, into: Tensor) -> Tensor:
        total = int(self.kept.sum())
        source = runs(offsets_of(self.given)[:-1] + self.skipped, self.kept, total)
        into[runs(offsets_of(self.lengths)[:-1] + self.before, self.kept, total)] = values[source].long()
        return into

    def framed(self, values: Tensor, fill: int = 0, ends: tuple[int, int] | None = None) -> Tensor:
        """Flat rows that hold the kept values, with `ends` first and last in each, and `fill` elsewhere."""
        offsets = offsets_of(self.lengths)
        into = offsets.new_full((int(offsets[-1]),), fill)
        if ends:
            into[offsets[:-1]], into[offsets[1:] - 1] = ends
        return self.put(values, into)


def frame(tokenized: Tokenized, framing: Framing, vocab: Vocab, device: torch.device) -> tuple[Rows, Counts]:
    """The rows, and counts of what was lost."""
    plain = {k: v.to_pylist() if isinstance(v, pyarrow.Array) else v for k, v in tokenized.columns.items()}
    given = to_device(plain, device)
    final = {
        name: vocabulary.ids_in(strings(vocab[framing.names[name]]), spellings, UNK)
        for name, spellings in tokenized.spellings.items()
        if name != LABELS
    }
    if LABELS in tokenized.spellings:
        final[LABELS] = label_ids(vocab[LABELS], tokenized.spellings[LABELS].to_pylist())
        _check_labels(tokenized, final[LABELS])
    for name in filter(tokenized.uses_spellings, tokenized.columns):
        given[f"local {name}"] = given[name].long()
        given[name] = torch.from_numpy(final[vocabulary_of(name)]).to(device)[given[f"local {name}"]]

    if isinstance(framing.frame, WordFrame):
        rows, places = _word_rows(tokenized, given, framing.frame, vocab)
    else:
        rows, places = _hub_rows(given, framing.frame, framing.passage)
    counts = {"cut": int(torch.stack([place.kept < place.given for place in places]).any(0).sum())}
    rows |= {name: given[name] for name in tokenized.columns if name.startswith(("number", "passage", "answer"))}
    for name in (name for name in tokenized.columns if vocabulary_of(name) == LABELS):
        rows |= _labels(given, name, places[0], framing, vocab)
    if framing.passage is not None:
        rows |= _passage(given, places[framing.passage])
        counts["lost_answers"] = int((rows["first"] == IGNORED).sum()) if "first" in rows else 0
    return rows, counts


def _check_labels(tokenized: Tokenized, ids: Array) -> None:
    unknown = []
    for name, column in tokenized.columns.items():
        if vocabulary_of(name) == LABELS and (flags := ids[column.values] == NOT_LISTED).any():
            at = flags.argmax()
            sample, target = int(column.offsets.searchsorted(at, side="right")) - 1, int(name.rpartition(" ")[2])
            unknown.append((sample, target, tokenized.spellings[LABELS][int(column.values[at])].as_py()))
    if unknown:
        raise UnknownLabel(*min(unknown))


def _ragged(name: str, values: Tensor, lengths: Tensor) -> Rows:
    return {name: values, f"{name}.lengths": lengths}


def _word_rows(tokenized: Tokenized, given: Rows, frame: WordFrame, vocab: Vocab) -> tuple[Rows, list[_Place]]:
    rows: Rows = {}
    places, ends = [], (START, EOS) if frame.wraps else None
    for index, (longest, shortest) in enumerate(zip(frame.longest, frame.shortest, strict=True)):
        lengths = given[f"word {index}.lengths"]
        kept, none = lengths.clamp(max=longest) if longest else lengths, torch.zeros_like(lengths)
        places.append(_Place(lengths, none, kept, none + frame.wraps, kept.clamp(min=shortest) + 2 * frame.wraps))
    for name in tokenized.columns:
        if tokenized.uses_spellings(name) and vocabulary_of(name) != LABELS:
            place = places[int(name.rpartition(" ")[2])]
            rows |= _ragged(name, place.framed(given[name], PAD, ends), place.lengths)
    if frame.char_inputs:
        table = to_device({"chars": _char_table(tokenized, frame, vocab)}, places[0].lengths.device)
        for index in frame.char_inputs:
            tokens = places[index].framed(given[f"local word {index}"] + UNK, PAD, ends)
            widths = table["chars.lengths"][tokens]
            chars = table["chars"][runs(offsets_of(table["chars.lengths"])[tokens], widths, int(widths.sum()))]
            rows |= _ragged(f"char {index}", chars, row_sums(widths, places[index].lengths))
            rows |= _ragged(f"char_widths {index}", widths, places[index].lengths)
    return rows, places


def _char_table(tokenized: Tokenized, frame: WordFrame, vocab: Vocab) -> Ragged:
    """The character ids of <pad>, <start> and <eos>, which are their own, and then of each spelling."""
    letters = Tokens.of([word[: frame.word_length] for word in tokenized.spellings["word"].to_pylist()])
    ids = vocabulary.ids_in(strings(vocab["char"]), letters.spellings, UNK)[letters.ids.values]
    return Ragged.join([Ragged.from_rows([[PAD], [START], [EOS]], ids.dtype), Ragged(ids, letters.ids.offsets)])


def _kept_by_hub(given: list[Tensor], frame: HubFrame, passage: int | None) -> list[Tensor]:
    if frame.pack:
        return given
    if len(given) == 1:
        return [given[0].clamp(max=frame.room)]
    if passage is None:
        return list(cut_longest_first(given[0], given[1], frame.room))
    return [torch.minimum(own, frame.room - given[1 - i]) if i == passage else own for i, own in enumerate(given)]


def _hub_rows(given: Rows, frame: HubFrame, passage: int | None) -> tuple[Rows, list[_Place]]:
    sizes = [given[f"piece {index}.lengths"] for index, _, _ in frame.template if index is not None]
    kept = _kept_by_hub(sizes, frame, passage)
    lengths = torch.stack(kept).sum(0) + frame.specials
    offsets = offsets_of(lengths)
    ids, types = offsets.new_zeros(2, int(offsets[-1]))
    places, before = [], torch.zeros_like(lengths)
    has_types = frame.gives_types and any(type_id for _, _, type_id in frame.template)  # else they are all 0
    for index, special, type_id in frame.template:
        if index is None:
            ids[offsets[:-1] + before], types[offsets[:-1] + before] = special, type_id
        else:
            skipped = (sizes[index] - kept[index]) * frame.cut_left
            places.append(_Place(sizes[index], skipped, kept[index], before, lengths))
            places[-1].put(pieces := given[f"piece {index}"], ids)
            if has_types:
                places[-1].put(torch.full_like(pieces, type_id, dtype=torch.int64), types)
        before = before + (1 if index is None else kept[index])
    rows = _ragged("ids", ids, lengths) | (_ragged("types", types, lengths) if has_types else {})
    if "word_number" in given:
        flags = IN_WORD + (given["word_number"] >= 0).long()
        rows |= _ragged("word_flags", places[0].framed(flags), lengths)
    return rows, places


def _labels(given: Rows, name: str, place: _Place, framing: Framing, vocab: Vocab) -> Rows:
    if framing.task != "tagging":
        return {name: given[name]}
    if isinstance(framing.frame, WordFrame):
        outside = vocab[LABELS].index(OUTSIDE_TAG) if framing.frame.wraps else None
        return _ragged(name, place.framed(given[name], PAD, None if outside is None else (outside,) * 2), place.lengths)
    words = given["word_number"].long()
    first_tags = spread(offsets_of(given[f"{name}.lengths"])[:-1], place.given, len(words))
    tags = torch.where(words >= 0, given[name][first_tags + words.clamp(min=0)], IGNORED)
    return _ragged(name, place.framed(tags, IGNORED), place.lengths)


def _passage(given: Rows, place: _Place) -> Rows:
    rows: Rows = {}
    for name in ("begins", "ends"):
        rows |= _ragged(name, place.framed(given[name]), place.lengths)
    if "first" in given:
        first, last = (given[name].long() - place.skipped for name in ("first", "last"))
        whole = (first >= 0) & (last < place.kept)
        rows |= {"first": torch.where(whole, first + place.before, IGNORED)}
        rows |= {"last": torch.where(whole, last + place.before, IGNORED)}
    return rows
