"""In every kind, a leak is the same text, and not only the same ids.

Each `val` has a copy of a row of `train`, and then a row that differs from it in an unknown word, or after the cut.
"""

import shutil

import pytest

import batchmill
from batchmill.api.opening import open_version
from batchmill.report.attention import attention
from batchmill.report.places import data_folder
from batchmill.report.survey import survey
from tests.chat import data as chat
from tests.graph_qa import data as graph_qa
from tests.image_text import data as image_text
from tests.region_text import data as region_text
from tests.text import data
from tests.visual_dialog import data as visual_dialog

UNKNOWN = ("the cat 日", "the cat 本")
CUT = ("the cat " * 40 + "is red", "the cat " * 40 + "is a dog")
WORDS = {"tokenizer": "space", "vocab_splits": ["train"], "min_count": 2, "max_length": 8}
PIECES = {"tokenizer": data.TINY_BERT, "max_length": 8}
PACKED = {"tokenizer": data.TINY_BERT, "task": "lm", "objective": "causal", "pack": True, "max_length": 64}


def found(cache):
    contents = open_version(cache.path, None)
    return attention(contents, survey(contents), data_folder(contents.manifest))


def of_tables(kind, record, **keys):
    def build(root, text, other):
        files = {"train.jsonl": [text, "a dog"], "dev.jsonl": [text, other]}
        recipe = data.write(root / "data", {name: data.jsonl(*map(record, own)) for name, own in files.items()}, **keys)
        recipe.write_text(recipe.read_text().replace('"text"', f'"{kind}"', 1))
        return batchmill.build(recipe, root / "out")

    return build


def labelled(text):
    return {"text": text, "label": "x"}


def answered(text):
    return {"prompt": "Hi", "completion": text}


def of_questions(root, text, other):
    rows = [graph_qa.question(f"q{number}", stem) for number, stem in enumerate([text, text, other])]
    recipe = graph_qa.write(root / "data", rows, name="train", split={"limit": 1})
    (root / "data" / "ids.txt").write_text("q0\n")
    dev = graph_qa.toml_lines({"statements": "statements.jsonl", "graphs": "graphs.pk", "drop_ids": "ids.txt"})
    recipe.write_text(f"{recipe.read_text()}\n[splits.dev]\n{dev}")
    return batchmill.build(recipe, root / "out")


def of_regions(root, text, other):
    files = region_text.coco([(text, "dog")])
    files["dev.yaml"] = files["corpus.yaml"].replace("corpus.tsv", "dev.tsv")
    files["dev.tsv"] = [region_text.caption("coco_0", own) for own in (text, other)]
    return region_text.build(root, files, splits={"train": {"yaml": "corpus.yaml"}, "dev": {"yaml": "dev.yaml"}})


def of_dialogs(root, text, other):
    def file(*asked):
        dialogs = [visual_dialog.dialog(1, "a cat", [visual_dialog.turn(number)] * 10) for number in asked]
        return visual_dialog.raw(dialogs, questions=(text, other))["dialogs.json"]

    files = {"dialogs.json": file(0), "dev.json": file(0, 1), "params.json": visual_dialog.params()}
    return visual_dialog.build(root, files, splits={"train": {}, "dev": {"dialogs": "dev.json"}})


def of_captions(root, text, other):
    files = image_text.karpathy(
        image_text.entry("a.jpg", "train", [text]), image_text.entry("b.jpg", "val", [text, other])
    )
    files["images/b.jpg"] = files["images/a.jpg"]
    return image_text.build(root, files, "flickr30k", ["train", "val"], max_length=12)


@pytest.mark.parametrize(
    ("build", "texts"),
    [
        pytest.param(build, texts, id=f"{name}, {'cut' if texts == CUT else 'unknown'}")
        for name, build, cases in [
            ("words", of_tables("text", labelled, **WORDS), [UNKNOWN, CUT]),
            ("pieces", of_tables("text", labelled, **PIECES), [UNKNOWN, CUT]),
            ("packed text", of_tables("text", labelled, **PACKED), [UNKNOWN]),
            ("corpus", of_tables("corpus", labelled, tokenizer=data.TINY_BERT), [UNKNOWN]),
            (
                "text_pairs",
                of_tables("text_pairs", answered, inputs="completion", target="prompt", **PIECES),
                [UNKNOWN, CUT],
            ),
            ("chat", of_tables("chat", answered, tokenizer=chat.TOKENIZER, max_length=40), [CUT]),
            ("packed chat", of_tables("chat", answered, tokenizer=chat.TOKENIZER, max_length=40, pack=True), [CUT]),
            ("graph_qa", of_questions, [UNKNOWN, CUT]),
            ("region_text", of_regions, [UNKNOWN, CUT]),
            ("visual_dialog", of_dialogs, [UNKNOWN, CUT]),
            ("image_text", of_captions, [UNKNOWN, CUT]),
        ]
        for texts in cases
    ],
)
def test_only_the_same_text_is_a_leak_and_no_input_is_needed(tmp_path, build, texts):
    cache = build(tmp_path, *texts)
    shutil.rmtree(tmp_path / "data")
    result = found(cache)
    (leak,), (alike,) = result.leaks, result.lookalikes
    assert (leak.count, alike.count, leak.total, result.by_ids_only) == (1, 1, 2, False)
    assert leak.rows[0].right == alike.rows[0].right
    assert bool(result.cuts) or texts == UNKNOWN


def test_a_leak_inside_packed_rows_names_its_own_lines(tmp_path):
    texts = {"train.jsonl": ["a", "the cat is red", "a dog"], "dev.jsonl": ["a dog", "the red cat is a dog"]}
    result = found(
        data.build(tmp_path, {name: data.jsonl(*map(labelled, own)) for name, own in texts.items()}, **PACKED)
    )
    assert [leak.rows for leak in result.leaks] == [[("dev.jsonl, line 1", "train.jsonl, line 3")]]


def test_hashes_follow_their_samples_past_bad_rows_and_through_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.pipeline.part_cuts.MOST_BYTES", 200)
    monkeypatch.setattr("batchmill.report.survey.MOST_BLOCK_SAMPLES", 7)
    train = [(f"Rare{number}", "x" if number % 5 else "") for number in range(60)]
    dev = [(f"rare{number}", "x") for number in range(40, 80)]
    files = {"train.tsv": data.tsv(("text", "label"), *train), "dev.tsv": data.tsv(("text", "label"), *dev)}
    cache = data.build(tmp_path, files, tokenizer="space", min_count=9, max_bad_rows=0.5)
    assert len(open_version(cache.path, None).manifest.tables["train"]) > 3
    expected = [(f"dev.tsv, line {n - 38}", f"train.tsv, line {n + 2}") for n in range(40, 60) if n % 5]
    assert found(cache).leaks[0].rows == expected


def test_the_digest_does_not_cover_the_hashes(tmp_path):
    caches = [
        data.build(tmp_path / word, [("text", "label"), (f"a a {word}", "x")], **WORDS) for word in ("owl", "bee")
    ]
    assert caches[0].digest == caches[1].digest


def test_without_hashes_ids_are_compared_and_that_is_said(tmp_path, monkeypatch):
    cache = of_tables("text", labelled, **WORDS)(tmp_path, *UNKNOWN)
    monkeypatch.setattr("batchmill.cache.origins.TEXT_HASH", "a column that the cache lacks")
    result = found(cache)
    assert (result.leaks[0].count, result.lookalikes, result.by_ids_only) == (2, [], True)
