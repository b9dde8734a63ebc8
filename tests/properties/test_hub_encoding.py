"""Tokenizing each distinct word once gives what tokenizing whole texts gives."""

import random

import pytest
from transformers import AutoTokenizer

from batchmill import hub_encoding

PIECES = [
    *(" ", " ", " ", "  ", "\t", "\n", "\u00a0", "\u3000", "\u200b", "\x00", "\ufffd", "\u0301", "\u0327\u0301"),
    *("the", "Unaffable", "\u039f\u0394\u039f\u03a3", "\u0130", "caf\u00e9", "\u4e2d\u6587", "\ud55c", "\U0001f600"),
    *("[SEP]", "[MASK]", "[mask]", "[", "]", "don't", "3.14", "##ing", "a" * 101, "new", "york", "covid", "-"),
]


def rows(ragged):
    return [ragged.between(row, row + 1).values.tolist() for row in range(len(ragged))]


@pytest.mark.parametrize(
    ("name", "added", "by_word"),
    [
        ("google-bert/bert-base-uncased", [], True),
        ("google-bert/bert-base-cased", ["covid", "new-york"], True),
        ("google-bert/bert-base-uncased", ["new york"], False),
        ("FacebookAI/roberta-base", [], False),
    ],
)
def test_ids_and_words_equal_the_tokenizers_own(monkeypatch, name, added, by_word):
    (tokenizer := AutoTokenizer.from_pretrained(name)).add_tokens(added)
    backend, rng = tokenizer.backend_tokenizer, random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=rng.randrange(12))) for _ in range(3000)]
    assert hub_encoding._stops_at_spaces(backend) == by_word
    ids, words = hub_encoding.ids_and_words(backend, texts)
    expected = tokenizer(texts, add_special_tokens=False)["input_ids"]
    assert rows(ids) == rows(hub_encoding.token_ids(backend, texts)) == expected
    monkeypatch.setattr(hub_encoding, "_stops_at_spaces", lambda _: False)
    assert rows(words) == rows(hub_encoding.ids_and_words(backend, texts)[1])
