import os
from functools import partial
from types import SimpleNamespace

import pytest

import batchmill
from batchmill.kinds import BUNDLED
from batchmill.pipeline.keys import key_and_reads
from batchmill.pipeline.stage import Stage
from batchmill.pipeline.store import Store
from batchmill.registry import find_kind
from batchmill.sources import folders, inputs
from batchmill.sources.inputs import Inputs
from batchmill.storage.files import digest_bytes
from tests.support import build, built_by_step, snapshot


def test_an_unchanged_file_is_not_read_again_and_a_disguised_edit_is(tmp_path, monkeypatch):
    reads, digest_file, file = [], inputs.digest_file, tmp_path / "rows"
    monkeypatch.setattr(inputs, "digest_file", lambda path: reads.append(path) or digest_file(path))

    def digest():
        return Inputs(tmp_path / "memory").file(file).digest

    file.write_text("one")
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", 10**6)
    assert digest() == digest()
    assert len(reads) == 2  # too fresh to trust its times
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", -1)
    first, status = digest(), file.stat()
    assert digest() == first
    assert len(reads) == 3
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_text("two")
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digest() != first


def test_a_file_that_changes_during_the_build_is_refused(tmp_path):
    (tmp_path / "rows").write_bytes(b"one\n")
    (span,) = Inputs(tmp_path / "memory").spans(tmp_path / "rows", 2000)
    file = Inputs(tmp_path / "memory").file(span.path)
    span.path.write_bytes(b"two\n")
    with pytest.raises(batchmill.InputError, match="changed during the build"):
        span.read()
    with pytest.raises(batchmill.InputError, match="changed during the build"), file.open() as stream:
        stream.read()


def test_a_key_covers_content_settings_and_versions_but_no_location(tmp_path):
    def key(folder="a", content=b"x", setting=1, **options):
        blob = Store(tmp_path / folder).put([content], 0)
        return key_and_reads(Stage("name", "index", list, **options), partial(print, blob=blob, setting=setting))[0]

    assert key() == key(folder="b")
    assert len({key(), key(content=b"y"), key(setting=2), key(version=2), key(libraries=["numpy"])}) == 5
    with pytest.raises(TypeError):
        key(setting=tmp_path)


def test_a_damaged_file_of_the_store_is_never_read(tmp_path):
    blob = Store(tmp_path).put([b"sound"], 0)
    blob.path.write_bytes(b"SOUND")
    with pytest.raises(batchmill.CacheError, match="Build again"):
        blob.read()
    assert not blob.path.exists()


def test_a_passing_read_error_costs_the_store_no_file(tmp_path, monkeypatch):
    def fail(_path):
        raise OSError(5, "Input/output error")

    blob = Store(tmp_path).put([b"sound"], 0)
    monkeypatch.setattr("batchmill.storage.files.digest_file", fail)
    with pytest.raises(OSError, match="Input/output"):
        blob.checked_path()
    assert blob.path.exists()


def stat_as(monkeypatch, **fields):
    """Every file shows these fields, as on another mount."""

    def changed(function):
        def stat(*arguments, **options):
            real = function(*arguments, **options)
            own = {name: getattr(real, name) for name in dir(real) if name.startswith("st_")}
            return SimpleNamespace(**own | fields)

        return stat

    monkeypatch.setattr(os, "stat", changed(os.stat))


@pytest.mark.parametrize("kind", BUNDLED)
def test_no_input_is_read_again_on_another_mount(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", -1)
    monkeypatch.setattr(folders, "SETTLE_SECONDS", -1)
    first = build(find_kind(kind).example, tmp_path)
    notes = snapshot(tmp_path / ".store/inputs")
    stat_as(monkeypatch, st_dev=tmp_path.stat().st_dev + 1)
    again = build(find_kind(kind).example, tmp_path)
    assert notes
    assert snapshot(tmp_path / ".store/inputs") == notes, "whatever is read gets a new note"
    assert (again.digest, built_by_step(again)) == (first.digest, {})


def test_a_worker_on_another_mount_finds_a_file_untouched_until_it_is_written(tmp_path, monkeypatch):
    (tmp_path / "rows").write_text("one")
    file = Inputs(tmp_path / "memory").file(tmp_path / "rows")
    stat_as(monkeypatch, st_dev=tmp_path.stat().st_dev + 1)
    file.check_untouched()
    os.utime(file.path, ns=(1, 1))
    with pytest.raises(batchmill.InputError, match="changed during the build"):
        file.check_untouched()


def test_files_of_two_disks_that_agree_in_inode_size_and_times_keep_their_own_digests(tmp_path, monkeypatch):
    """As in two disk images that were made with fixed times."""
    stat_as(monkeypatch, st_ino=2, st_mtime_ns=0, st_ctime_ns=0, st_ctime=0)
    for disk in ("one", "two"):
        (tmp_path / disk).mkdir()
        (tmp_path / disk / "rows").write_text(disk)
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(disk)
        assert Inputs(tmp_path / "memory").file(tmp_path / "current/rows").digest == digest_bytes(disk.encode())
