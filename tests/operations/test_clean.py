"""`batchmill clean`. That each kind's next build and open reader survive it is among the promises."""

import json
import os
import re
import shutil
import time

import pytest

import batchmill
from batchmill.api.building import start_build
from batchmill.pipeline.cleaning.clean import clean
from batchmill.pipeline.destination import Destination
from batchmill.storage.files import seal, unseal
from tests.support import build, built_by_step, snapshot
from tests.text import data

DIGEST = "0123456789abcdef" * 2


def version(root, word, out="caches", store=None):
    recipe = data.write(root / "films", {"train.tsv": data.tsv(*data.FILMS, (word, "pos"))})
    return build(recipe, root / out, store=store and root / store)


def age(folder, days):
    """As if everything in it had been written that much earlier."""
    for file in {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}.values():
        os.utime(file, (time.time(), file.stat().st_mtime - days * 86_400))


def size(folder):
    return sum({path.stat().st_ino: path.stat().st_size for path in folder.rglob("*") if path.is_file()}.values())


def digests(root):
    return [file.stem.partition("-")[2] for file in sorted((root / "caches/films/versions").iterdir())]


def test_days_count_from_when_a_version_was_replaced(cli, tmp_path):
    version(tmp_path, "first")
    second = version(tmp_path, "second")
    age(tmp_path / "caches", 100)
    third = version(tmp_path, "third")
    age(tmp_path / "caches", 6)
    assert "Removed 1 old version of films" in cli("clean")
    assert digests(tmp_path) == [second.digest, third.digest]
    assert batchmill.open(second.path, digest=second.digest, verify=True)
    assert not built_by_step(version(tmp_path, "second"))
    age(tmp_path / "caches", 1000)
    cli("clean")
    assert digests(tmp_path) == [second.digest]


def test_the_space_freed_is_counted_once_and_a_dry_run_foretells_it(tmp_path):
    for word in ("first", "second", "third"):
        version(tmp_path, word)
    out, destination = tmp_path / "caches", Destination.of(tmp_path / "caches", None)
    before, bytes_before = snapshot(out), size(out)
    foretold = clean(destination, 0, dry_run=True)
    assert snapshot(out) == before
    done = clean(destination, 0, dry_run=False)
    assert (done.versions, done.files, done.freed) == (foretold.versions, foretold.files, foretold.freed)
    assert (done.versions, done.files) == ({"films": 2}, len(before) - len(snapshot(out)))
    assert done.freed == bytes_before - size(out) > 0
    assert clean(destination, 0, dry_run=False).files == 0


def test_only_what_batchmill_wrote_is_removed(cli, tmp_path):
    cache = version(tmp_path, "first").path
    out, outside = cache.parent, tmp_path / "outside"
    foreign = [
        *(out / name for name in ("notes.txt", f"model/parts/{DIGEST}.safetensors", ".store/blobs/01/mine")),
        *(cache / name for name in ("README", "parts/model.safetensors", "files/mine/a", "versions/notes", "a.tmp")),
        outside / DIGEST,
    ]
    leftovers = [cache / f"parts/{DIGEST}.safetensors", out / f".store/running/{DIGEST}/{DIGEST}"]
    leftovers += [folder / f".{DIGEST}.tmp" for folder in (cache, cache / "parts", out / ".store/blobs/01")]
    for file in foreign + leftovers:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("x")
    free = next(name for number in range(256) if not (out / ".store/blobs" / (name := f"{number:02x}")).exists())
    for link in (cache / "files" / DIGEST, out / ".store/blobs" / free):
        link.symlink_to(outside)
    cli("clean --keep-days 0")
    assert [file for file in foreign + leftovers if file.exists()] == foreign
    assert "is one cache" in cli("clean --out caches/films", 1)


def test_the_work_of_a_failed_build_and_of_a_deleted_cache_stays_for_its_days(cli, tmp_path):
    version(tmp_path, "first")
    with pytest.raises(batchmill.InputError):
        version(tmp_path, "one\tcell too many")
    assert re.search(r"Left .* in the store that no cache uses.*\nRemoved 0 files", cli("clean"))
    shutil.rmtree(tmp_path / "caches/films")
    assert "Removed 0 files" in cli("clean")
    age(tmp_path / "caches", 8)
    cli("clean")
    assert size(tmp_path / "caches") == 0


def test_a_shared_store_keeps_what_other_folders_use(cli, tmp_path):
    version(tmp_path, "mine", store="shared")
    version(tmp_path, "theirs", out="theirs", store="shared")
    age(tmp_path / "shared", 100)
    cli("clean --store shared --keep-days 0")
    assert not built_by_step(version(tmp_path, "theirs", out="theirs", store="shared"))
    shutil.rmtree(tmp_path / "theirs")
    cli("clean --store shared --keep-days 0")
    assert built_by_step(version(tmp_path, "theirs", out="theirs", store="shared"))


@pytest.mark.parametrize("fault", ["damaged", "Upgrade"])
def test_a_cache_with_a_manifest_that_cannot_be_read_is_left_whole(cli, tmp_path, fault):
    version(tmp_path, "first")
    current = version(tmp_path, "second").path / "manifest.json"
    newer = seal(unseal(json.loads(current.read_bytes())) | {"format_version": 99})
    current.write_bytes(b"{" if fault == "damaged" else newer)
    before = snapshot(current.parent)
    assert fault in cli("clean --keep-days 0")
    assert snapshot(current.parent) == before


def test_a_build_through_a_link_keeps_clean_away_from_the_real_folder(cli, tmp_path):
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/films").symlink_to(version(tmp_path, "first").path)
    with start_build(tmp_path / "films", Destination.of(tmp_path / "linked", None), "cpu"):
        assert "which is being built" in cli("clean")
