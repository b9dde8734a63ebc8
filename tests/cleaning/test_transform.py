"""A user's own function, run on each row."""

import io
import json
import sys
import types

import pandas
import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from tests import support
from tests.image_text import data as photos
from tests.tables.arrow_files import class_label, parquet_of, with_features
from tests.text.data import FILMS, build, jsonl, notes, refusal, spelled, tsv, whole, write

KEYS = {"transform": "clean.py:tidy"}
TIDY = """
import batchmill

def tidy(row, least=1):
    if row["stars"] in ("?", "", None):
        raise batchmill.BadRow("no stars")
    label = "pos" if int(row["stars"]) > 2 else "neg"
    parts = [part for part in row["body"].split(". ") if len(part) >= least]
    return [{"text": part, "label": label, "part": n} for n, part in enumerate(parts)] or None
"""
RAW = {"body": ["good. very good", "x", "odd", "bad"], "stars": [5, 4, None, 1]}


def script(body):
    return {"clean.py": "def tidy(row):\n" + "".join(f"    {line}\n" for line in body.splitlines())}


def films(files):
    return {"train.tsv": tsv(*FILMS)} | files


def saved_as(name):
    frame = pandas.DataFrame(RAW).astype({"stars": "Int64"})
    if name.endswith("xlsx"):
        frame.to_excel(content := io.BytesIO(), startrow=0)
        return content.getvalue()
    return {
        "train.csv": "Our reviews;\n\n" + frame.rename(columns=str.title).to_csv(sep=";", index=False, na_rep="?"),
        "train.jsonl": frame.to_json(orient="records", lines=True),
        "train.json": frame.to_json(orient="records"),
        "train.parquet": parquet_of(frame),
    }[name]


@pytest.mark.parametrize(
    ("name", "first"),
    [("train.csv", 4), ("train.jsonl", 1), ("train.json", 1), ("train.parquet", 1), ("train.xlsx", 2)],
)
def test_a_row_becomes_none_one_or_many_and_each_is_accounted_for(tmp_path, name, first):
    keys = KEYS | {"transform_options": {"least": 2}, "max_bad_rows": 0.3, "carry": ["part"]}
    cache = build(tmp_path, {name: saved_as(name), "clean.py": TIDY}, **keys)
    assert spelled(cache) == ["^ good $ _", "^ very good $", "^ bad $ _"]
    assert (whole(cache)["part"], cache.source_rows("train").tolist()) == ([0, 1, 0], [0, 0, 3])
    assert [list(cache.trace("train", n)[0].values())[1] - first for n in range(3)] == [0, 0, 3]
    assert cache.dropped.values.tolist() == [
        ["train", str(tmp_path / "data" / name), first + 1, "dropped by the transform `tidy`"]
    ]
    assert cache.rejects["line"].tolist() == [first + 2] and "no stars" in cache.rejects["cause"][0]
    assert "4 rows read, 3 after transform (1 dropped)" in notes(cache)
    assert str(tmp_path / "data/clean.py") in [file.path for file in find_manifest(cache.path).lineage.inputs]


def test_it_gets_the_files_own_values(tmp_path):
    row = {"n": 2**70, "x": 1.5, "nested": {"list": [1, None, True]}, "half": "\ud800"}
    body = f"assert row == {row!a} and row.get('X') == 1.5 and row.get('y') is None\nreturn {{'text': 'a', 'label': 1}}"
    assert whole(build(tmp_path, {"train.jsonl": jsonl(row)} | script(body), **KEYS))["label"] == [0]


def test_it_gives_the_digest_of_cleaning_beforehand(tmp_path):
    rows = [(f"Film {n % 50} WAS fine", n % 2) for n in range(200)]
    splits = {"train": "train.tsv", "val": {"from": "train", "fraction": 0.3}}
    files = {"train.tsv": tsv(("text", "label"), *rows)} | script('row["text"] = row["text"].lower()\nreturn row')
    clean = {"train.tsv": tsv(("text", "label"), *((text.lower(), label) for text, label in rows))}
    assert build(tmp_path, files, splits=splits, **KEYS).digest == build(tmp_path / "c", clean, splits=splits).digest


