"""Cleaning, vocabularies, lengths and targets, for the word tokenizers."""

import json
import random
from collections import Counter

import pytest
import torch

from tests.text.data import FILMS, bad_lines, build, jsonl, notes, refusal, spelled, tensors, tsv, whole

HEADER = ("text", "label")
SPECIALS = ["<pad>", "<start>", "<eos>", "<unk>"]


def texts(*cells):
    return [HEADER, *((cell, "x") for cell in cells)]


def test_cleaning_is_in_order_and_for_inputs_only(tmp_path):
    rows = [HEADER, ("\u3000\uff21\uff22 &AMP; Don\u2019t\xa0", " Yes\uff01")]
    cache = build(tmp_path, rows, lowercase=True, fix_unicode=True, fix_width=True, tokenizer="space")
    assert (spelled(cache), cache.info["labels"]) == (["^ ab & don't $"], ["Yes\uff01"])
    narrowed = build(tmp_path, texts("\uff21\u3000\uff5e"), fix_width=True, tokenizer="space")
    assert narrowed.vocab["word"][4:] == ["A\u3000~"]


def test_space_and_jieba_keep_what_lies_between_words(tmp_path):
    assert build(tmp_path, texts("a  b,"), tokenizer="space").vocab["word"][4:] == ["a", "", "b,"]
    assert build(tmp_path, texts("我爱 北京"), tokenizer="jieba").vocab["word"][4:] == ["我", "爱", " ", "北京"]


def test_stop_words_go_by_exact_match(tmp_path, with_nltk_data):
    assert spelled(build(tmp_path, texts("The film is a joy"), stopwords=True)) == ["^ The film joy $"]
    files = {"train.tsv": tsv(HEADER, ("a film", "O O")), "stop.txt": "\ufefffilm \r\n\r\n"}
    assert spelled(build(tmp_path, files, stopwords="stop.txt")) == ["^ a $"]
    tagged = build(tmp_path, files, stopwords="stop.txt", task="tagging")
    assert spelled(tagged) == ["a film"]
    assert "`stopwords` is ignored" in notes(tagged)


def test_vocabularies_equal_a_plain_count_whatever_the_shards(tmp_path, small_shards, small_parts, monkeypatch):
    rng = random.Random(0)

    def cell():
        return " ".join(f"w{int(rng.paretovariate(0.5)) % 300}" for _ in range(rng.randint(1, 9)))

    splits = {name: [(cell(), cell(), rng.choice("abc")) for _ in range(150)] for name in ("train", "dev")}
    files = {f"{name}.tsv": tsv(("a", "b", "label"), *rows) for name, rows in splits.items()}
    keys = {"inputs": ["b", "a"], "vocab_splits": ["dev", "train"], "chars": ["a"], "max_length": 4, "max_vocab": 90}
    in_one = build(tmp_path / "one", files, **keys, min_count=2)
    small_shards()
    monkeypatch.setattr("batchmill.tokenizing.vocabulary.FOLD_ITEMS", 10)
    cache = build(tmp_path / "many", files, **keys, min_count=2)
    assert cache.digest == in_one.digest

    cells = [cell.split() for name in ("dev", "train") for a, b, _ in splits[name] for cell in (b, a)]
    for name, items in (("word", cells), ("char", ["".join(cell) for cell in cells])):
        counts = Counter(item for cell in items for item in dict.fromkeys(cell))
        assert cache.vocab[name] == SPECIALS + [item for item, count in counts.most_common(90) if count >= 2]
    known = set(cache.vocab["word"])
    expected = [["^", *(w if w in known else "<unk>" for w in a.split()[:4]), "$"] for a, _, _ in splits["train"]]
    assert [row.rstrip("_ ").split() for row in spelled(cache, "a.word")] == expected
    assert [cache.trace("dev", at)[0]["line"] for at in range(150)] == list(range(2, 152))
    assert json.loads((cache.path / "vocab.json").read_text()) == cache.vocab


def test_a_token_spelled_like_a_special_one_gets_its_id(tmp_path):
    assert whole(build(tmp_path, texts("<eos> a <unk>"), tokenizer="space"))["text.word"] == [[1, 2, 4, 3, 2]]


