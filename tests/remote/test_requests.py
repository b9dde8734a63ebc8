"""Single requests to a real S3 server: retries, conditions and messages."""

import sys
import traceback

import fsspec
import pytest

import batchmill
from batchmill.storage.remote import Conflict, Remote
from tests import s3


def faults(*names):
    waiting = list(names)
    return lambda seen: waiting.pop(0) if waiting else None


def test_objects_are_written_listed_read_and_removed(bucket):
    folder = Remote.of(f"{bucket.url}/")
    (folder / "a/b").write(b"hello")
    (folder / "c").copy_from(folder / "a/b")
    assert {name: status.size for name, status in folder.listing().items()} == {"a/b": 5, "c": 5}
    assert folder.listing()["c"] == (folder / "c").status()
    bucket.proxy.reset()
    assert ((folder / "c").read(), (folder / "c").read(1, 3), len(bucket.proxy.seen)) == (b"hello", b"ell", 2)
    (folder / "c").remove()
    with pytest.raises(FileNotFoundError):
        (folder / "c").read()
    assert (folder / "none").listing() == {}


def test_passing_faults_are_retried_and_lasting_ones_named(bucket):
    remote = Remote.of(bucket.put("a", b"hello"))
    bucket.proxy.fault = faults("503", "cut", "lost", "503")
    assert remote.read() == b"hello"
    bucket.proxy.fault = lambda seen: "503"
    with pytest.raises(ConnectionError, match="did not answer"):
        remote.read()
    bucket.proxy.reset()
    with pytest.raises(batchmill.InputError, match="the bucket does not exist"):
        Remote.of("s3://absent/a").read()
    assert len(bucket.proxy.seen) == 1


def test_of_two_conditional_writes_one_wins(bucket):
    remote = Remote.of(bucket.url) / "manifest"
    remote.write_if(b"one", None)
    version = remote.status().version
    bucket.proxy.fault = faults("lost")
    remote.write_if(b"two", version)
    for stale in (None, version):
        with pytest.raises(Conflict):
            remote.write_if(b"three", stale)
    assert remote.read() == b"two"


@pytest.mark.skipif(not s3.HAS_SEAWEED, reason="moto takes any key")
def test_a_refused_key_is_named_and_not_retried(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    monkeypatch.setattr(
        "batchmill.storage.remote._file_system", lambda _: fsspec.filesystem("s3", skip_instance_cache=True)
    )
    with pytest.raises(batchmill.InputError, match="access was refused"):
        Remote.of(bucket.put("a", b"x")).read()
    assert len(bucket.proxy.seen) == 1


@pytest.mark.parametrize("fault", [None, "503"])
def test_no_error_shows_a_secret_of_a_url(bucket, fault):
    bucket.proxy.fault = lambda seen: fault
    remote = Remote.of(f"http://me:{s3.SECRET}@127.0.0.1:{bucket.proxy.port}/data/none?token={s3.SECRET}")
    with pytest.raises((OSError, batchmill.InputError)) as error:
        remote.read()
    assert s3.SECRET not in "".join(traceback.format_exception(error.value)) + repr(remote)
    assert s3.SECRET in bucket.proxy.seen[0].path


def test_a_missing_package_is_installed_from_batchmills_folder(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(batchmill.InputError, match=r"`pip install '\.\[http\]'` in batchmill's folder"):
        Remote.of("http://127.0.0.1/a").read()
