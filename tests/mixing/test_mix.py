"""What a mix's rows hold, what it tells a model, and what it refuses."""

import logging
import subprocess
import sys

import pytest
import torch

import batchmill
from batchmill.kinds.text.kind import KIND
from batchmill.loading.mixing.rules import Mixing
from tests.corpus import subject as corpus
from tests.support import plain
from tests.text import data

HUB = {"tokenizer": data.TINY_BERT}
SHORT = [("text", "label", "id", "score"), *((f"a {'b ' * n}", "xy"[n % 2], f"s{n}", n) for n in range(5))]
LONG = [("text", "label", "id", "score"), *((f"c {'d ' * 3 * n}", "xy"[n % 2], f"l{n}", 900 * n) for n in range(9))]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("mix")


@pytest.fixture(scope="module")
def pair(root):
    keys = HUB | {"carry": ["id", "score"]}
    return {
        "short": data.build(root, SHORT, name="short", max_length=8, **keys),
        "long": data.build(root, LONG, name="long", max_length=32, **keys),
    }


def rows_with_own(caches, loader, **options):
    for batch in loader:
        for index, (source, position) in enumerate(zip(loader.sources, loader.positions, strict=True)):
            own = caches[source].batch("train", [position], **options)
            assert batch.keys() == own.keys()
            yield {key: values[index] for key, values in batch.items()}, {key: values[0] for key, values in own.items()}


def test_carried_columns_follow_their_rows(pair):
    rows = list(rows_with_own(pair, batchmill.mix(pair).loader("train", 6, shuffle=True)))
    assert sorted(row["id"] for row, _ in rows) == sorted(row[2] for row in SHORT[1:] + LONG[1:])
    assert all(
        (row["id"], row["score"], row["labels"]) == (own["id"], own["score"], own["labels"]) for row, own in rows
    )


def test_left_padding_is_as_wide_as_the_whole_batch(root):
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(data.TINY_BERT, padding_side="left").save_pretrained(root / "left")
    caches = {
        name: data.build(root, rows, name=f"left-{name}", tokenizer=root / "left")
        for name, rows in (("short", SHORT), ("long", LONG))
    }
    for row, own in rows_with_own(caches, batchmill.mix(caches).loader("train", 14)):
        width = len(own["input_ids"])
        assert torch.equal(row["input_ids"][-width:], own["input_ids"])
        assert row["attention_mask"].tolist() == [0] * (27 - width) + [1] * width


def test_a_window_of_a_passage_has_its_own_sources_text(root):
    def build(word):
        rows = [{"question": "a", "passage": f"{word} " * n + "b", "start": 0, "end": 1} for n in (30, 20)]
        keys = {"task": "mrc", "inputs": ["question", "passage"], "target": ["start", "end"], "stride": 2}
        return data.build(root, {"train.jsonl": data.jsonl(*rows)}, name=f"mrc-{word}", max_length=12, **keys | HUB)

    caches = {word: build(word) for word in "cd"}
    rows = list(rows_with_own(caches, batchmill.mix(caches).loader("train", 5, shuffle=True)))
    assert len(rows) > 8
    assert all(row["passage.text"] == own["passage.text"] != "" for row, own in rows)


def test_corpora_share_a_length_and_separate_their_documents(tmp_path):
    recipe = corpus.write(tmp_path / "data")
    caches = {"a": batchmill.build(recipe, tmp_path / "out")}
    corpus.insert(recipe.parent)
    recipe.write_text(recipe.read_text().replace("length = 16", "length = 8"))
    caches["b"] = batchmill.build(recipe, tmp_path / "out")
    mixed = batchmill.mix(caches)
    assert mixed.info["tokens"] == {"train": 16 * 1201}
    assert "length" not in mixed.info
    with pytest.raises(batchmill.InputError, match=r"(?s)`length` is 16 in one, and 8 in.*Give the loader a `length`"):
        mixed.loader("train")
    options = {"length": 23, "separate_documents": True}
    for row, own in rows_with_own(caches, mixed.loader("train", 4, samples=12, shuffle=True, **options), **options):
        assert plain(row) == plain(own)
    with pytest.raises(batchmill.InputError, match="windows of `length` 23"):
        mixed.loader("train", length=9).load_state_dict(mixed.loader("train", length=23).state_dict())


def test_one_very_long_row_is_joined_without_padding_the_block(root):
    rows = [("text", "label"), ("a " * 500, "x"), *[("b", "y")] * 400]
    cache = data.build(root, rows, name="uneven", max_length=512, **HUB)
    loader = batchmill.mix({"a": cache, "b": cache}, {"a": 1, "b": 9}).loader("train", 50, samples=300)
    assert [plain(batch) == plain(cache.batch("train", loader.positions)) for batch in loader] == [True] * 6


def test_what_a_model_needs(pair):
    mixed = batchmill.mix(pair, {"short": 3, "long": 1})
    assert mixed.info == pair["long"].info
    assert (mixed.splits, mixed.vocab, mixed.tokenizer) == (["train"], pair["long"].vocab, pair["short"].tokenizer)
    assert mixed.decode(torch.tensor([[0.0, 1.0]])) == pair["long"].decode(torch.tensor([[0.0, 1.0]]))
    assert plain(mixed.encode([{"text": "a b"}])) == plain(pair["long"].encode([{"text": "a b"}]))
    assert mixed.loader("train", samples=36).passes == {"short": 27 / 5, "long": 1}