def test_by_default_every_split_with_a_target_is_counted_but_predict(tmp_path):
    files = {
        "train.tsv": tsv(*texts("a")),
        "dev.tsv": tsv(*texts("b")),
        "predict.tsv": tsv(*texts("c")),
        "t": "text\nd",
    }
    cache = build(tmp_path, files, splits={"dev": "dev.tsv", "train": "train.tsv", "predict": "predict.tsv", "t": "t"})
    assert cache.vocab["word"][4:] == ["b", "a"]
    assert "split `t` has no targets" in notes(cache)


@pytest.mark.parametrize(
    ("given", "keys", "labels"),
    [
        (["10", "9", "-1.5", "9"], {}, ["-1.5", "9", "10"]),
        (["10", "9", "b", "B"], {}, ["10", "9", "B", "b"]),
        (["1", "01", "NA"], {}, ["01", "1", "NA"]),
        (["c", "b", "a", "b"], {"label_order": "frequency"}, ["b", "c", "a"]),
        (["1", "2"], {"labels": [3, 2, 1]}, ["3", "2", "1"]),
    ],
)
def test_label_order(tmp_path, given, keys, labels):
    cache = build(tmp_path, [HEADER, *(("a", label) for label in given)], **keys)
    assert cache.info["labels"] == cache.vocab["labels"] == labels
    assert cache.decode(tensors(cache)["label"]) == given


@pytest.mark.parametrize("labels", [("pos", "Pos"), ("1", "01")])
def test_labels_that_look_alike_stay_apart_with_a_note(tmp_path, labels):
    cache = build(tmp_path, [HEADER, *(("a", label) for label in labels)])
    assert cache.info["num_labels"] == 2
    assert "are different labels" in notes(cache)


def test_several_targets_share_their_labels(tmp_path):
    rows = [("text", "x.values", "y"), ("a", "p", "q"), ("b", "q", "q")]
    batch = whole(build(tmp_path, rows, target=["x.values", "y"]))
    assert (batch["x.values"], batch["y"]) == ([0, 1], [1, 1])
    assert whole(build(tmp_path, rows, target=["y", "x.values"])) == batch


@pytest.mark.parametrize(
    ("keys", "rows", "lengths"),
    [
        ({"max_length": 2}, ["^ a b $", "^ a $ _"], [4, 3]),
        ({"fixed_length": 2, "max_length": 1}, ["^ a b $", "^ a _ $"], [4, 4]),
        ({"min_length": 2}, ["^ a b c $", "^ a _ $ _"], [5, 4]),
        ({"max_length": 1, "min_length": 2, "add_start_end": False}, ["a _", "a _"], [2, 2]),
    ],
)
def test_lengths_count_pads_and_the_end_follows_them(tmp_path, keys, rows, lengths):
    cache = build(tmp_path, texts("a b c", "a"), **keys)
    assert (spelled(cache), whole(cache)["text.length"]) == (rows, lengths)


def test_characters_cover_unknown_words_and_specials(tmp_path):
    rows = texts("ab abc", "ab bad")
    cache = build(tmp_path, rows, chars=True, min_count=2, min_length=3)
    assert cache.vocab["char"][4:] == ["a", "b"]
    assert spelled(cache) == ["^ ab <unk> _ $"] * 2
    assert whole(cache)["text.char"][1] == [[1, 0, 0], [4, 5, 0], [5, 4, 3], [0, 0, 0], [2, 0, 0]]
    for width, last in ((2, [5, 4]), (5, [5, 4, 7, 0, 0])):
        assert whole(build(tmp_path, rows, chars=True, word_length=width))["text.char"][1][2] == last
    assert tensors(build(tmp_path, rows, chars=True, max_length=1))["text.char"].shape == (2, 3, 2)


def test_features_are_framed_like_their_input(tmp_path):
    rows = [("a", "b", "tags", "label"), ("x y", "x y z", "N V N", "1"), ("x", "y", "V", "1"), ("x", "y z", "V", "1")]
    cache = build(tmp_path, rows, inputs=["a", "b"], features={"pos": {"b": "tags"}}, max_length=2, max_bad_rows=0.5)
    assert spelled(cache, "b.pos") == ["^ N V $", "^ V $ _"]
    assert "a.pos" not in whole(cache)
    assert bad_lines(cache) == [4]
    assert cache.info["vocab_sizes"] == {"word": 7, "pos": 6}


