"""`push`, `pull`, `verify`, `plan` and `clean`, with URLs."""

import json

import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from batchmill.pipeline.cleaning import buckets
from batchmill.pipeline.cleaning.clean import clean
from batchmill.pipeline.destination import Destination
from batchmill.storage.remote import Remote
from tests import s3
from tests.remote.caches import (
    flip_object,
    largest_part,
    names_in,
    sound_digest,
    words,
    writes,
)
from tests.support import build, built_by_step, epoch, flip_bit
from tests.text import subject

pytestmark = pytest.mark.usefixtures("only_batchmill_retries")


@pytest.fixture
def no_grace(monkeypatch):
    """Also for a server whose clock rounds up."""
    monkeypatch.setattr(buckets, "_with_grace", lambda cutoff: cutoff + 5)


def test_push_and_pull_copy_only_what_is_missing(cli, bucket, tmp_path):
    recipe, url = words(tmp_path), f"{bucket.url}/train"
    first = build(recipe, tmp_path / "caches")
    assert "and 0 needed no copy" in cli(f"push caches/train {url}")
    assert "manifest.json" in [path for path in writes(bucket) if "vocab" not in path][-1]
    assert names_in(url) == names_in(first.path)
    assert Remote.of(f"{url}/manifest.json").read() == (first.path / "manifest.json").read_bytes()
    cli(f"pull {url} copy")
    bucket.proxy.reset()
    assert "copied 0 files" in cli(f"push caches/train {url}") and "copied 0 files" in cli(f"pull {url} copy")
    assert writes(bucket) == []

    subject.edit(recipe.parent)
    second = build(recipe, tmp_path / "caches")
    new = set(find_manifest(first.path).stored()) - set(find_manifest(first.path, first.digest).stored())
    for line in (f"push caches/train {url}", f"pull {url} copy"):
        assert f"version {second.digest}: copied {len(new)} file" in cli(line)
    assert names_in(tmp_path / "copy") == names_in(url) == names_in(first.path)
    assert epoch(batchmill.open("copy", verify=True)) == epoch(batchmill.open(first.path))
    cli(f"push {url} {bucket.url}/earlier --digest {first.digest}")
    assert sound_digest(f"{bucket.url}/earlier") == first.digest


def test_damage_is_neither_pushed_nor_pulled(cli, bucket, tmp_path):
    first, url = build(words(tmp_path), tmp_path / "caches"), f"{bucket.url}/train"
    cli(f"push caches/train {url}")
    part = largest_part(url)
    flip_object(f"{url}/{part}")
    assert f"{part} does not match its digest" in cli(f"pull {url} copy", 1)
    assert {"manifest.json", part}.isdisjoint(names_in(tmp_path / "copy"))
    cli(f"verify {url}", 1)
    assert "copied 1 file " in cli(f"push caches/train {url}")
    assert sound_digest(url) == first.digest

    flip_bit(first.path / part)
    assert f"{part} does not match its digest" in cli(f"push caches/train {bucket.url}/other", 1)
    assert {"manifest.json", part}.isdisjoint(names_in(f"{bucket.url}/other"))
    assert "copied 1 file " in cli(f"pull {url} caches/train")
    assert "is sound" in cli("verify caches/train")


@pytest.mark.parametrize("is_also_in_the_store", [False, True])
def test_the_next_build_heeds_the_marks_of_verify(cli, bucket, tmp_path, is_also_in_the_store):
    recipe = words(tmp_path)
    first = build(recipe, bucket.url)
    part = largest_part(first.path)
    digest = part.removeprefix("parts/").removesuffix(".safetensors")
    flip_object(f"{first.path}/{part}")
    if is_also_in_the_store:
        flip_object(f"{bucket.url}/.store/blobs/{digest[:2]}/{digest}")
    (fault,) = json.loads(cli(f"verify {first.path} --json", 1))["faults"]
    assert fault.startswith(f"{part} does not match its digest. Build the cache again")
    assert built_by_step(build(recipe, bucket.url)) == ({"batch": 1} if is_also_in_the_store else {})
    assert "is sound" in cli(f"verify {first.path}")
    assert names_in(f"{first.path}/damaged") == []


def test_plan_writes_nothing(cli, bucket, tmp_path):
    recipe = words(tmp_path)
    assert "the store is empty" in cli(f"plan {recipe} --out {bucket.url}")
    assert names_in(bucket.url) == []
    cli(f"build {recipe} --out {bucket.url} --in-process --device cpu")
    bucket.proxy.reset()
    assert "nothing to redo" in cli(f"plan {recipe} --out {bucket.url}")
    subject.edit(recipe.parent)
    assert "train.tsv has changed" in cli(f"plan {recipe} --out {bucket.url}")
    assert writes(bucket) == []