def test_only_an_edit_that_changes_the_output_goes_further(tmp_path, cli):
    recipe = write(tmp_path / "films", films(script("return row")), dedup="near", **KEYS)
    cli("build films --in-process")
    with recipe.with_name("clean.py").open("a") as file:
        file.write("# a comment\n")
    (dataset,) = json.loads(cli("plan films --json"))["datasets"]
    reasons = {stage["name"]: stage["reason"] for stage in dataset["stages"] if stage["action"] == "build"}
    assert reasons == {"transform train": f"{tmp_path}/films/clean.py changed"}
    summary = support.build(recipe, tmp_path / "caches")
    assert [stage.name for stage in summary.stages if stage.built] == ["transform train"]
    recipe.with_name("clean.py").write_text(script("return row | {'text': row['text'] + ' now'}")["clean.py"])
    assert "now" in batchmill.build(recipe, tmp_path / "caches").vocab["word"]


def test_a_new_row_runs_the_script_on_one_shard(tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.tabular.table_index.CHUNK_BYTES", 150)
    table = tsv(("text", "label"), *((f"film {n % 150}", n % 2) for n in range(200)))
    built = []
    for text in (table, table + "film 3\t0\n"):
        recipe = write(tmp_path / "data", {"train.tsv": text} | script("return row"), dedup="exact", **KEYS)
        built += [
            stage.built for stage in support.build(recipe, tmp_path / "out").stages if stage.name == "transform train"
        ]
    assert built[0] > 4 and built[1] == 1


def test_its_other_files_are_keyed_and_nothing_else_is_seen(tmp_path, monkeypatch):
    older = types.SimpleNamespace(WORD="stale")
    monkeypatch.setitem(sys.modules, "helper", older)
    body = "import helper\nreturn row | {'text': helper.WORD + ' ' + open('lists/word.txt').read()}"
    files = films(
        {"code/clean.py": script(body)["clean.py"], "code/helper.py": "WORD = 'one'", "lists/word.txt": "two"}
    )
    keys = {"transform": "code/clean.py:tidy"}
    assert "helper.py to `transform_files`" in refusal(tmp_path, files, **keys)
    assert "sees only the files that `transform_files` lists" in refusal(
        tmp_path, files, transform_files=["code"], **keys
    )
    keys["transform_files"] = ["code/helper.py", "lists"]
    assert spelled(build(tmp_path, files, **keys))[0] == "^ one two $"
    assert spelled(build(tmp_path, files | {"code/helper.py": "WORD = 'uno'"}, **keys))[0] == "^ uno two $"
    assert spelled(build(tmp_path, files | {"lists/word.txt": "due"}, **keys))[0] == "^ one due $"
    assert sys.modules["helper"] is older


@pytest.mark.parametrize(
    ("helper", "loading"),
    [
        ("code/words.py", "import sys\nsys.path.insert(0, 'code')\nfrom words import WORD"),
        ("code/words.py", "import os, sys\nsys.path.append(os.path.abspath('code'))\nfrom words import WORD"),
        ("own/deep/words.py", "from own.deep.words import WORD"),
    ],
)
def test_a_module_from_another_folder_does_not_outlive_its_shard(tmp_path, helper, loading):
    earlier_path = list(sys.path)
    files = films(script(loading + "\nreturn row | {'text': WORD}"))
    for word in ("one", "two"):
        cache = build(tmp_path, files | {helper: f"WORD = {word!r}"}, transform_files=[helper], **KEYS)
        assert spelled(cache)[0] == f"^ {word} $"
    assert sys.path == earlier_path


@pytest.mark.parametrize(
    ("value", "label"),
    [
        ("numpy.random.choice(['a'])", "a"),
        ("enum.StrEnum('Label', 'good').good", "good"),
        ("numpy.array(3)", "3"),
        ("datetime.date(2020, 1, 2)", "2020-01-02"),
        ("pathlib.Path('a') / 'b.jpg'", "a/b.jpg"),
    ],
)
def test_it_may_return_what_libraries_give(tmp_path, value, label):
    files = films(script(f"import datetime, enum, numpy, pathlib\nreturn row | {{'label': {value}}}"))
    assert build(tmp_path, files, **KEYS).info["labels"] == [label]


def test_in_and_pop_find_a_column_in_another_letter_case(tmp_path):
    body = "assert 'TEXT' in row and 'other' not in row\nreturn {'text': 'a', 'label': row.pop('LABEL') and len(row)}"
    files = {"train.tsv": tsv(("Text", "Label"), ("b", "x"))} | script(body)
    assert build(tmp_path, files, **KEYS).info["labels"] == ["1"]


def test_a_column_of_an_unusable_type_is_not_called_missing(tmp_path):
    assert "`label` holds a set" in refusal(tmp_path, films(script("return row | {'label': {1}}")), **KEYS)


def test_what_it_remembers_or_draws_does_not_depend_on_the_process(tmp_path, capsys):
    code = "import random\nseen = []\ndef tidy(row):\n    seen.append(1)\n    print('hello')\n"
    files = films({"clean.py": code + "    return row | {'text': f'{len(seen)} {random.random()}'}"})
    assert build(tmp_path / "a", files, **KEYS).digest == build(tmp_path / "b", files, **KEYS).digest
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (
            "def tidy(row):\n    return {'text': 1 / ('bad' not in row['text']), 'label': 1}",
            ["train.tsv, line 3: the transform `tidy` failed", 'data/clean.py", line 2', "ZeroDivisionError"],
        ),
        ("def tidy(row):\n    raise ConnectionError('down')", ["train.tsv, line 2", "ConnectionError: down"]),
        ("def tidy(row):\n    raise SystemExit", ["train.tsv, line 2", "SystemExit"]),
        ("\ndef tidy(row):\n    return row['text']", ["train.tsv, line 2", "returned the str", "clean.py, line 2"]),
        ("def tidy(row):\n    return [row, 1]", ["returned the int 1 in a list"]),
        ("\nimport absent_module", ["clean.py cannot be loaded", 'data/clean.py", line 2', "ModuleNotFoundError"]),
        ("\ndef tidy(row:", ["clean.py, line 2: SyntaxError"]),
        ("def tidy_up(row): ...", ["has no function `tidy`; did you mean `tidy_up`?"]),
        ("def tidy(row, least): ...", ["clean.py, line 1", "`transform_options`", "'least'"]),
        ("def tidy(row): ...", ["has no row left after `transform`"]),
        ("def tidy(row): return {'body': 'x'}", ['no column `text` after `transform`; it has "body"']),
    ],
)
def test_a_faulty_script_is_named_and_leaves_the_last_version(tmp_path, caplog, code, said):
    last = build(tmp_path, films(script("return row")), **KEYS)
    message = refusal(tmp_path, films({"clean.py": code}), **KEYS)
    assert [part for part in said if part not in message] == []
    assert "batchmill/tabular" not in message and "trying again" not in caplog.text
    assert batchmill.open(last.path, verify=True).digest == last.digest


