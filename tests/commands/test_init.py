"""`batchmill init` on a user's own data writes a recipe that builds, and that reads the data rightly."""

import gzip
import json
import tomllib

import pyarrow
import pytest

import batchmill
from tests.image_text.data import photo
from tests.support import write_files
from tests.tables.arrow_files import ipc_of, parquet_of
from tests.tables.tar_files import tar_of
from tests.text.data import jsonl, tsv

TEXTS = ["a good film", "a bad film", "a fine film", "a dull film"]
MOODS = ["pos", "neg", "pos", "neg"]
ROWS = [{"id": n, "Review Text": text, "mood": mood} for n, (text, mood) in enumerate(zip(TEXTS, MOODS, strict=True))]
CSV = "id;Review Text;mood\n" + "".join(f"{row['id']};{row['Review Text']};{row['mood']}\n" for row in ROWS)
QUESTION = {"id": "q", "question": "Where?", "answers": [{"text": "Oslo", "answer_start": 8}]}
SQUAD = {"data": [{"title": "t", "paragraphs": [{"context": "Rain in Oslo", "qas": [QUESTION]}]}]}
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [{"id": 5, "image_id": 1, "caption": "a red square on blue"}],
}
PHOTOS = [photo(seed) for seed in range(4)]


def initialised(cli, tmp_path, files, source):
    write_files(tmp_path, files)
    said = cli(f"init {source}")
    (recipe,) = tmp_path.glob("*.toml")
    assert f"Next: batchmill build {recipe.name}" in said and "Guessed:" in said
    return tomllib.loads(recipe.read_text()), batchmill.build(recipe, tmp_path / "out", device="cpu")


def sizes(cache):
    return {split: len(cache.dataset(split)) for split in cache.splits}


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("r.csv", {"r.csv": "My export;;\n\n" + CSV}),
        ("r.csv.gz", {"r.csv.gz": gzip.compress(CSV.encode())}),
        ("r.tsv", {"r.tsv": tsv(*zip(MOODS, TEXTS, strict=True))}),
        ("r.json", {"r.json": json.dumps({"version": 1, "items": ROWS})}),
        ("r.jsonl", {"r.jsonl": jsonl(*({"data": row} for row in ROWS))}),
        ("r", {f"r/mood={mood}/0.parquet": parquet_of({"review": TEXTS[n::2]}) for n, mood in enumerate(MOODS[:2])}),
        ("r", {f"r/{MOODS[n]}/{n}.txt": text for n, text in enumerate(TEXTS)} | {"r/README": "about"}),
    ],
)
def test_labelled_texts(cli, tmp_path, source, files):
    _, cache = initialised(cli, tmp_path, files, source)
    assert (cache.info["task"], cache.info["labels"], sizes(cache)) == ("classification", ["neg", "pos"], {"train": 4})
    assert {"good", "dull"} < set(cache.vocab["word"])


@pytest.mark.parametrize(
    ("task", "name", "content"),
    [
        ("regression", "r.csv", "text,score\na film,0.5\nb film,2\n"),
        ("multi_label", "r.jsonl", jsonl({"text": "a film", "labels": ["x", "y"]}, {"text": "b film", "labels": []})),
        ("multi_label", "r.csv", "comment,rude,spam\na film,0,1\nb film,1,1\nc film,0,0\n"),
        ("tagging", "eng.train", "-DOCSTART- -X- O\n\nEU NNP B-ORG\nrejects VBZ O\n\nit PRP O\n"),
        ("tagging", "r.conllu", "# text = a b\n1\ta\ta\tDET\t_\t_\t2\tdet\t_\t_\n2\tb\tb\tX\t_\t_\t0\troot\t_\t_\n"),
        ("mrc", "r.json", json.dumps(SQUAD)),
        ("lm", "r.txt", "One line of text.\nAnother, with a comma.\n"),
    ],
)
def test_the_task(cli, tmp_path, task, name, content):
    _, cache = initialised(cli, tmp_path, {name: content}, name)
    assert cache.info["task"] == task and cache.rejects.empty


def test_splits_are_found_by_name_and_bad_rows_are_allowed_for(cli, tmp_path):
    files = {f"d/data/train-0000{n}.csv": CSV for n in range(6)} | {"d/data/validation.csv": CSV}
    files["d/data/train-00000.csv"] += "9;no label;\n"
    keys, cache = initialised(cli, tmp_path, files, "d")
    assert keys["splits"]["train"]["files"] == "d/data/train-*.csv"
    assert (sizes(cache), len(cache.rejects)) == ({"train": 24, "val": 4}, 1)


@pytest.mark.parametrize(
    ("source", "files", "expected"),
    [
        ("p", {f"p/{MOODS[n]}/{n}.jpg": PHOTOS[n] for n in range(4)}, {"train": 4}),
        (
            "p",
            {f"p/{s}/{MOODS[n]}/{n}.jpg": PHOTOS[n] for n in range(2) for s in ("train", "test")},
            {"train": 2, "test": 2},
        ),
        (
            "p.parquet",
            {"p.parquet": parquet_of({"img": [{"bytes": p, "path": None} for p in PHOTOS], "y": MOODS})},
            {"train": 4},
        ),
        (
            "p.tar",
            {"p.tar": tar_of({"0.jpg": PHOTOS[0], "0.cls": "pos", "1.jpg": PHOTOS[1], "1.cls": "neg"})},
            {"train": 2},
        ),
        (
            "p",
            {"p/l.csv": "name,y\na.jpg,pos\nb.jpg,neg\n", "p/i/a.jpg": PHOTOS[0], "p/i/b.jpg": PHOTOS[1]},
            {"train": 2},
        ),
    ],
)
def test_labelled_photos(cli, tmp_path, source, files, expected):
    _, cache = initialised(cli, tmp_path, files, source)
    assert (cache.info["labels"], sizes(cache)) == (["neg", "pos"], expected)


