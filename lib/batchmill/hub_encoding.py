"""Texts to ids, by a Hugging Face tokenizer's backend and without special tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from batchmill.cache.columns import Array, Ragged, run_indices, strings

Text = str | list[str]  # a list is split into words already
_BERT = ["BertNormalizer", "BertPreTokenizer", "WordPiece"]


def encodings_of(backend: Any, texts: Sequence[Text], with_positions: bool) -> list[Any]:
    """Each distinct text is tokenized once. Words and offsets cost extra time."""
    encode = backend.encode_batch if with_positions else backend.encode_batch_fast
    keys = [text if isinstance(text, str) else tuple(text) for text in texts]
    found: dict[object, Any] = {}
    for is_split in (False, True):
        if distinct := list(dict.fromkeys(key for key in keys if isinstance(key, tuple) == is_split)):
            found |= dict(zip(distinct, encode(distinct, is_split, add_special_tokens=False), strict=True))
    return [found[key] for key in keys]


def token_ids(backend: Any, texts: Sequence[Text]) -> Ragged:
    units, of_text = _units(backend, texts)
    ids = Ragged.of_integers([encoding.ids for encoding in encodings_of(backend, units, with_positions=False)])
    return _put_together(ids, of_text) if of_text else ids


def ids_and_words(backend: Any, texts: Sequence[Text]) -> tuple[Ragged, Ragged]:
    """With the ids comes, for each piece, the number of the word that it starts, or -1 if it continues one."""
    units, of_text = _units(backend, texts)
    encodings = encodings_of(backend, units, with_positions=True)
    ids, words = (
        Ragged.of_integers([one.ids for one in encodings]),
        Ragged.of_integers([one.word_ids for one in encodings]),
    )
    starts: Array = np.diff(words.values, prepend=-1) != 0
    starts[words.offsets[:-1][words.lengths > 0]] = True
    if of_text:
        ids, starts = _put_together(ids, of_text), _put_together(Ragged(starts, ids.offsets), of_text).values
        so_far = np.append(0, starts.cumsum())
        words = Ragged(so_far[:-1] - so_far[ids.offsets[:-1]].repeat(ids.lengths), ids.offsets)
    return ids, Ragged(np.where(starts, words.values, -1), ids.offsets)


def _units(backend: Any, texts: Sequence[Text]) -> tuple[Sequence[Text], Ragged | None]:
    """What to tokenize, and each text's units if they are not the texts themselves. Most words of a shard repeat."""
    if not texts or not _stops_at_spaces(backend) or not all(isinstance(text, str) for text in texts):
        return texts, None
    split = pc.split_pattern(strings(texts), " ")  # type: ignore[arg-type]
    words = split.flatten().dictionary_encode()
    return words.dictionary.to_pylist(), Ragged(words.indices.to_numpy(), split.offsets.to_numpy())


def _stops_at_spaces(backend: Any) -> bool:
    """BERT's tokenizer treats what stands between two spaces on its own, unless an added token reaches across."""
    return [
        type(step).__name__ for step in (backend.normalizer, backend.pre_tokenizer, backend.model)
    ] == _BERT and all(
        token.content.isascii() and token.content.isprintable() and " " not in token.content
        for token in backend.get_added_tokens_decoder().values()
    )


def _put_together(of_unit: Ragged, of_text: Ragged) -> Ragged:
    lengths = of_unit.lengths[of_text.values]
    values = of_unit.values[run_indices(of_unit.offsets[of_text.values], lengths)]
    return Ragged(values, np.append(0, lengths.cumsum())[of_text.offsets])
