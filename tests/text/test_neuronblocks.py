"""Confs, problem.pkl and the adapter."""

import json
import os
import pickle
import sys
import types
from collections import Counter

import pytest

import batchmill
from batchmill.api.recipe_file import load_recipe
from batchmill.kinds.text import upstream
from tests.text.data import FILMS, TINY_BERT, build, listed, notes, refusal, tensors, tsv, whole, write

SPECIALS = ["<pad>", "<start>", "<eos>", "<unk>"]


def conf(inputs=(), training=(), types=(), layers=(), **top):
    given = {
        "dataset_type": "Classification",
        "data_paths": {"train_data_path": "./train.tsv"},
        "file_header": {"label": 1, "q_text": 0},
        "model_inputs": {"q": ["q_text"]},
        "target": ["label"],
    }
    embedding = {"layer": "Embedding", "conf": {"word": {"cols": ["q_text"], "dim": 8}} | dict(types)}
    content = {"inputs": given | dict(inputs), "training_params": dict(training), "architecture": [embedding, *layers]}
    return {"confs/conf.json": json.dumps(content | top), "train.tsv": tsv(FILMS[1], FILMS[3], FILMS[2])}


def recipe_of(folder, files, **keys):
    return load_recipe(write(folder, files, config="confs/conf.json", **keys))


def test_every_row_is_counted_and_a_length_for_no_branch_is_a_warning(tmp_path, with_nltk_data):
    training = {"vocabulary": {"min_word_frequency": 1, "max_building_lines": 2}, "max_lengths": {"q_text": 1}}
    cache = build(tmp_path, conf(training=training), config="confs/conf.json")
    assert whole(cache) == {"q.word": [[5, 4], [6, 4], [7, 4]], "q.length": [2, 2, 2], "label": [0, 0, 1]}
    assert "`max_lengths.q_text` names no branch" in notes(cache)
    (tmp_path / "data/confs/conf.json").unlink()
    assert whole(batchmill.open(cache.path))["label"] == [0, 0, 1]


def test_a_conf_supplies_its_keys_and_defaults(tmp_path):
    inputs = {
        "data_paths": {"train_data_path": "train.tsv", "predict_data_path": "train.tsv", "test_data_path": ""},
        "predict_file_header": {"q_pos": 1, "q_text": 0},
        "model_inputs": {"q": ["q_char", "q_text", "q_pos"]},
        "file_with_col_header": True,
    }
    training = {"fixed_lengths": {"q": 7, "word": 4}, "max_lengths": {"q": 2}, "text_preprocessing": ["DBC2SBC"]}
    layers = [{"layer": "Conv", "conf": {"window_size": 3}}, {"layer": "ConvPooling", "conf": {"window_sizes": [2, 5]}}]
    types = {"char": {"cols": ["q_char"]}, "postag": {"cols": ["q_pos"]}}
    recipe = recipe_of(tmp_path, conf(inputs, training, types, layers, language="Chinese"))
    assert recipe.model_dump(exclude_defaults=True, exclude={"kind", "name", "config", "splits", "augment"}) == {
        "max_bad_rows": 0.33,
        "columns": ["q_text", "label"],
        "header": True,
        "inputs": {"q": "q_text"},
        "tokenizer": "jieba",
        "fix_width": True,
        "chars": ["q"],
        "features": {"postag": {"q": "q_pos"}},
        "min_count": 3,
        "label_order": "frequency",
        "add_start_end": False,
        "fixed_length": {"q": 7},
        "min_length": 5,
        "word_length": 4,
    }
    assert {name: split.columns for name, split in recipe.splits.items()} == {
        "train": None,
        "predict": ["q_text", "q_pos"],
    }


def test_the_recipe_replaces_keys_and_a_hub_tokenizer_drops_those_for_words(tmp_path):
    files = conf(training={"max_lengths": {"q": 2}})
    recipe = recipe_of(tmp_path, files, min_count=1, splits={"dev": "train.tsv"})
    assert (recipe.min_count, list(recipe.splits), recipe.max_length) == (1, ["dev"], {"q": 2})
    assert whole(build(tmp_path, files, config="confs/conf.json", tokenizer=TINY_BERT))["labels"] == [0, 0, 1]


def test_tagging_ignores_lengths_and_mrc_orders_its_targets(tmp_path):
    tagging = recipe_of(tmp_path, conf({"dataset_type": "sequence_tagging"}, {"fixed_lengths": {"q": 2}}))
    assert (tagging.task, tagging.fixed_length) == ("tagging", None)
    mrc = {"dataset_type": "MRC", "model_inputs": {"passage": ["q_text"]}, "target": ["a", "end_label", "start_label"]}
    assert recipe_of(tmp_path, conf(mrc)).target == ["start_label", "end_label", "a"]