def test_the_order_of_the_dict_changes_nothing(pair):
    one, other = (batchmill.mix(own).loader("train", 4, shuffle=True) for own in (pair, dict(reversed(pair.items()))))
    assert list(map(plain, one)) == list(map(plain, other))


def test_ranks_are_evened_out_or_cut(pair):
    def sizes(**options):
        loaders = [batchmill.mix(pair).loader("train", 2, rank=rank, world_size=3, **options) for rank in range(3)]
        assert [len(loader) for loader in loaders] == [len(list(loader)) for loader in loaders]
        return [sum(len(batch["id"]) for batch in loader) for loader in loaders]

    assert (sizes(), sizes(pad=False), sizes(drop_last=True)) == ([5, 5, 5], [5, 5, 4], [4, 4, 4])


def test_lightning_sets_the_epoch_after_iter(pair, caplog):
    loader = batchmill.mix(pair).loader("train", 14, shuffle=True)
    batches = iter(loader)
    loader.sampler.set_epoch(3)
    next(batches)
    assert set(loader.source_epochs) == {3}
    with caplog.at_level(logging.WARNING):
        list(loader)
    assert "epoch 3 twice" in caplog.text


@pytest.mark.parametrize(
    ("rows", "keys", "said"),
    [
        (SHORT, {}, "only one has the tokenizer's file"),
        (SHORT, {"tokenizer": KIND.example.parent / "text_pairs/tokenizer"}, "the tokenizer is another"),
        ([*SHORT, ("a", "z", "z", 1)], HUB, 'the vocabulary `labels` has 2 items in one, and 3 .* only one has "z"'),
        (SHORT, HUB, "the batch key `id` is only in the first"),
    ],
)
def test_caches_that_disagree_are_refused(root, pair, rows, keys, said):
    other = data.build(root, rows, name="other", **keys)
    with pytest.raises(batchmill.InputError, match=f"(?s)`short` and `other` cannot be mixed.*{said}"):
        batchmill.mix(pair | {"other": other}).loader("train")


def test_another_kind_is_refused(root, pair):
    other = batchmill.build(KIND.example.parent / "corpus", root / "out")
    with pytest.raises(batchmill.InputError, match="the kind is `text` in one, and `corpus` in the other"):
        batchmill.mix(pair | {"other": other})


def test_masking_must_agree_or_be_given(root):
    caches = {
        f"p{share}": data.build(root, LONG, name=f"p{share}", task="lm", augment={"mask_prob": share / 10}, **HUB)
        for share in (1, 4)
    }
    with pytest.raises(batchmill.InputError, match=r"`mask_prob` is 0\.1 in one, and 0\.4"):
        batchmill.mix(caches).loader("train")
    assert len(list(batchmill.mix(caches).loader("train", 9, augment={"mask_prob": 0.2}))) == 2


@pytest.mark.parametrize(
    ("weights", "said"),
    [
        ({"short": 1}, "lacks the source `long`"),
        ({"short": 1, "long": 1, "web": 1}, 'names "web"'),
        ({"short": 0, "long": 0}, "a weight above 0"),
        *(({"short": 1, "long": wrong}, "weight of `long`") for wrong in (-1, float("nan"), float("inf"), "1", True)),
        ([1, 2], "should be a dict"),
    ],
)
def test_wrong_weights(pair, weights, said):
    with pytest.raises(batchmill.InputError, match=said):
        batchmill.mix(pair, weights)


def test_a_state_that_does_not_fit(pair):
    state = batchmill.mix(pair).loader("train").state_dict()
    for caches, given, said in [
        ({"short": pair["short"]}, state, "keep it in the mix with a weight of 0"),
        ({"short": pair["long"], "long": pair["long"]}, state, "other data than .* source `short`"),
        (pair, pair["long"].loader("train").state_dict(), "of a mix's loader"),
        (pair, state | {"cursor": 15}, "its epoch has 14 samples"),
        (pair, state | {"cursor": 5}, "cursors are lower"),
        (pair, state | {"seed": "0"}, "wrong `seed`"),
    ]:
        with pytest.raises(batchmill.InputError, match=said):
            batchmill.mix(caches).loader("train").load_state_dict(given)


@pytest.mark.parametrize(
    ("look_up", "said"),
    [
        (lambda request: request.tables.gather("train", request.positions)["labels 0"], "reads its cache's tables"),
        (lambda request: torch.from_numpy(request.positions + request.epoch), "reads `request.epoch`"),
    ],
)
def test_a_kind_that_looks_beyond_its_rows_must_say_so(pair, monkeypatch, look_up, said):
    monkeypatch.setattr(KIND, "collate", lambda request: {"value": look_up(request).long()})
    with pytest.raises(batchmill.InputError, match=f"{said}.*by_source=True"):
        list(batchmill.mix(pair).loader("train"))
    monkeypatch.setattr(KIND, "mixing", lambda _: Mixing(by_source=True, may_differ={"max_length": None}))
    assert [row == own for row, own in rows_with_own(pair, batchmill.mix(pair).loader("train"))] == [True] * 14


@pytest.mark.slow
def test_mixing_imports_no_more_than_one_loader_does(pair):
    code = """import sys, batchmill
cache = batchmill.open(sys.argv[1])
list(cache.loader("train"))
before = {name.partition(".")[0] for name in sys.modules}
list(batchmill.mix({"a": cache, "b": cache}).loader("train"))
print(sorted({name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names))"""
    assert subprocess.check_output([sys.executable, "-c", code, pair["long"].path], text=True) == "[]\n"
