"""Hashing inputs in threads, and trusting another machine's digest only for the file that is seen here."""

import threading
from functools import partial

import pytest

from batchmill.pipeline.worker import attempt_scan, code_digest
from batchmill.sources import folders, inputs, scanners
from batchmill.sources.folders import DIGESTS_ONLY, scan_files
from batchmill.sources.inputs import Inputs
from batchmill.storage.files import digest_bytes
from tests.support import write_files


def test_calls_run_at_once_and_give_their_results_in_order():
    barrier = threading.Barrier(3, timeout=60)

    def meet(number):
        barrier.wait()
        return number

    assert scanners.in_threads([partial(meet, number) for number in range(3)]) == [0, 1, 2]


def test_the_earliest_error_is_raised():
    with pytest.raises(ValueError, match="first"):
        scanners.in_threads([partial(int, text) for text in ("1", "first", "second")])


def test_looks_that_wait_go_to_threads(monkeypatch):
    monkeypatch.setattr(scanners, "WAITING_SECONDS", -1)
    seen = scanners.look_at_each(lambda item: (item, threading.get_ident()), range(7), at_once=2)
    assert [item for item, _ in seen] == list(range(7))
    assert threading.get_ident() not in [thread for _, thread in seen[2:]]


class Elsewhere(scanners.Scanners):
    """A node on which the folder holds other files."""

    def __init__(self, here, there):
        self.here, self.there = here, there
        self.answers = []

    def run(self, scans):
        away = self.here.rename(self.here.with_name("away"))
        self.there.rename(self.here)
        self.answers += [attempt_scan(scan, code_digest()) for scan in scans]
        self.here.rename(self.there)
        away.rename(self.here)
        return [answer or scan() for scan, answer in zip(scans, self.answers, strict=True)]


@pytest.fixture
def seen_otherwise(tmp_path):
    write_files(tmp_path, {"here/a": "one", "here/b": "two", "there/a": "another"})
    view = Inputs(tmp_path / "notes")
    view.scanners = Elsewhere(tmp_path / "here", tmp_path / "there")
    return view


def test_small_files_that_a_worker_lacks_or_sees_otherwise_are_read_here(tmp_path, monkeypatch, seen_otherwise):
    monkeypatch.setattr(folders, "BATCH_FILES", 1)
    scans = scan_files(seen_otherwise, tmp_path / "here", ["a", "b"], DIGESTS_ONLY)
    assert len(seen_otherwise.scanners.answers) == 2
    assert [scan.digest for scan in scans] == [digest_bytes(b"one"), digest_bytes(b"two")]


def test_a_worker_gives_no_digest_of_another_large_file(tmp_path, monkeypatch, seen_otherwise):
    monkeypatch.setattr(inputs, "SENT_BYTES", 0)
    assert seen_otherwise.file(tmp_path / "here/a").digest == digest_bytes(b"one")
    assert seen_otherwise.scanners.answers == [None]