def test_vectors_of_another_width_are_a_warning(tmp_path):
    files = conf({"data_paths": {"train_data_path": "train.tsv", "pre_trained_emb": "v"}}) | {"v": "film 1 2"}
    assert "`word.dim` is 8, but the vectors have 2" in notes(
        build(tmp_path, files, config="confs/conf.json", tokenizer="words")
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (conf(training={"text_preprocessing": ["remove_stopwords"]}, language="chinese"), "set `stopwords` to a file"),
        (conf({"dataset_type": "ranking"}), '`dataset_type` is "ranking"'),
        (conf({"file_header": {"q_text": 0, "label": 2}}), "without gaps"),
        (conf({"model_inputs": {"q": ["other"]}}), "does not embed the column `other`"),
        (conf({"model_inputs": 3}), "`inputs.model_inputs` should be a table"),
        (conf({"data_paths": {"train_data_path": "gone.tsv"}}), "gone.tsv, which does not exist"),
        ({"confs/conf.json": "{"}, "line 1 column 2"),
        ({}, "conf.json, which cannot be read"),
    ],
)
def test_a_wrong_conf(tmp_path, files, message):
    assert message in refusal(tmp_path, files, config="confs/conf.json")


def problem(words, labels):
    """A pickle that names NeuronBlocks' classes."""
    modules = {name: types.ModuleType(name) for name in ("core", "core.CellDict", "core.EnglishTokenizer")}
    cell_dict, tokenizer = (type(name[5:], (), {"__module__": name}) for name in list(modules)[1:])
    modules["core.CellDict"].CellDict, modules["core.EnglishTokenizer"].EnglishTokenizer = cell_dict, tokenizer
    inputs = cell_dict()
    vars(inputs).update(cell_id_map={word: words.index(word) for word in sorted(words)}, cell_doc_count=Counter(a=1))
    output = labels and {"cell_id_map": {label: number for number, label in enumerate(labels)}}
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        return pickle.dumps({"input_dicts": {"word": inputs}, "output_dict": output, "tokenizer": tokenizer()})


def test_a_saved_problem_keeps_a_checkpoints_ids(tmp_path):
    words = [*SPECIALS, "film", "slow", "warm"]
    files = {"predict.tsv": "text\nwarm slow film\nnew film\n", "problem.pkl": problem(words, ["neg", "pos"])}
    cache = build(tmp_path, files, vocab="problem.pkl")
    assert whole(cache, "predict")["text.word"] == [[1, 6, 5, 4, 2], [1, 3, 4, 2, 0]]
    assert cache.vocab == {"word": words, "labels": ["neg", "pos"]}
    files["problem.pkl"] = problem(words, None)
    assert build(tmp_path, files, vocab="problem.pkl", task="regression").vocab == {"word": words}


def test_a_caches_vocabularies_can_be_reused(tmp_path):
    first = build(tmp_path / "first", FILMS, label_order="frequency")
    again = build(tmp_path, {"dev.tsv": tsv(FILMS[0], ("bad news", "neg"))}, vocab=first.path / "vocab.json")
    assert whole(again, "dev") == {"text.word": [[1, 6, 3, 2]], "text.length": [4], "label": [1]}
    assert again.info["vocab_digest"] == first.info["vocab_digest"]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (pickle.dumps({"input_dicts": os.getcwd}), "needs posix.getcwd"),
        (pickle.dumps([1]), "neither a vocab.json nor a problem.pkl"),
        (json.dumps({"word": SPECIALS}), "no vocabulary `labels`"),
        (json.dumps({"word": ["a"], "labels": []}), "should start with <pad>"),
        (json.dumps({"word": SPECIALS * 2, "labels": []}), "distinct strings"),
    ],
)
def test_a_wrong_saved_vocabulary(tmp_path, saved, message):
    assert message in refusal(tmp_path, {"train.tsv": tsv(*FILMS), "saved": saved}, vocab="saved")


def test_the_adapter_gives_the_models_three_inputs(tmp_path):
    files = {"train.tsv": tsv(("text", "label"), ("a b", "X Y"), ("a", "X")), "predict.tsv": "text\na", "v": "a 1 2"}
    cache = build(tmp_path, files, task="tagging", chars=True, embeddings="v")
    ((data, lengths, target),) = upstream.Batches(cache, "train", 2)
    assert listed(data["text"]) == {"word": [[4, 5], [4, 0]], "char": [[[4], [5]], [[4], [0]]]}
    assert lengths["text"].tolist() == lengths["target"]["label"].tolist() == [2, 1]
    assert listed(target) == {"label": [[1, 2], [1, 0]]}
    assert upstream.to_inputs(tensors(cache, "predict"))[2] is None
    sizes = upstream.vocab_info(cache)
    assert sizes["char"] == {"vocab_size": 6, "init_weights": None}
    assert sizes["word"]["init_weights"][4].tolist() == [1, 2]


def test_the_adapter_gives_mrc_its_extras(tmp_path):
    rows = [("passage", "s", "e"), ("a bc", 2, 4), ("d", 0, 1)]
    data, lengths, target = upstream.to_inputs(
        tensors(build(tmp_path, rows, task="mrc", inputs="passage", target=["s", "e"]))
    )
    assert data["passage"]["extra_passage_text"] == ["a bc", "d"]
    assert data["passage"]["extra_passage_token_offsets"] == [[(0, 1), (2, 4)], [(0, 1)]]
    assert (listed(lengths["target"]), listed(target)) == ({"s": [1, 1], "e": [1, 1]}, {"s": [1, 0], "e": [1, 0]})
