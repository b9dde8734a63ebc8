import random

from tokenizers import Tokenizer

from batchmill.kinds.chat.pieces import located_pieces
from batchmill.tokenizing.hub_encoding import SPANS, pieces_of
from tests.chat.data import TOKENIZER


def test_tokenizing_by_word_changes_no_id_and_no_extent():
    backend, rng = Tokenizer.from_file(str(TOKENIZER / "tokenizer.json")), random.Random(0)
    bits = [" ", " ", "\n", "\t", "\xa0", "the", "lives", "'s", "12", "?", "é", "🦉", "<|end|>"]
    texts = ["".join(rng.choices(bits, k=count % 30)) for count in range(300)]
    quick, plain = located_pieces(backend, texts), pieces_of(backend, texts, SPANS)
    assert quick.ids.offsets.tolist() == plain.ids.offsets.tolist()
    assert quick.ids.values.tolist() == plain.ids.values.tolist()
    assert quick.details.tolist() == plain.details.tolist()
