"""Caches written by a release open in every later one. `released/` has one of each kind and format version."""

import json
import shutil
from functools import reduce
from importlib import metadata
from operator import getitem
from pathlib import Path

import pytest
import torch
from packaging.version import Version

import batchmill
from batchmill.cache.manifest import FORMAT_VERSION
from batchmill.kinds import BUNDLED
from batchmill.registry import find_kind
from batchmill.storage.files import digest_bytes, seal, unseal
from tests.support import epoch, flip_bit

RELEASED = Path(__file__).parent / "released"
# Of an epoch's plain batches, and of its shuffled, augmented ones.
FINGERPRINTS = {
    "graph_qa": ["8d977b32b540671d4fa23c0e60c5b401", "62b20340eebada67157be37a297661a4"],
    "text": ["65b63afb877b06b09be51985da7093cc", "37b6502c8d1fdb604fd11e5003097274"],
    "region_text": ["429868540327c6087a440d3c1b24c16a", "2b0b20a68542f437ff5b90abc6dafd25"],
    "visual_dialog": ["973774873a9cc5ca7d7181c6d1f8f227", "5e62eb94a321fb26feb3a4052dcd0514"],
    "image_text": ["7591cca145fd1922affa7b8b708158de", "d7d7162091efba2a1aca978e59780102"],
}
UNRELEASED = {
    "chat": ["2a6f88fa2fbe087e597cb8a4d4cec09d", "ee2677f604181a8e48fd9b713a3fbf6a"],
    "corpus": ["45e1da65d9708333ee7e198a58a39142", "9de6164f15e38dd8ce1b28f733bc4bfa"],
    "text_pairs": ["f24533236de0c565b41e18e1abfd34da", "8e0ed1769b7c4642ba9f27eb98cef44f"],
}  # of the kinds that no released cache has
PIXEL_LIBRARIES = {"pillow": "13", "opencv-python-headless": "5.1"}  # older ones round a few pixels otherwise
HAS_OTHER_PIXELS = any(Version(metadata.version(name)) < Version(first) for name, first in PIXEL_LIBRARIES.items())


def skip_other_pixels(kind):
    if kind == "image_text" and HAS_OTHER_PIXELS:
        pytest.skip(f"the digests are of {PIXEL_LIBRARIES}")


def fingerprints(cache):
    epochs = (epoch(cache, "train", batch_size=5, shuffle=drawn, augment=drawn) for drawn in (False, True))
    return [digest_bytes(repr([sorted(batch.items()) for batch in batches]).encode()) for batches in epochs]


@pytest.fixture
def cache(tmp_path):
    return shutil.copytree(RELEASED / "v1/graph_qa", tmp_path / "graph_qa")


def rewrite_manifest(cache, change):
    manifest = unseal(json.loads((cache / "manifest.json").read_bytes()))
    change(manifest)
    (cache / "manifest.json").write_bytes(seal(manifest))


@pytest.mark.parametrize("version", [f"v{number + 1}" for number in range(FORMAT_VERSION)])
@pytest.mark.parametrize("kind", FINGERPRINTS)
def test_a_released_cache_gives_the_batches_that_it_gave(version, kind):
    plain, augmented = fingerprints(batchmill.open(RELEASED / version / kind, verify=True))
    assert plain == FINGERPRINTS[kind][0]
    skip_other_pixels(kind)
    assert augmented == FINGERPRINTS[kind][1]


def test_a_released_cache_keeps_its_tokenizer_and_origins():
    cache = batchmill.open(RELEASED / "v1/graph_qa")
    assert cache.tokenizer.decode(cache.batch("dev", [0])["input_ids"][0, 0, :3]) == "[CLS] where would"
    assert cache.trace("dev", 1)[0]["line"] == 2


@pytest.mark.parametrize("kind", BUNDLED)
def test_the_example_still_builds_into_those_batches(tmp_path, kind):
    """If this fails, raise the version of the stage that changed, or stores will serve its old results."""
    skip_other_pixels(kind)
    assert fingerprints(batchmill.build(find_kind(kind).example, tmp_path)) == (FINGERPRINTS | UNRELEASED)[kind]


@pytest.mark.parametrize("augment", [False, True])
def test_with_any_pillow_the_example_has_nearly_the_released_pixels(tmp_path, augment):
    caches = batchmill.build(find_kind("image_text").example, tmp_path), batchmill.open(RELEASED / "v1/image_text")
    built, released = (cache.batch("train", range(18), augment=augment) for cache in caches)
    assert (built.pop("image") != released.pop("image")).float().mean() < 0.02
    torch.testing.assert_close(built, released)