def two_versions(bucket, tmp_path):
    recipe = words(tmp_path)
    build(recipe, bucket.url)
    subject.insert(recipe.parent)
    return recipe, build(recipe, bucket.url)


def test_clean_leaves_what_a_fresh_build_has(cli, bucket, tmp_path, no_grace):
    recipe, second = two_versions(bucket, tmp_path)
    for name in ("train/parts/mine.txt", "notes/mine.txt", ".store/blobs/mine.txt"):
        bucket.put(name, b"mine")
    before = names_in(bucket.url)
    assert "Removed 0 files" in cli(f"clean --out {bucket.url}")
    assert "Would remove 1 old version of train" in cli(f"clean --out {bucket.url} --keep-days 0 --dry-run")
    assert names_in(bucket.url) == before
    assert "Removed 1 old version of train" in cli(f"clean --out {bucket.url} --keep-days 0")
    build(recipe, tmp_path / "fresh")
    for folder in ("train/parts", ".store/blobs", ".store/receipts"):
        assert set(names_in(f"{bucket.url}/{folder}")) - {"mine.txt"} == set(names_in(tmp_path / "fresh" / folder))
    assert len([name for name in names_in(bucket.url) if name.endswith("mine.txt")]) == 3
    assert sound_digest(str(second.path)) == second.digest
    assert not built_by_step(build(recipe, bucket.url))
    assert "is one cache" in cli(f"clean --out {second.path}", 1)


def test_clean_in_the_midst_of_publishing_takes_nothing_of_that_build(cli, bucket, tmp_path):
    recipe, _ = two_versions(bucket, tmp_path)
    subject.edit(recipe.parent)
    cleanings = []

    def clean_first(seen):
        if seen.method == "PUT" and seen.path.endswith("/manifest.json"):
            cleanings.append(clean(Destination.of(bucket.url, None), 0, dry_run=False))

    bucket.proxy.fault = clean_first
    third = build(recipe, bucket.url)
    assert [cleaned.versions for cleaned in cleanings] == [{"train": 1}]
    assert sound_digest(str(third.path)) == third.digest == batchmill.open(str(third.path), digest=third.digest).digest


def test_clean_stops_when_a_new_version_appears(cli, bucket, tmp_path, no_grace):
    recipe, second = two_versions(bucket, tmp_path)
    words(tmp_path)  # the first version's rows, whose parts `clean` is about to remove

    def build_first(seen):
        if seen.method == "DELETE":
            bucket.proxy.reset()
            build(recipe, bucket.url)

    bucket.proxy.fault = build_first
    assert "which is being built" in cli(f"clean --out {bucket.url} --keep-days 0")
    assert sound_digest(str(second.path)) != second.digest


def test_a_local_store_keeps_the_results_of_a_cache_in_a_bucket(cli, bucket, tmp_path):
    recipe = words(tmp_path)
    build(recipe, bucket.url, store=tmp_path / "store")
    (tmp_path / "caches").mkdir()
    cli("clean --store store --keep-days 0")
    assert not built_by_step(build(recipe, bucket.url, store=tmp_path / "store"))


@pytest.mark.parametrize("line", ["build --out", "serve --store", "plan --out", "clean --out", "verify", "push cache"])
@pytest.mark.parametrize("url", ["s3://key:{}@data/x", "s3://key:{}/more@data/x", "s3://data/x?signature={}"])
def test_a_secret_in_a_url_is_refused_and_not_shown(cli, bucket, line, url):
    said = cli(f"{line} {url.format('other-secret')}", 1)
    assert "other-secret" not in said and ("credentials" in said or "should be like" in said)
    assert bucket.proxy.seen == []


def test_wrong_places_are_named(cli, bucket, tmp_path, monkeypatch):
    recipe = words(tmp_path)
    assert "the bucket does not exist" in cli(f"build {recipe} --in-process --out s3://absent/x", 1)
    assert "can only be read" in cli(f"build {recipe} --out http://127.0.0.1:{bucket.proxy.port}/x", 1)
    assert "is not a cache" in cli(f"pull {bucket.url} copy", 1) and "is not a cache" in cli(f"verify {bucket.url}", 1)
    assert "sends to a bucket" in cli("push one two", 1) and "takes a cache's URL" in cli(f"pull one {bucket.url}", 1)
    bucket.proxy.fault = lambda seen: "503"
    said = cli(f"build {recipe} --in-process --out {bucket.url}", 1)
    assert "did not answer" in said and s3.SECRET not in said
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