def test_tags_are_padded_with_their_tokens_and_need_o_for_the_ends(tmp_path):
    rows = [HEADER, ("a b", "X Y")]
    assert whole(build(tmp_path, rows, task="tagging", fixed_length=3, min_length=9))["label"] == [[1, 2, 0]]
    assert "no such tag" in refusal(tmp_path, rows, task="tagging", add_start_end=True)


def test_lists_are_ready_made_tokens_and_numbers_are_their_text(tmp_path):
    rows = [{"text": ["New York", "isn't"], "label": 1}, {"text": "isn't", "label": 1.0}, {"text": 2.5, "label": True}]
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows)}, lowercase=True)
    assert cache.vocab["word"][4:] == ["new york", "isn't", "is", "n't", "2.5"]
    assert cache.info["labels"] == ["1", "true"]
    tagged = build(tmp_path, {"train.jsonl": jsonl({"text": ["a b", "c"], "label": [10, 9]})}, task="tagging")
    assert whole(tagged)["label"] == [[2, 1]]


@pytest.mark.parametrize("number", ["1,5", "1 000", "1_0", "1.2.3", "inf", "1e39", "0x10", "\u0663", "5%", "$3", "1e"])
def test_a_number_is_never_read_as_another(tmp_path, number):
    assert f'line 2: `label` is "{number}"' in refusal(tmp_path, [HEADER, ("a", number)], task="regression")


def test_regression_targets_are_float32_and_thousands_get_a_note(tmp_path):
    cache = build(tmp_path, [HEADER, ("a", "1.200"), ("b", "+950"), ("c", "-2E1")], task="regression")
    assert torch.equal(tensors(cache)["label"], torch.tensor([1.2, 950, -20]))
    assert "if the point parts thousands" in notes(cache)
    assert not notes(build(tmp_path, [HEADER, ("a", "1.200"), ("b", ".25")], task="regression"))


@pytest.mark.parametrize(("tokenizer", "last"), [("words", 3), ("space", 3), ("jieba", 6)])
def test_mrc_gives_the_text_the_spans_and_the_answer(tmp_path, tokenizer, last):
    rows = [{"q": "who", "c": " Big red\n old fox ran", "s": 5, "e": "17.0", "a": "red fox"}]
    keys = {"inputs": {"question": "q", "passage": "c"}, "target": ["s", "e", "a"], "tokenizer": tokenizer}
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows)}, task="mrc", add_start_end=True, **keys)
    batch = whole(cache)
    (text,), (offsets,), (start,), (end,) = (batch[key] for key in ("passage.text", "passage.offsets", "s", "e"))
    assert " ".join(text[begin:stop] for begin, stop in offsets) == spelled(cache, "passage.word")[0]
    assert text[offsets[start][0] : offsets[end][1]] == "red\n old fox"
    assert end == last + (tokenizer == "jieba")
    assert batch["a"] == ["red fox"]
    assert "not what its offsets cover" in notes(cache)


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [(1, 2, "cover no token"), (2, 2, "no token"), (-1, 1, "leaves the passage"), (0, "1.5", "no character offset")],
)
def test_mrc_offsets_that_mean_nothing(tmp_path, start, end, cause):
    rows = [("passage", "s", "e"), ("a  b", start, end)]
    assert cause in refusal(tmp_path, rows, task="mrc", inputs="passage", target=["s", "e"])


def test_a_bad_row_adds_nothing_to_the_vocabularies(tmp_path):
    cache = build(tmp_path, [*FILMS, ("unseen", ""), *[("other", "x", "y")] * 7], max_bad_rows=0.8)
    assert cache.vocab == build(tmp_path, FILMS).vocab
    cache = build(tmp_path, [*FILMS, ("unseen", ""), *[("other", "x", "y")] * 7], max_bad_rows=0.8)
    assert "7 like " in notes(cache)
    assert "line 6: has 3 cells, not 2 (also line 7, 8, 9, 10)" in notes(cache)
    assert "line 5: the target `label` is empty" in notes(cache)


def test_one_very_long_row_does_not_change_the_others(tmp_path):
    cache = build(tmp_path, texts(*["a b", "a"] * 100, "b " * 5000))
    batches = [batch["text.word"] for batch in cache.loader("train", 2)]
    assert {str(batch.tolist()) for batch in batches[:-1]} == {"[[1, 4, 5, 2], [1, 4, 2, 0]]"}
    assert batches[-1].shape == (1, 5002)
