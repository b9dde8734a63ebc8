"""Neither a recipe's names nor an edited manifest reach outside the cache's folder."""

import json
import os
import shutil
from functools import reduce
from operator import getitem

import pytest

import batchmill
from batchmill.api.export import write_export
from batchmill.pipeline.verifying import audit
from batchmill.recipe.toml_file import cache_name
from tests.engine.test_format import RELEASED, rewrite_manifest
from tests.limits.capped import refusal, refused_build
from tests.support import snapshot

NOT_UTF8 = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize("name", ["../up", "/absolute", "..", ".store", "a/b", "a\\b", "", "a\0b", "a\n", "é" * 101])
@pytest.mark.parametrize("key", ["name = {}", 'splits.{}.files = "rows.csv"'], ids=["cache", "split"])
def test_a_name_is_one_plain_step(text_recipe, tmp_path, key, name):
    recipe = text_recipe(keys=key.format(json.dumps(name)))
    assert "it should have 1 to 200 bytes, no slash and no leading dot" in refused_build(recipe)
    assert list(tmp_path.iterdir()) == [recipe.parent]


def test_a_recipe_in_a_folder_whose_name_is_not_utf8(text_recipe, tmp_path):
    recipe = text_recipe(keys='name = "plain"').parent.rename(tmp_path / NOT_UTF8) / "recipe.toml"
    assert r"caf\xe9/recipe.toml, whose path is not UTF-8. Rename" in refused_build(recipe)
    assert cache_name(recipe.with_name(f"{NOT_UTF8}.toml")) == r"caf\xe9"
    (tmp_path / "link").symlink_to(recipe.parent)
    assert r"caf\xe9/rows.csv, whose path is not UTF-8" in refused_build(tmp_path / "link/recipe.toml")


def test_a_pattern_that_matches_a_name_that_is_not_utf8(text_recipe):
    recipe = text_recipe(keys='splits.val.files = "*.csv"', **{f"{NOT_UTF8}.csv": b"text,label\n"})
    assert r"`splits.val.files` names caf\xe9.csv, whose path is not UTF-8" in refused_build(recipe)


def test_a_cache_may_lie_in_such_a_folder(text_recipe, tmp_path):
    assert batchmill.build(text_recipe(), tmp_path / NOT_UTF8).batch("train", [0, 1])["label"].tolist() == [1, 0]


def put(manifest, place, value):
    reduce(getitem, place[:-1], manifest)[place[-1]] = value


PART = ("tables", "train", 0)
EDITS = {
    "an absolute path": ((*PART, "path"), "/data/other", "which leads out of the cache"),
    "a path upwards": ((*PART, "path"), "parts/../../other", "which leads out of the cache"),
    "a path with a zero": ((*PART, "path"), "parts/a\0", "which leads out of the cache"),
    "a file": (("files", "vocab.json", "path"), "../other", "which leads out of the cache"),
    "origins": (("splits", "train", "origins", 0, "part", "path"), "files/..", "which leads out of the cache"),
    "frozen batches": (("frozen",), [[{"path": "../other", "digest": "0" * 32, "size": 1, "rows": 1}]], "leads out"),
    "a part's digest": ((*PART, "digest"), "../../other", "which is no digest"),
    "the digest": (("digest",), "../../other", "which is no digest"),
    "the name": (("name",), "../other", "no slash and no leading dot"),
    "a split": (("splits", "../other"), {"samples": 1, "batch_keys": {}, "origins": [], "rejects": []}, "no slash"),
    "nesting": (("info",), {"deep": json.loads("[" * 200 + "]" * 200)}, "past the limit of 100 levels"),
}


@pytest.mark.parametrize(("place", "value", "expected"), EDITS.values(), ids=EDITS)
def test_an_edited_manifest(text_recipe, tmp_path, place, value, expected):
    built = batchmill.build(recipe := text_recipe(), tmp_path / "out")
    sound = ((cache := built.path) / "manifest.json").read_bytes()
    (other := tmp_path / "out/other").write_text("another's file")
    rewrite_manifest(cache, lambda manifest: put(manifest, place, value))
    shutil.copy(cache / "manifest.json", cache / f"versions/00000002-{built.digest}.json")
    before = snapshot(tmp_path)

    for call in [
        (batchmill.open, cache),
        (audit, cache),
        (write_export, cache, tmp_path / "export", built.digest, True),
    ]:
        assert expected in refusal(*call, error=batchmill.CacheError)
    assert snapshot(tmp_path) == before
    (copy := shutil.copytree(cache, tmp_path / "copy")).joinpath("manifest.json").write_bytes(sound)
    (fault,) = audit(copy)[1]  # of the edited version alone
    assert expected in fault

    assert batchmill.build(recipe, tmp_path / "out").digest == batchmill.open(cache, verify=True).digest == built.digest
    assert other.read_text() == "another's file"


def test_an_export_takes_no_file_name_from_an_edited_recipe(tmp_path):
    cache = shutil.copytree(RELEASED / "v1/image_text", tmp_path / "cache")
    rewrite_manifest(cache, lambda edited: (own := edited["recipe"]["splits"]).update({"../../up": own["train"]}))
    message = refusal(write_export, cache, tmp_path / "export", None, True, error=batchmill.CacheError)
    assert "has a damaged recipe in its manifest" in message
    assert list(tmp_path.iterdir()) == [cache]


def test_a_stray_file_among_the_versions_is_passed_over(text_recipe, tmp_path):
    cache = batchmill.build(text_recipe(), tmp_path / "out")
    shutil.copy(cache.path / "manifest.json", cache.path / "versions/1st-copy.json")
    assert batchmill.build(text_recipe(keys="max_length = 3\nmin_count = 2"), tmp_path / "out").digest != cache.digest
