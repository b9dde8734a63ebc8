"""A sentencepiece model with the ids of fairseq and XLM-R, which Transformers 5 no longer gives for such a file."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from batchmill.columns.arrays import Ragged

MODEL_FILE = "tokenizer/sentencepiece.model"
SUFFIXES = (".spm", ".model")


class PieceTokenizer:
    """A piece's id is sentencepiece's plus 1. Its members have the names of a Transformers tokenizer's."""

    bos_token_id, pad_token_id, eos_token_id, unk_token_id = range(4)
    cls_token_id, sep_token_id = bos_token_id, eos_token_id

    def __init__(self, model: bytes) -> None:
        """Raises ValueError unless these bytes are a model whose own special ids are the usual ones."""
        import sentencepiece

        self._model = sentencepiece.SentencePieceProcessor()
        try:
            self._model.LoadFromSerializedProto(model)
        except RuntimeError:
            raise ValueError("is not a sentencepiece model") from None
        if self._model.unk_id() != 0 or not all(map(self._model.is_control, (1, 2))):
            raise ValueError("should have the unknown piece, BOS and EOS as its ids 0, 1 and 2")
        self.mask_token_id = len(self._model) + 1
        self.vocab_size = len(self._model) + 2

    def __len__(self) -> int:
        return self.vocab_size

    def token_ids(self, texts: Sequence[str]) -> Ragged:
        """Each text's ids, without BOS and EOS."""
        pieces = {text: self._model.encode(text) for text in dict.fromkeys(texts)}
        ids = Ragged.of_integers([pieces[text] for text in texts])
        is_unknown = ids.values == 0
        return Ragged(np.where(is_unknown, self.unk_token_id, ids.values + 1), ids.offsets)

    def encode(self, text: str) -> list[int]:
        return [self.bos_token_id, *self.token_ids([text]).values.tolist(), self.eos_token_id]

    def decode(self, ids: Iterable[Any], skip_special_tokens: bool = True) -> str:
        """Special tokens are always left out; the argument is there for callers that pass it."""
        piece_ids = [int(token) - 1 for token in ids if self.unk_token_id < token < self.mask_token_id]
        return str(self._model.decode(piece_ids))

    def batch_decode(self, rows: Iterable[Iterable[Any]], skip_special_tokens: bool = True) -> list[str]:
        return [self.decode(row) for row in rows]
