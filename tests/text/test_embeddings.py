import gzip
import math
import struct
import tracemalloc

import numpy as np
import pytest
import torch

from batchmill.tokenizing.embeddings import read_vectors
from tests.text.data import build, notes, refusal, tsv

GOOD, ZEBRA = [4.0, 5.0, 6.0], [1.0, 2.0, 3.0]


def files(vectors, text="Good film", name="vectors"):
    return {"train.tsv": tsv(("text", "label"), (text, "a")), name: vectors}


def by_word(cache):
    return dict(zip(cache.vocab["word"], cache.embeddings.tolist(), strict=True))


def binary(*entries, end=b"\n", count=None):
    rows = [word + b" " + struct.pack("<3f", *vector) + end for word, vector in entries]
    return b"%d 3\n" % (count or len(rows)) + b"".join(rows)


def test_glove_words_may_hold_spaces(tmp_path):
    glove = "at 1 2 3\n. 4 5 6\nat the door 7 7 7\n.\xa0.\xa0. 8 8 8\nx\x85y 9 9 9\nhome 0.5 0.25 -1\n"
    cache = build(tmp_path, files(glove, "at home ."), embeddings="vectors")
    found = by_word(cache)
    assert [found[word] for word in ("at", "home", ".", "<pad>")] == [[1, 2, 3], [0.5, 0.25, -1], [4, 5, 6], [0, 0, 0]]
    assert (cache.embeddings.dtype, cache.info["embedding_dim"]) == (torch.float32, 3)
    assert "vectors for 3 of 3" in notes(cache)
    assert (
        by_word(build(tmp_path, files(glove, "at"), embeddings="vectors", all_embedding_words=True))["at the door"]
        == [7] * 3
    )


@pytest.mark.parametrize(
    ("name", "vectors"),
    [
        ("vectors", "3 3\nzebra 1 2 3 \ngood 4 5 6 \ngood 0 0 0 \napple 7 8 9 \n"),
        ("vectors", "\ufeffzebra 1 2 3\r\ngood 0 0 0\r\n\r\napple 7 8 9\r\ngood 4 5 6"),
        ("vectors", binary((b"zebra", ZEBRA), (b"go\xffod", GOOD), (b"good", ZEBRA), (b"apple", [7, 8, 9]))),
        ("v.gz", gzip.compress(binary((b"zebra", ZEBRA), (b"good", GOOD), (b"apple", [7, 8, 9]), end=b""))),
    ],
    ids=["word2vec, first wins", "GloVe, last wins", "binary", "packed binary without newlines"],
)
def test_all_words_follow_in_file_order_and_builds_repeat(tmp_path, monkeypatch, name, vectors):
    monkeypatch.setattr("batchmill.kinds.text.vocab.VECTOR_PART_BYTES", 24)
    monkeypatch.setattr("batchmill.tokenizing.embeddings.BLOCK_BYTES", 24)
    caches = [
        build(tmp_path / run, files(vectors, name=name), embeddings=name, all_embedding_words=True, max_vocab=2)
        for run in "ab"
    ]
    found = by_word(caches[0])
    assert caches[0].vocab["word"][4:] == ["Good", "film", "zebra", "good", "apple"]
    assert found["Good"] == found["good"] == GOOD
    assert all(0 < abs(value) <= 1 for value in found["film"])
    assert found == by_word(caches[1])


def test_missing_words_get_variance_one_over_the_width(tmp_path):
    text = " ".join(f"w{number}" for number in range(200))
    rows = build(tmp_path, files("w0" + " 0" * 100, text), embeddings="vectors").embeddings[5:]
    assert rows.abs().max() <= math.sqrt(3 / 100)
    assert (float(rows.mean()), float(rows.var())) == pytest.approx((0, 0.01), abs=0.002)
    assert len(rows.unique(dim=0)) == 199


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ("2 3\nhund 1 2 3\nkatze 4 5 6\n", "no vocabulary word has a vector"),
        ("zebra 1 2 3\nbroken 1\ngood 4 5\n", 'line 3: the vector of "good" should be 3 finite numbers'),
        ("zebra 1 2 3\nfilm 0.1 0.2 0.3 0.4\n", 'line 2: the vector of "film"'),
        ("2 3\ngood 4 5,0 6\nzebra 1 2 3\n", 'line 2: the vector of "good"'),
        ("zebra 1 2 3\ngood 4 nan 6\n", 'line 2: the vector of "good"'),
        (binary((b"good", GOOD), count=2), "breaks off in vector 2 of 2"),
        ("good\t4\t5\t6\n", "line 1: should be a word and its numbers"),
        ("", "should be a word and its numbers"),
        (struct.pack("<i", 793712314) + b"junk", "cannot read this fastText model"),
    ],
)
def test_wrong_vectors(tmp_path, vectors, message):
    said = refusal(tmp_path, files(vectors), embeddings="vectors")
    assert "data/vectors" in said
    assert message in said


def test_a_fasttext_model_is_read_through_gensim(tmp_path, monkeypatch):
    from gensim.models import fasttext

    model = fasttext.FastText([["good", "film"]], vector_size=4, min_count=1, bucket=10, workers=1)
    fasttext.save_facebook_model(model, str(tmp_path / "model"))
    given = files((tmp_path / "model").read_bytes())
    assert by_word(build(tmp_path, given, embeddings="vectors"))["Good"] == pytest.approx(model.wv["good"].tolist())
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert ".vec file" in refusal(tmp_path / "again", given, embeddings="vectors")


def test_only_the_wanted_rows_take_memory(tmp_path):
    path = tmp_path / "vectors"
    path.write_text("".join(f"w{number}{' 0.25' * 200}\n" for number in range(20_000)))
    tracemalloc.start()
    with path.open("rb") as file:
        vectors = read_vectors(path, file, {"w7", "other"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(vectors.pop("w7"), [0.25] * 200)
    assert not vectors
    assert peak < path.stat().st_size / 10
