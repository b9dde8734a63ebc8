"""The fast word tokenizer against NLTK, and BPE against its plain definition."""

import random
from itertools import pairwise

import nltk
import pytest

from batchmill.tokenizing.words import bpe, punkt, splitters

WORDS = """the The he He cat Dog Dr dr Mr U.S p.m etc Ph.D fig J Bach San Jose However may a I x 0 1 1990 3.5 1,000
cannot Gimme g\u0130mme gonna wanna more 'n n't don can t s re ve ll tis twas d ye e-mail well-Dr and/or zqzq zq é
\u0130 \xb2 _ 中文 e\u0301""".split()  # noqa: SIM905
MARKS = [*".....,,,?!;:'''\"\"()[]{}<>`*@#$%&-/«»“”\u2018\u2019„—"]
MARKS += ["...", "--", "''", "``", "'s", "n't", ".)", '."']
SPACES = [" "] * 30 + ["  ", "\n", "\t", "\xa0", " \n ", "\n\n", "\x1c", "\u2028"]


def random_text(rng):
    share_of_words = rng.choice([0.3, 0.5, 0.7])
    pieces = [rng.choice(WORDS if rng.random() < share_of_words else MARKS) for _ in range(rng.randrange(14))]
    text = "".join(piece + rng.choice(SPACES) * (rng.random() < 0.5) for piece in pieces)
    return rng.choice(SPACES) * (rng.random() < 0.05) + text


def untrained_word_tokenize(text):
    known = nltk.tokenize.punkt.PunktParameters()
    known.abbrev_types = set(punkt.ABBREVIATIONS)
    sentences = nltk.tokenize.punkt.PunktSentenceTokenizer(known).tokenize(text)
    return [word for sentence in sentences for word in nltk.word_tokenize(sentence, preserve_line=True)]


@pytest.mark.parametrize(("name", "reference"), [("nltk", nltk.word_tokenize), ("words", untrained_word_tokenize)])
def test_the_fast_tokenizer_equals_nltk(name, reference, with_nltk_data):
    rng = random.Random(name)
    texts = [random_text(rng) for _ in range(5000)]
    rows = splitters.splitter(name, splitters.data_for(name))(texts).rows()
    for text, tokens in zip(texts, rows, strict=True):
        assert tokens == reference(text), text
        slices = [text[begin:end] for begin, end in splitters.spans_of(name, text, tokens)]
        assert "".join(slices) == "".join(text.split())
        assert all(piece == token or token in ("``", "''") for piece, token in zip(slices, tokens, strict=True))


def plainly_merged(word, ranks):
    pieces = [*word[:-1], word[-1] + "</w>"]
    while listed := [pair for pair in pairwise(pieces) if pair in ranks]:
        best, merged = min(listed, key=ranks.get), []
        while pieces:
            taken = 2 if tuple(pieces[:2]) == best else 1
            merged.append("".join(pieces[:taken]))
            del pieces[:taken]
        pieces = merged
    return pieces


def test_bpe_equals_its_definition_for_merges_in_any_order():
    rng = random.Random(0)
    parts = ["a", "b", "aa", "ab", "ba", "bb", "aab", "aba"]
    pairs = [(left, right + end) for left in parts for right in parts for end in ("", "</w>")]
    for _ in range(50):
        ranks = {pair: rank for rank, pair in enumerate(rng.sample(pairs, 50))}
        for word in ("".join(rng.choices("aab", k=rng.randint(1, 14))) for _ in range(40)):
            assert bpe.pieces_of(word, ranks) == plainly_merged(word, ranks)


@pytest.mark.parametrize("text", [b"#version: 0.2\na b\nc d\n", b"\xef\xbb\xbfa b\r\n\r\nc d"])
def test_a_merges_file_loses_no_pair(tmp_path, text):
    assert bpe.read_merges(tmp_path, text) == [["a", "b"], ["c", "d"]]
