"""The vocabulary: counted from raw dialogs, or read from a params file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow
import pyarrow.compute as pc

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.columns.arrays import Columns
from batchmill.errors import BadRow, InputError, quoted
from batchmill.kinds.visual_dialog.tokenizing import UNKNOWN, Tokenized, joined
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import read_document, text, whole
from batchmill.sources.inputs import InputFile
from batchmill.tokenizing.vocabulary import merge_counts

VOCAB = "vocab"  # the stage
PAD, START, END = "<PAD>", "<START>", "<END>"


@dataclass(frozen=True)
class Counted:
    """One split's texts. There are captions for each piece of dialogs, or for none."""

    questions: Sequence[Tokenized]
    answers: Sequence[Tokenized]
    captions: Sequence[Tokenized]
    dialogs: Sequence[Blob]


@shard("batchmill.kinds.visual_dialog.vocab.count_words")
def count_words(out: Output, *, splits: Sequence[Counted], threshold: int) -> Facts:
    counts = merge_counts(piece for split in splits for piece in _uses(split))
    pairs = zip(counts["item"].to_pylist(), counts["count"].tolist(), strict=True)
    words = [word for word, count in pairs if count >= threshold or word == UNKNOWN]
    return _write(out, words if UNKNOWN in words else [*words, UNKNOWN])


def _uses(split: Counted) -> Iterator[Columns]:
    """Each piece's words in order of first use, with their counts."""
    groups = [split.questions, split.answers, *([part] for part in split.captions)]
    firsts = np.cumsum([0, *(sum(part.ids.rows for part in group) for group in groups)])
    tokens = joined([part for group in groups for part in group])
    for number, blob in enumerate(split.dialogs):
        rows = blob.view()
        pairs = np.stack([rows["question"], rows["answer"]], 2).astype(np.int64)
        texts = np.where(pairs < 0, -1, pairs + firsts[:2]).reshape(blob.rows, 2 * pairs.shape[1])
        if split.captions:
            texts = np.column_stack([rows["caption"] + firsts[2 + number], texts])
        used = pc.value_counts(pyarrow.array(tokens.ids.take(texts[texts >= 0]).values))
        yield {"item": tokens.spellings.take(used.field("values")), "count": used.field("counts").to_numpy()}


def read_params(file: InputFile) -> dict[str, Any]:
    if not isinstance(params := read_document(file), dict) or not isinstance(params.get("word2ind"), dict):
        raise InputError(f"{file.path} is no params file: it should be an object with `word2ind`")
    return params


@shard("batchmill.kinds.visual_dialog.vocab.given_words")
def given_words(out: Output, *, params: InputFile, needs_unknown: bool) -> Facts:
    given, words = read_params(params)["word2ind"], dict[int, str]()
    try:
        for word, value in given.items():
            number = whole(value, f"word2ind[{quoted(text(word, 'word2ind'))}]")
            if not 1 <= number <= len(given) or words.setdefault(number, word) != word:
                raise BadRow(
                    f"{quoted(word)} has the id {number}" + f", as has {quoted(words.get(number))}" * (number in words)
                )
    except BadRow as error:
        raise InputError(f"{params.path}: {error}. The ids should be 1 to {len(given):,}, once each.") from None
    if needs_unknown and UNKNOWN not in given:
        raise InputError(f"{params.path} has no word `{UNKNOWN}`, which raw dialogs need for words outside it")
    return _write(out, [words[number] for number in sorted(words)])


def _write(out: Output, words: Sequence[str]) -> Facts:
    out.file(VOCAB_FILE, orjson.dumps({"word": [PAD, *words, START, END]}))
    return {"words": len(words)}
