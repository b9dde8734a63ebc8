"""The tokenize step: raw texts to tokens, which each part numbers by itself until the vocabulary is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Ragged, strings
from batchmill.kind.fingerprints import text_hashes
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tokenizing.words import splitters
from batchmill.tokenizing.words.punkt import PunktData
from batchmill.tokenizing.words.tokens import Tokens


@dataclass(frozen=True)
class Tokenized:
    """One part of a pool, or of the captions. Its ids point into its own list of spellings."""

    ids: Blob
    spellings: Blob


@shard("batchmill.kinds.visual_dialog.tokenizing.save_punkt")
def save_punkt(out: Output, *, data: PunktData | None) -> None:
    """Put NLTK's sentence data in the store, where workers find it."""
    out.file("punkt", orjson.dumps(data))


@shard("batchmill.kinds.visual_dialog.tokenizing.tokenize_shard")
def tokenize_shard(out: Output, *, texts: Blob, name: str, punkt: Blob) -> None:
    tokenize = splitters.splitter(name, punkt.json())
    given = texts.view()["text"].to_pylist()
    tokens = tokenize(given)
    out.part("ids", {"ids": tokens.ids, TEXT_HASH: text_hashes(given)})
    out.part("spellings", {"spelling": tokens.spellings})


def joined_tokens(parts: Sequence[Tokenized]) -> Tokens:
    """The texts of all parts, and then an empty one, which the position `ABSENT` (-1) picks."""
    rows, spellings = [], [strings([])]
    first_id = 0
    for part in parts:
        ids = part.ids.view()["ids"]
        rows.append(Ragged(ids.values.astype(np.int32) + np.int32(first_id), ids.offsets))
        spellings.append(part.spellings.view()["spelling"])
        first_id += part.spellings.rows
    empty = Ragged.from_lengths(np.empty(0, np.int32), [0])
    return Tokens(Ragged.join([*rows, empty]), pyarrow.concat_arrays(spellings))