def test_only_a_build_runs_it(tmp_path, cli):
    mark = tmp_path / "ran"
    recipe = write(
        tmp_path / "films", films({"clean.py": f"open({str(mark)!r}, 'w')\ndef tidy(row): return row"}), **KEYS
    )
    cli("plan films")
    assert not mark.exists()
    cache = batchmill.build(recipe, tmp_path / "caches")
    mark.unlink()
    recipe.with_name("train.tsv").write_text(tsv(*FILMS[:3]))
    for command in ("plan films", "show caches/films", "show caches/films --sample 0", "report caches/films"):
        cli(command)
    batchmill.open(cache.path).encode([{"text": "good"}])
    assert not mark.exists() and 'id="cleaning"' in (tmp_path / "films.html").read_text()


def test_class_names_stay_only_while_the_ids_do(tmp_path):
    def table(labels):
        return parquet_of(
            with_features({"text": ["a", "b", "c"], "label": labels}, {"label": class_label("x", "y", "z")})
        )

    files = {"train.parquet": table([0, 1, 2]), "dev.parquet": table([0, 0, 1])}
    assert build(tmp_path, files | script("return row"), **KEYS).info["labels"] == ["x", "y", "z"]
    cache = build(tmp_path, files | script("return row | {'label': row['label'] % 2}"), **KEYS)
    assert cache.info["labels"] == ["0", "1"] and "names of its ClassLabel are not used" in notes(cache)


def test_it_may_change_photos(tmp_path):
    table = parquet_of({"picture": [{"bytes": photos.photo(n), "path": None} for n in range(3)], "n": [0, 1, 2]})
    files = {"t.parquet": table} | script("return {'image': row['picture']['bytes'], 'label': row['n']}")
    splits = {"train": {"annotations": "t.parquet"}}
    cache = photos.build(tmp_path, files, "classification", splits, keep={"label": [0, 2]}, dedup="exact", **KEYS)
    plain = {"t.parquet": parquet_of({"image": [photos.photo(0), photos.photo(2)], "label": [0, 2]})}
    assert cache.digest == photos.build(tmp_path / "plain", plain, "classification", splits).digest


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"transform": "clean.py"}, "should name a file and a function"),
        ({"transform": "other.py:tidy"}, "other.py, which does not exist"),
        ({"transform_options": {"a": 1}}, "need `transform`"),
        (KEYS | {"transform_files": ["none.txt"]}, "none.txt, which does not exist"),
    ],
)
def test_wrong_keys(tmp_path, keys, said):
    assert said in refusal(tmp_path, films(script("return row")), **keys)
