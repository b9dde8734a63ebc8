"""Recipes that are dicts, and splits that hold their data."""

import copy

import datasets
import pandas
import pyarrow
import pytest

import batchmill
from tests import support
from tests.image_text.data import photo
from tests.tables.arrow_files import LABELS, TEXTS, digest_of
from tests.text.data import FILMS, refusal, tsv, whole

COLUMNS = {"text": TEXTS, "label": LABELS}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recipe(data, **keys):
    return {"kind": "text", "name": "films", "splits": {"train": {"data": data}}} | keys


def test_paths_start_at_the_current_folder_and_the_dict_is_left_alone(tmp_path):
    (tmp_path / "t.tsv").write_text(tsv(*FILMS))
    keys = {
        "kind": "text",
        "name": "films",
        "inputs": ("text",),
        "splits": {"train": {"files": ["t.tsv"]}, "val": {"files": tmp_path / "t.tsv"}},
    }
    before = copy.deepcopy(keys)
    assert batchmill.build(keys).path == tmp_path / "caches/films" and keys == before


@pytest.mark.parametrize(
    "data",
    [
        pandas.DataFrame(COLUMNS | {"other": [1, "a", None]}, index=[7, 3, 5]),
        pandas.DataFrame(COLUMNS).astype({"label": "category"}).set_index("text"),
        pyarrow.table(COLUMNS),
        datasets.Dataset.from_dict({name: ["unused", *cells[::-1]] for name, cells in COLUMNS.items()}).select(
            [3, 2, 1]
        ),
    ],
)
def test_data_gives_the_digest_of_a_file(tmp_path, data):
    cache = batchmill.build(recipe(data))
    assert cache.digest == digest_of(tmp_path)
    assert cache.trace("train", 1) == [{"file": str(tmp_path / "<data of train>"), "record": 2}]
    assert batchmill.open(cache.path).encode([{"text": "good film"}])["text.length"].tolist() == [4]


def test_it_is_keyed_by_content(tmp_path):
    def built(labels):
        frame = pandas.DataFrame({"text": TEXTS, "label": pandas.Categorical(labels)})
        return support.built_by_step(support.build(recipe(frame), tmp_path / "out"))

    assert built(LABELS) and not built(list(LABELS)) and built([label.upper() for label in LABELS])["index"] == 1


def test_a_datasets_class_names_and_photos():
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat"])})
    data = datasets.Dataset.from_dict(
        {"image": [{"bytes": photo(n), "path": None} for n in range(2)], "label": [1, 0]}, features
    )
    cache = batchmill.build(recipe(data, kind="image_text", task="classification", input_size=8))
    assert cache.decode(whole(cache)["label"]) == ["cat", "dog"]


def test_data_is_cleaned_too(tmp_path):
    (tmp_path / "clean.py").write_text("def tidy(row, word):\n    return row | {'text': row['text'].split()[word]}")
    keys = {"transform": "clean.py:tidy", "transform_options": {"word": 1}, "dedup": "exact"}
    assert batchmill.build(recipe(pandas.DataFrame(COLUMNS), **keys)).dropped["line"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"kind": "text", "splits": {}}, "needs `name`"),
        (recipe([COLUMNS]), "is a list; it should be a DataFrame"),
        (recipe(datasets.DatasetDict(train=datasets.Dataset.from_dict(COLUMNS))), "is a DatasetDict"),
        (recipe(pyarrow.table({"body": TEXTS})), "<data of train> has no column `text`"),
        (recipe(pandas.DataFrame(COLUMNS | {"x": [object()] * 3})), "`x` in `data` of split `train` cannot be read"),
        (recipe(pyarrow.table(COLUMNS), transform=len), "should be text, such as"),
        (recipe(pyarrow.table(COLUMNS), delimiter=";"), "`delimiter` above the splits cannot take effect"),
        (recipe(pyarrow.table(COLUMNS), lowercse=True), "did you mean `lowercase`"),
    ],
)
def test_a_wrong_recipe(keys, said):
    with pytest.raises(batchmill.InputError, match=said):
        batchmill.build(keys)


def test_a_file_cannot_have_data(tmp_path):
    assert "is for a recipe from Python" in refusal(tmp_path, FILMS, splits={"train": {"data": "train.tsv"}})
