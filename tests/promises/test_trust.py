"""Bad input and damage are found and named, and never cost the last good cache."""

import os
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.numpy import load_file

import batchmill
from batchmill.cache import checks
from batchmill.cache.manifest import find_manifest
from batchmill.columns.parts import map_part
from batchmill.pipeline.targets import folder as publishing
from batchmill.pipeline.verifying import audit
from tests.support import build, built_by_step, epoch, flip_bit, snapshot


def test_a_bad_row_fails_the_build_and_leaves_the_cache(own):
    before = snapshot(own.path)
    file, line = own.subject.spoil(own.folder)
    with pytest.raises(batchmill.InputError, match="max_bad_rows") as error:
        own.rebuild()
    assert re.search(rf"{re.escape(str(file))}, \w+ {line}\b", str(error.value))
    assert snapshot(own.path) == before


def test_max_bad_rows_lists_what_it_leaves_out(own, caplog):
    assert own.open().rejects.empty
    file, line = own.subject.spoil(own.folder)
    own.recipe.write_text("max_bad_rows = 0.01\n" + own.recipe.read_text())
    assert own.rebuild().samples["train"] == own.summary.samples["train"] - 1
    rejects = own.open().rejects
    assert list(rejects) == ["split", "file", "line", "cause"]
    assert rejects.iloc[:, :3].to_numpy().tolist() == [["train", str(file), line]]
    assert "leaves out 1 bad row" in caplog.text


def test_a_rebuild_keeps_earlier_versions(own):
    reading, before = own.open(), epoch(own.open())
    own.subject.edit(own.folder)
    own.rebuild()
    assert epoch(own.open()) != before
    assert epoch(reading) == epoch(own.open(digest=own.summary.digest)) == before
    with pytest.raises(batchmill.CacheError, match=own.summary.digest):
        own.open(digest="0" * 32)


@pytest.mark.parametrize("writes_allowed", [0, 1])
def test_a_failure_while_publishing_leaves_the_last_version(own, monkeypatch, writes_allowed):
    own.subject.edit(own.folder)
    write, allowed = publishing.write_atomically, iter(range(writes_allowed))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(publishing, "write_atomically", lambda *arguments: (next(allowed), write(*arguments)))
        own.rebuild()
    assert own.open(verify=True).digest == own.summary.digest
    again = own.rebuild()
    assert not built_by_step(again)
    assert own.open(verify=True).digest == again.digest != own.summary.digest


def test_a_copied_cache_needs_neither_inputs_nor_store(own, tmp_path):
    expected = epoch(own.open(), augment=True)
    copy = shutil.copytree(own.path, tmp_path / "copy")
    shutil.rmtree(own.out)
    shutil.rmtree(own.folder)
    before = snapshot(copy)
    assert epoch(batchmill.open(copy, verify=True), augment=True) == expected
    assert snapshot(copy) == before


def test_parts_are_safetensors_and_take_their_space_once(shared):
    for part in (shared.path / "parts").iterdir():
        theirs, ours = load_file(part), map_part(part)
        assert theirs.keys() == ours.keys()
        assert all(theirs[name].dtype == ours[name].dtype and (theirs[name] == ours[name]).all() for name in ours)
        assert part.stat().st_nlink == 2


def test_files_follow_the_umask(shared, tmp_path):
    before = os.umask(0o027)
    try:
        summary = build(shared.recipe, tmp_path)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in summary.path.rglob("*")} == {0o640, 0o750}


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (flip_bit, "does not match its digest"),
        (lambda part: os.truncate(part, 99), "has 99 bytes"),
        (os.remove, "missing"),
    ],
)
def test_a_damaged_part_is_refused_and_the_next_build_mends_it(own, damage, fault):
    damage(own.largest_part())
    with pytest.raises(batchmill.CacheError, match=fault):
        own.open()
    assert set(built_by_step(own.rebuild())) <= {"batch", "features"}
    assert own.open(verify=True).digest == own.summary.digest


def test_verify_finds_what_the_quick_check_is_too_short_for(own, monkeypatch):
    monkeypatch.setattr(checks, "QUICK_CHECK_BYTES", 0)
    flip_bit(part := own.largest_part())
    assert own.open().digest == own.summary.digest
    with pytest.raises(batchmill.CacheError, match=part.name):
        own.open(verify=True)
    _, (fault,) = audit(own.path)
    assert part.name in fault
    with pytest.raises(batchmill.CacheError, match=part.name):
        own.open()
    assert sum(built_by_step(own.rebuild()).values()) == 1
    assert audit(own.path)[1] == []
    assert not checks.marked_damaged(own.path)


@pytest.mark.parametrize("folder", ["blobs", "receipts"])
def test_a_damaged_store_is_built_again(own, folder):
    for file in (own.out / ".store" / folder).glob("*/*"):
        flip_bit(file)
    assert built_by_step(own.rebuild())
    assert own.open(verify=True).digest == own.summary.digest


def test_of_several_builds_at_once_one_works(shared, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        summaries = list(pool.map(lambda _: build(shared.recipe, tmp_path), range(4)))
    assert {summary.digest for summary in summaries} == {shared.summary.digest}
    assert sum(bool(built_by_step(summary)) for summary in summaries) == 1


def test_the_manifest_records_the_lineage(shared):
    lineage = find_manifest(shared.path).lineage
    inputs = {file.path for file in lineage.inputs}
    assert all(inputs & {own["file"], own["file"].rpartition("/")[0]} for own in shared.open().trace("train", 5))
    assert all(stage.shard_keys for stage in lineage.stages)
    assert lineage.stages[-1].step == "batch" or shared.subject.sharded_step == "features"
    assert {"batchmill", "torch"} <= set(lineage.libraries)


def test_a_first_build_that_dies_while_publishing_blocks_no_other(own):
    for file in [own.path / "manifest.json", *own.path.glob("vocab.json"), *(own.path / "versions").iterdir()]:
        file.unlink()
    assert own.rebuild().digest == own.open(verify=True).digest == own.summary.digest