def test_coco_finds_its_photos(cli, tmp_path):
    files = {"c/annotations/captions_val2017.json": json.dumps(COCO), "c/val2017/a.jpg": PHOTOS[0]}
    _, cache = initialised(cli, tmp_path, files, "c/annotations/captions_val2017.json")
    assert cache.decode(cache.batch("train", [0])["language_tokens"]) == ["a red square on blue"]
    (recipe,) = tmp_path.glob("*.toml")
    recipe.write_text("\n".join(line for line in recipe.read_text().splitlines() if not line.startswith("inputs")))
    assert batchmill.build(recipe, tmp_path / "out", device="cpu").digest == cache.digest


def test_names_stay_text_and_nothing_is_overwritten(cli, tmp_path):
    name = 'x"\nkind = "other'
    keys, _ = initialised(cli, tmp_path, {"r.jsonl": jsonl(*({name: t, "label": "a"} for t in TEXTS))}, "r.jsonl")
    assert (keys["kind"], keys["inputs"]) == ("text", {"text": name})
    assert "r.toml exists already" in cli("init r.jsonl", 1)
    cli("init r.jsonl elsewhere")
    assert 'files = "../r.jsonl"' in (tmp_path / "elsewhere/recipe.toml").read_text()


def test_data_that_fits_no_kind_is_named(cli, tmp_path):
    (tmp_path / "n.jsonl").write_text(jsonl({"x": 1, "y": 2}))
    (tmp_path / "empty").mkdir()
    assert 'no column of texts or photos; it has "x", "y"' in cli("init n.jsonl", 1)
    assert "holds no tables" in cli("init empty", 1)
    assert "is no file or folder" in cli("init missing.csv", 1)
    assert not list(tmp_path.glob("*.toml"))


def test_multiple_choice_questions_are_not_classified_without_their_choices(cli, tmp_path):
    question = {"stem": "Where do fish live?", "choices": [{"text": "water"}, {"text": "sand"}]}
    write_files(tmp_path, {"q.jsonl": jsonl(*({"question": question, "answerKey": key} for key in "AB"))})
    assert "batchmill init graph_qa" in cli("init q.jsonl", 1)
    assert not list(tmp_path.glob("*.toml"))


@pytest.mark.parametrize(
    ("source", "names"), [("a.py", ["a.py"]), ("d", ["d/sums/a.md"]), ("d", ["d/train.py", "d/test.py"])]
)
def test_a_few_files_of_code_are_documents_and_not_tables(cli, tmp_path, source, names):
    code = "def add(x):\n\treturn x + 1\n"
    _, cache = initialised(cli, tmp_path, dict.fromkeys(names, code), source)
    assert cache.decode(next(iter(cache.loader("train")))["input_ids"]) == [code] * len(names)


SENTENCE = "Rain NN O\nOslo NNP B-LOC\n\n"
REVIEWS = {f"d/{split}/{MOODS[n]}/{n}.txt": TEXTS[n] for n in range(4) for split in ("train", "test")}
SOURCES = {f"d/{folder}/{n}.py": f"x = {n}" for folder in ("app", "lib", "test") for n in range(2)}
ARROW = ipc_of(pyarrow.Table.from_pylist(ROWS))
SAVED = {"d/state.json": json.dumps({"_data_files": [{"filename": "data.arrow"}]}), "d/data.arrow": ARROW}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"d/eng.train": SENTENCE * 3, "d/eng.testa": SENTENCE * 2, "d/eng.testb": SENTENCE},
            {"train": 3, "testa": 2, "testb": 1},
        ),
        (SAVED | {"d/cache-1.arrow": ARROW}, {"train": 4}),
        (REVIEWS | {"d/train/unsup/0.txt": "some film"}, {"train": 4, "test": 4}),
        ({"d/train.csv": CSV, "d/test.csv": CSV, "d/test_labels.csv": "id,mood\n0,pos\n"}, {"train": 4, "test": 4}),
        (SOURCES | {"d/package.json": "{}", "d/Dockerfile.train": "FROM x", "d/logo.jpg": PHOTOS[0]}, {"train": 6}),
    ],
)
def test_each_row_of_a_usual_layout_is_read_once(cli, tmp_path, files, expected):
    assert sizes(initialised(cli, tmp_path, files, "d")[1]) == expected


@pytest.mark.parametrize(
    ("files", "status", "phrase"),
    [
        ({"d/train.csv": CSV, "d/extra.csv": CSV}, 0, 'leaves out "extra.csv"'),
        ({"d/0.parquet": parquet_of({"text": TEXTS}), "d/_delta_log/0.json": "{}"}, 1, "may hold deleted rows"),
        ({"d/l.csv": "id,y\na,pos\nb,neg\n", "d/i/a.jpg": PHOTOS[0], "d/i/b.jpg": PHOTOS[1]}, 1, 'such as "a.jpg"'),
    ],
)
def test_what_is_not_read_is_named(cli, tmp_path, files, status, phrase):
    write_files(tmp_path, files)
    assert phrase in cli("init d", status)
