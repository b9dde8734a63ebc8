"""Raw texts to tokens, and tokens to the vocabulary's ids."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow

from batchmill.columns.arrays import Array, Columns, Ragged, Strings, strings
from batchmill.columns.padding import windows_at
from batchmill.kinds.visual_dialog.tables import TEXTS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing.vocabulary import ids_in
from batchmill.tokenizing.words import splitters
from batchmill.tokenizing.words.punkt import PunktData
from batchmill.tokenizing.words.tokens import Tokens

UNKNOWN = "UNK"


@dataclass(frozen=True)
class Tokenized:
    """One part of a pool, or of the captions."""

    ids: Blob
    spellings: Blob


@shard("batchmill.kinds.visual_dialog.tokenizing.save_punkt")
def save_punkt(out: Output, *, data: PunktData | None) -> Facts:
    out.file("punkt", orjson.dumps(data))
    return {}


@shard("batchmill.kinds.visual_dialog.tokenizing.tokenize_shard")
def tokenize_shard(out: Output, *, texts: Blob, name: str, punkt: Blob) -> Facts:
    split = splitters.splitter(name, punkt.json())
    tokens = split(texts.view()["text"].to_pylist())
    out.part("ids", {"ids": tokens.ids})
    out.part("spellings", {"spelling": tokens.spellings})
    return {}


def joined(parts: Sequence[Tokenized]) -> Tokens:
    """With an empty text at the end, which the position -1 then names."""
    spellings = [strings([]), *(part.spellings.view()["spelling"] for part in parts)]
    rows = []
    for part, first in zip(parts, np.cumsum(list(map(len, spellings))), strict=False):
        ids = part.ids.view()["ids"]
        rows.append(Ragged(ids.values.astype(np.int32) + np.int32(first), ids.offsets))
    empty = Ragged.from_lengths(np.empty(0, np.int32), [0])
    return Tokens(Ragged.join([*rows, empty]), pyarrow.concat_arrays(spellings))


def _words(vocab: Blob) -> Strings:
    """Without padding, START and END, which no text can spell."""
    return strings(vocab.json()["word"][1:-2])


def _numbered(name: str, parts: Sequence[Tokenized], words: Strings, width: int) -> Columns:
    """A matrix of ids with the lengths, for each text and the empty one after them."""
    tokens = joined(parts)
    ids = ids_in(words, tokens.spellings, words.index(UNKNOWN).as_py()).astype(np.int32) + 1
    lengths = tokens.ids.lengths.clip(max=width)
    matrix: Array = windows_at(ids[tokens.ids.values], tokens.ids.offsets[:-1], width)
    matrix *= np.arange(width) < lengths[:, None]
    return {name: matrix, f"{name}_len": lengths}


@shard("batchmill.kinds.visual_dialog.tokenizing.number_pools")
def number_pools(
    out: Output, *, questions: Sequence[Tokenized], answers: Sequence[Tokenized], vocab: Blob, widths: Sequence[int]
) -> Facts:
    words = _words(vocab)
    out.part("ques", _numbered("ques", questions, words, widths[0]))
    out.part("ans", pool := _numbered("ans", answers, words, widths[1]))
    out.part("pool", {"opt": pool["ans"][:-1], "opt_len": pool["ans_len"][:-1]})
    return {}


@shard("batchmill.kinds.visual_dialog.tokenizing.number_dialogs")
def number_dialogs(
    out: Output, *, dialogs: Blob, ques: Blob, ans: Blob, captions: Tokenized, vocab: Blob, width: int
) -> Facts:
    rows = dialogs.view()
    pools = {
        "question": ques.view(),
        "answer": ans.view(),
        "caption": _numbered("cap", [captions], _words(vocab), width),
    }
    out.part("tokens", {name: column[rows[key]] for key, pool in pools.items() for name, column in pool.items()})
    return {"texts": TEXTS}
