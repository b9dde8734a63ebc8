"""The vocab step: the words are counted or read from a params file, and the tokens get their ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow
import pyarrow.compute as pc

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns, Strings, strings
from batchmill.columns.padding import windows_at
from batchmill.errors import BadRow, InputError, quoted
from batchmill.kind.fingerprints import fingerprints, text_hashes
from batchmill.kinds.visual_dialog.indexing import TextFacts
from batchmill.kinds.visual_dialog.raw_file import ABSENT
from batchmill.kinds.visual_dialog.tables import TEXTS, UNKNOWN, vocabulary_of, words_in
from batchmill.kinds.visual_dialog.tokenizing import Tokenized, joined_tokens
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import read_document
from batchmill.sources.inputs import InputFile
from batchmill.sources.values import text, whole
from batchmill.tokenizing.vocabulary import ids_in, merge_counts

# The vocabulary


@dataclass(frozen=True)
class VocabFacts:
    words: int  # without padding, START and END


@dataclass(frozen=True)
class SplitTexts:
    """What one split adds to the word counts."""

    questions: Sequence[Tokenized]
    answers: Sequence[Tokenized]
    captions: Sequence[Tokenized]  # a part for each piece of dialogs, or none if captions do not count
    dialogs: Sequence[Blob]


@shard("batchmill.kinds.visual_dialog.vocab.count_words")
def count_words(out: Output, *, splits: Sequence[SplitTexts], threshold: int) -> VocabFacts:
    counts = merge_counts(piece for split in splits for piece in _counts_by_piece(split))
    pairs = zip(counts["item"].to_pylist(), counts["count"].tolist(), strict=True)
    words = [word for word, count in pairs if count >= threshold or word == UNKNOWN]
    if UNKNOWN not in words:
        words.append(UNKNOWN)
    return _write_vocab(out, words)


def _counts_by_piece(split: SplitTexts) -> Iterator[Columns]:
    """Each piece's words in order of first use, with their counts. A text counts each time that a round uses it."""
    tokens = joined_tokens([*split.questions, *split.answers, *split.captions])
    first_answer = sum(part.ids.rows for part in split.questions)
    first_caption = first_answer + sum(part.ids.rows for part in split.answers)
    for number, piece in enumerate(split.dialogs):
        dialogs = piece.view()
        # For each dialog, the positions of its texts in `tokens`, in the order in which they are spoken.
        pairs = np.stack([dialogs["question"], dialogs["answer"]], 2).astype(np.int64)
        texts = np.where(pairs == ABSENT, ABSENT, pairs + np.array([0, first_answer]))
        texts = texts.reshape(piece.rows, 2 * pairs.shape[1])
        if split.captions:
            texts = np.column_stack([dialogs["caption"] + np.int64(first_caption), texts])
            first_caption += split.captions[number].ids.rows
        used = pc.value_counts(pyarrow.array(tokens.ids.take(texts[texts != ABSENT]).values))
        yield {"item": tokens.spellings.take(used.field("values")), "count": used.field("counts").to_numpy()}


@shard("batchmill.kinds.visual_dialog.vocab.given_words")
def given_words(out: Output, *, params: InputFile, needs_unknown: bool) -> VocabFacts:
    ids = read_params(params)["word2ind"]
    try:
        words = _words_by_id(ids)
    except BadRow as error:
        raise InputError(f"{params.path}: {error}. The ids should be 1 to {len(ids):,}, once each.") from None
    if needs_unknown and UNKNOWN not in ids:
        raise InputError(f"{params.path} has no word `{UNKNOWN}`, which raw dialogs need for words outside it")
    return _write_vocab(out, words)


def read_params(file: InputFile) -> dict[str, Any]:
    """The JSON that visdial-rl's preprocessing writes beside its HDF5."""
    params = read_document(file)
    if not isinstance(params, dict) or not isinstance(params.get("word2ind"), dict):
        raise InputError(f"{file.path} is no params file: it should be an object with `word2ind`")
    return params


def _words_by_id(ids: Mapping[str, object]) -> list[str]:
    words: dict[int, str] = {}
    for word, given_id in ids.items():
        word_id = whole(given_id, f"word2ind[{quoted(text(word, 'word2ind'))}]")
        if not 1 <= word_id <= len(ids):
            raise BadRow(f"{quoted(word)} has the id {word_id}")
        if word_id in words:
            raise BadRow(f"{quoted(word)} has the id {word_id}, as has {quoted(words[word_id])}")
        words[word_id] = word
    return [words[word_id] for word_id in sorted(words)]


def _write_vocab(out: Output, words: Sequence[str]) -> VocabFacts:
    out.file(VOCAB_FILE, orjson.dumps({"word": vocabulary_of(words)}))
    return VocabFacts(len(words))


# Tokens to word ids


class PoolWidths(NamedTuple):
    """The most tokens that are kept of a text."""

    question: int
    answer: int


@shard("batchmill.kinds.visual_dialog.tokenizing.number_pools")
def number_pools(
    out: Output, *, questions: Sequence[Tokenized], answers: Sequence[Tokenized], vocab: Blob, widths: PoolWidths
) -> None:
    words = _read_words(vocab)
    out.part("ques", _numbered("ques", questions, words, widths.question))
    numbered_answers = _numbered("ans", answers, words, widths.answer)
    out.part("ans", numbered_answers)
    # Options are the answers again, without the empty text at the end.
    out.part("pool", {"opt": numbered_answers["ans"][:-1], "opt_len": numbered_answers["ans_len"][:-1]})


@shard("batchmill.kinds.visual_dialog.tokenizing.number_dialogs")
def number_dialogs(
    out: Output, *, dialogs: Blob, ques: Blob, ans: Blob, captions: Tokenized, vocab: Blob, width: int
) -> TextFacts:
    """Look up the word ids of one piece's texts. `width` is the most tokens that are kept of a caption."""
    positions = dialogs.view()
    pools = {
        "question": ques.view(),
        "answer": ans.view(),
        "caption": _numbered("cap", [captions], _read_words(vocab), width),
    }
    tokens: dict[str, Array] = {}
    hashes = []
    for role, pool in pools.items():
        used = {name: column[positions[role]] for name, column in pool.items()}
        hashes.append(used.pop(TEXT_HASH))
        tokens |= used
    out.part("tokens", {**tokens, TEXT_HASH: fingerprints(hashes, dialogs.rows)})
    return TextFacts(list(TEXTS))


def _read_words(vocab: Blob) -> Strings:
    """Without padding, START and END, so that no text can spell those."""
    return strings(words_in(vocab.json()["word"]))


def _numbered(name: str, parts: Sequence[Tokenized], words: Strings, width: int) -> Columns:
    """A padded matrix of word ids, with lengths and hashes. It has a row for each text, and one for the empty text."""
    tokens = joined_tokens(parts)
    word_ids = ids_in(words, tokens.spellings, words.index(UNKNOWN).as_py()).astype(np.int32) + 1  # 0 is padding
    lengths = tokens.ids.lengths.clip(max=width)
    matrix: Array = windows_at(word_ids[tokens.ids.values], tokens.ids.offsets[:-1], width)
    # A window runs on into the next text. Multiplying by a mask is the quick way to clear that.
    matrix *= np.arange(width) < lengths[:, None]
    hashes = np.concatenate([*(part.ids.view()[TEXT_HASH] for part in parts), text_hashes([""])])
    return {name: matrix, f"{name}_len": lengths, TEXT_HASH: hashes}
