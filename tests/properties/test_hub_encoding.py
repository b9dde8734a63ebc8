"""Tokenizing each distinct word once, or a long text in segments, gives what tokenizing whole texts gives."""

import random
from itertools import pairwise

import pytest
from tokenizers import pre_tokenizers
from transformers import AutoTokenizer

from batchmill.tokenizing import hub_encoding, long_texts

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
    assert hub_encoding.stops_at_spaces(backend) == by_word
    pieces = hub_encoding.pieces_of(backend, texts, hub_encoding.WORD_STARTS)
    expected = tokenizer(texts, add_special_tokens=False)["input_ids"]
    assert rows(pieces.ids) == rows(hub_encoding.token_ids(backend, texts)) == expected
    monkeypatch.setattr(hub_encoding, "stops_at_spaces", lambda _: False)
    assert pieces.details.tolist() == hub_encoding.pieces_of(backend, texts, hub_encoding.WORD_STARTS).details.tolist()


@pytest.mark.parametrize("alphabet", [PIECES, ["\u4e2d", "\u6587", "\u5b57", "\u3002"]], ids=["mixed", "no spaces"])
@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small", "one long word"]
)
def test_a_long_text_in_segments_gives_the_tokens_of_the_whole(monkeypatch, name, alphabet):
    for module in (long_texts, hub_encoding):
        monkeypatch.setattr(module, "SEGMENT_CHARS", 700)
    monkeypatch.setattr(hub_encoding, "CALL_CHARS", 3000)
    backend = AutoTokenizer.from_pretrained(name if "/" in name else "openai-community/gpt2").backend_tokenizer
    if "/" not in name:  # as Llama 2 has it: merges may reach across any space
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
    rng = random.Random(0)
    texts = ["".join(rng.choices(alphabet, k=size)) for size in (5000, 3, 0, 3000)]
    whole = backend.encode_batch(texts, add_special_tokens=False)
    starts = [word != before for one in whole for before, word in pairwise([None, *one.word_ids])]
    spans = [list(span) for one in whole for span in one.offsets]
    for detail, expected in ((hub_encoding.WORD_STARTS, starts), (hub_encoding.SPANS, spans)):
        pieces = hub_encoding.pieces_of(backend, texts, detail)
        assert (rows(pieces.ids), pieces.details.tolist()) == ([one.ids for one in whole], expected)
    assert rows(hub_encoding.token_ids(backend, texts)) == [one.ids for one in whole]
    if alphabet is PIECES:
        monkeypatch.setattr(long_texts, "MAX_UNCUT_CHARS", 5000)
        assert len(texts[0]) > 20_000
        hub_encoding.check_length(backend, texts[0], None)