def test_a_newer_format_is_neither_read_nor_overwritten(cache):
    rewrite_manifest(cache, lambda manifest: manifest.update(format_version=99, tables="changed"))
    with pytest.raises(batchmill.CacheError, match=r"format version 99.*Upgrade"):
        batchmill.open(cache)
    with pytest.raises(batchmill.CacheError, match="format version 99"):
        batchmill.build(find_kind("graph_qa").example, cache.parent)


def refusal_of_recipe(tmp_path, kind, place, value):
    def change(manifest):
        *tables, key = place.split(".")
        reduce(getitem, tables, manifest["recipe"])[key] = value

    rewrite_manifest(cache := shutil.copytree(RELEASED / "v1" / kind, tmp_path / kind), change)
    with pytest.raises(batchmill.CacheError, match=r"(?s)built by a newer batchmill.*Upgrade") as error:
        batchmill.open(cache).batch("train", [0])
    assert "damaged" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("place", ["novel", "splits.train.novel", "augment.novel"])
@pytest.mark.parametrize("kind", FINGERPRINTS)
def test_a_recipe_with_a_newer_key_is_called_newer(tmp_path, kind, place):
    said = refusal_of_recipe(tmp_path, kind, place, True)
    assert ("`augment` takes no keys" if (kind, place) == ("text", "augment.novel") else f"the key `{place}`") in said


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("text", "task", "chat"),
        ("text", "max_length", [8, 16]),
        ("image_text", "task", "detection"),
        ("image_text", "input_size", 100_000),
        ("visual_dialog", "tokenizer", "spacy"),
    ],
)
def test_a_recipe_with_a_newer_value_is_called_newer(tmp_path, kind, key, value):
    assert f"the value {json.dumps(value)} of `{key}`" in refusal_of_recipe(tmp_path, kind, key, value)


def test_newer_keys_of_a_manifest_are_passed_over_or_called_newer(cache):
    rewrite_manifest(cache, lambda manifest: manifest["lineage"].update(novel=1))
    rewrite_manifest(cache, lambda manifest: manifest.update(groups={}))
    assert fingerprints(batchmill.open(cache)) == FINGERPRINTS["graph_qa"]
    rewrite_manifest(cache, lambda manifest: manifest.pop("tables"))
    with pytest.raises(batchmill.CacheError, match='newer batchmill, with the key "groups"'):
        batchmill.open(cache)
    with pytest.raises(batchmill.CacheError, match="newer batchmill"):
        batchmill.build(find_kind("graph_qa").example, cache.parent)


def test_an_unknown_key_under_a_wrong_checksum_is_damage(cache):
    (cache / "manifest.json").write_text((cache / "manifest.json").read_text().replace('"max_length"', '"mix_length"'))
    with pytest.raises(batchmill.CacheError, match=r"manifest\.json is damaged"):
        batchmill.open(cache)


def test_past_its_budget_opening_checks_only_sizes(cache, monkeypatch):
    monkeypatch.setattr("batchmill.cache.checks.QUICK_CHECK_BYTES", 1000)
    flip_bit(part := max((cache / "parts").iterdir(), key=lambda file: file.stat().st_size))
    assert batchmill.open(cache).splits == ["train", "dev"]
    with pytest.raises(batchmill.CacheError, match="does not match its digest"):
        batchmill.open(cache, verify=True)
    part.write_bytes(part.read_bytes()[:-1])
    with pytest.raises(batchmill.CacheError, match="bytes, not"):
        batchmill.open(cache)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:100], lambda text: text.replace('"samples": 24', '"samples": 23')]
)
def test_a_damaged_manifest_is_refused_and_built_again(cache, damage):
    (cache / "manifest.json").write_text(damage((cache / "manifest.json").read_text()))
    with pytest.raises(batchmill.CacheError, match=r"manifest\.json is damaged"):
        batchmill.open(cache)
    batchmill.build(find_kind("graph_qa").example, cache.parent)
    assert batchmill.open(cache).splits == ["train", "dev"]


def test_the_output_folder_is_no_cache(cache):
    with pytest.raises(batchmill.CacheError, match=f"Did you mean {cache}"):
        batchmill.open(cache.parent)


def test_a_store_that_cannot_be_linked_from_is_copied(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(18, "Invalid cross-device link")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    cache = batchmill.build(find_kind("graph_qa").example, tmp_path / "out", store=tmp_path / "store")
    shutil.rmtree(tmp_path / "store")
    assert fingerprints(batchmill.open(cache.path, verify=True)) == FINGERPRINTS["graph_qa"]
