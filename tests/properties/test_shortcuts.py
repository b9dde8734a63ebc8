"""The quicker ways to tokenize give the tokenizer's own ids, and are given up if they do not."""

import random
import string
import sys
import unicodedata
from itertools import pairwise

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from batchmill.columns.arrays import Ragged
from batchmill.tokenizing import byte_pairs, shortcuts, word_piece
from batchmill.tokenizing.hub_encoding import WORD_STARTS, pieces_of, token_ids

BERT, GPT_2 = "google-bert/bert-base-uncased", "openai-community/gpt2"
ODD_SPACES = "\t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000"
SPACES = [*" " * 12, "  ", "   ", "\r\n", "\n\n", *ODD_SPACES]
WORDS = [
    *("the", "The", "Unaffable", "HTTPServer", "don't", "I'LL", "we'Re", "'\u017f", "3.14", "1234567", "x" * 101),
    *("caf\u00e9", "cafe\u0301", "\u0130", "\u212a", "\u039f\u0394\u039f\u03a3", "\u0434\u0430", "\u4e2d\u6587"),
    *("\ud55c", "\u1112\u1161\u11ab", "\u0645\u0631\u062d\u0628\u0627", "\u0928\u092e\u0938\u094d"),
    *("\u0e44\u0e17\u0e22", "\u0663", "\u00bd", "\u06e0\u07fd", "\ufeff", "\ufffd"),
    *("\U0001f600", "\U0001f468\u200d\U0001f469", "\u2764\ufe0f"),
    *("\x00", "\x7f", "##ing", "[SEP]", "[mask]", "<|endoftext|>", "<mask>", "</s>", "<|im_end|>"),
    *("covid", "COVID", "new-york", "<left>", "<right>", "solo", "<Raw>", "<raw>", "a+b"),
]
ADDED = [
    *("covid", "new-york", "a+b"),
    AddedToken("<left>", lstrip=True),
    AddedToken("<right>", rstrip=True),
    AddedToken("solo", single_word=True),
    AddedToken("<Raw>", normalized=False),
]
# The two planes that hold every script, and some of each other plane. Surrogates are no characters.
CHARACTERS = list(map(chr, [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, sys.maxunicode, 101)]))
LETTERS = [letter for letter in CHARACTERS if unicodedata.category(letter) not in ("Cn", "Co")]


def split_first(pattern, normalizer=None, ignore_merges=False):
    backend = Tokenizer.from_pretrained(GPT_2)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    backend.normalizer = normalizer
    backend.model.ignore_merges = ignore_merges
    return backend


def with_prefix_space():
    backend = Tokenizer.from_pretrained(GPT_2)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return backend


MADE = {
    "as Llama 3": lambda: split_first(byte_pairs.LLAMA_3_PATTERN, ignore_merges=True),
    "as Qwen 2": lambda: split_first(byte_pairs.QWEN_2_PATTERN, normalizers.NFC()),
    "with a prefix space": with_prefix_space,
}
BYTE_LEVEL = [GPT_2, "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct", *MADE]
WORD_PIECE = [BERT, "google-bert/bert-base-cased"]


def load(name):
    return MADE[name]() if name in MADE else Tokenizer.from_pretrained(name)


def slow(name):
    return pytest.param(name, marks=pytest.mark.slow)


def mixed_texts(count):
    rng = random.Random(0)
    sorts = [SPACES, SPACES, WORDS, WORDS, string.punctuation, string.ascii_letters, LETTERS]
    return ["".join(map(rng.choice, rng.choices(sorts, k=rng.randrange(24)))) for _ in range(count)]


def rows(ragged):
    return [ragged.values[start:stop].tolist() for start, stop in pairwise(ragged.offsets)]


def own_ids(backend, texts):
    return [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]


def assert_same_by_shortcut(backend, texts):
    assert rows(token_ids(backend, texts)) == own_ids(backend, texts)
    used = shortcuts._shortcuts_of(backend)
    assert used.is_trusted and vars(used).keys() & {"plain_words", "byte_pairs"}


@pytest.mark.parametrize(("added", "splits_special"), [([], False), (ADDED, False), (ADDED, True)])
@pytest.mark.parametrize("name", [GPT_2, BERT, *map(slow, BYTE_LEVEL[1:] + WORD_PIECE[1:])])
def test_ids_equal_the_tokenizers_own(name, added, splits_special):
    backend = load(name)
    backend.add_tokens(added)
    backend.encode_special_tokens = splits_special
    assert_same_by_shortcut(backend, mixed_texts(3000))


@pytest.mark.parametrize("name", WORD_PIECE)
def test_word_starts_equal_the_tokenizers_own(name):
    backend, texts = load(name), mixed_texts(2000)
    backend.add_tokens(ADDED)
    whole = backend.encode_batch(texts, add_special_tokens=False)
    starts = [word != before for one in whole for before, word in pairwise([None, *one.word_ids])]
    assert pieces_of(backend, texts, WORD_STARTS).details.tolist() == starts


@pytest.mark.parametrize("word", ["", " ", "\u00e9"])
def test_texts_without_any_plain_word(monkeypatch, word):
    monkeypatch.setattr(shortcuts, "LEAST_WORDS", 0)
    assert_same_by_shortcut(load(BERT), [word, word * 2])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*BYTE_LEVEL, BERT])
def test_every_character(name):
    """Two libraries may follow two versions of Unicode."""
    assert_same_by_shortcut(load(name), [f"a{one}'s  {one}12" for one in CHARACTERS])


@pytest.mark.slow
@pytest.mark.parametrize("name", BYTE_LEVEL)
def test_every_token_and_long_runs(name):
    backend, rng = load(name), random.Random(0)
    tokens = backend.decode_batch([[number] for number in range(backend.get_vocab_size())], skip_special_tokens=False)
    glued = ["".join(rng.choices(tokens, k=3)) for _ in range(10_000)]
    runs = [unit * 20_000 for unit in ("a", "ab", " ", "\n", "7", "=", "\u4e2d")]
    assert_same_by_shortcut(backend, [*tokens, *glued, *runs, "".join(mixed_texts(2000))])


def test_an_untested_set_up_is_left_to_the_tokenizer():
    texts = mixed_texts(3000)
    for backend in (split_first(r"\w+"), split_first(byte_pairs.QWEN_2_PATTERN, normalizers.NFKC())):
        assert shortcuts.byte_pair_ids(backend, texts) is None
    assert shortcuts.byte_pair_ids(load("google-t5/t5-small"), texts) is None


def shifted(ids):
    return Ragged(ids.values + 1, ids.offsets)


def refuse(_):
    raise ValueError("unsupported")


@pytest.mark.parametrize(
    ("name", "shortcut", "spoil"),
    [
        (GPT_2, byte_pairs.BytePairs, shifted),
        (GPT_2, byte_pairs.BytePairs, refuse),
        (BERT, word_piece.PlainWords, lambda encoded: encoded._replace(ids=shifted(encoded.ids))),
    ],
)
def test_a_shortcut_that_goes_wrong_is_given_up(monkeypatch, caplog, name, shortcut, spoil):
    encode = shortcut.encode
    monkeypatch.setattr(shortcut, "encode", lambda self, texts: spoil(encode(self, texts)))
    backend, texts = load(name), mixed_texts(3000)
    for _ in range(2):
        assert rows(token_ids(backend, texts)) == own_ids(backend, texts)
    assert caplog.text.count("the tokenizer itself is used") == 1
