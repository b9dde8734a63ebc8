"""File systems that lack something, or are full."""

import errno
import os
import re
import shutil
import stat

import pytest

import batchmill
from batchmill.registry import find_kind
from tests.processes import BATCHMILL, run

EXAMPLE = find_kind("graph_qa").example


def fail_fsync(monkeypatch, is_affected, number):
    real = os.fsync

    def fsync(descriptor):
        if is_affected(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP])
def test_a_file_system_that_cannot_flush_a_folder(tmp_path, monkeypatch, number):
    fail_fsync(monkeypatch, stat.S_ISDIR, number)
    cache = batchmill.build(EXAMPLE, tmp_path, device="cpu")
    assert batchmill.open(cache.path, verify=True).splits == ["train", "dev"]


@pytest.mark.parametrize(("is_affected", "number"), [(stat.S_ISDIR, errno.EIO), (stat.S_ISREG, errno.EINVAL)])
def test_any_other_failure_to_flush_publishes_nothing(tmp_path, monkeypatch, is_affected, number):
    fail_fsync(monkeypatch, is_affected, number)
    with pytest.raises(OSError, match=os.strerror(number)):
        batchmill.build(EXAMPLE, tmp_path, device="cpu")
    assert not (tmp_path / "graph_qa/manifest.json").exists()


@pytest.mark.parametrize("is_affected", [stat.S_ISDIR, stat.S_ISREG])
def test_a_quota_that_shows_only_at_the_flush_is_blamed_on_the_cache(tmp_path, monkeypatch, is_affected):
    fail_fsync(monkeypatch, is_affected, errno.EDQUOT)
    with pytest.raises(batchmill.BatchmillError, match=re.escape(f"no room is left for {tmp_path}/out/graph_qa/")):
        batchmill.build(EXAMPLE, tmp_path / "out", store=tmp_path / "store", device="cpu")


@pytest.mark.parametrize(("full", "roomy"), [("out", "store"), ("store", "out")])
@pytest.mark.slow
def test_the_disk_that_is_full_is_named(tmp_path, full, roomy):
    (tmp_path / full).mkdir()
    mounting, mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"], f"mount -t tmpfs -o size=8k small {full}"
    if not shutil.which("unshare") or run([*mounting, mount], cwd=tmp_path).returncode:
        pytest.skip("needs a mount namespace")
    building = [BATCHMILL, "build", EXAMPLE, "--out", "out", "--store", "store", "--in-process", "--device", "cpu"]
    said = run([*mounting, f'{mount} && "$@"', "sh", *building], cwd=tmp_path).stderr
    assert f"no room is left for {tmp_path / full}/" in said
    assert str(tmp_path / roomy) not in said
