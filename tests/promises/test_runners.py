"""Prefect and Dask give what the calling process gives, and ride out failures."""

import errno

import pytest

from batchmill import BatchmillError
from batchmill.pipeline.store import Store
from tests.processes import run_flow, worker_preload
from tests.support import build

# Dask runs this in each worker. The first shard to finish, on any worker, fails instead; or takes its worker down.
SABOTAGE = """
import os, signal
from batchmill.pipeline.store import Store

record = Store.real_record = getattr(Store, "real_record", Store.record)  # the script may run twice

def record_but_once(*arguments):
    try:
        open({marker!r}, "x").close()
    except FileExistsError:
        return record(*arguments)
    {failure}

Store.record = record_but_once
"""


def test_two_workers_of_which_one_is_killed_give_the_same_cache(shared, tmp_path, prefect_url):
    check_flow(shared, tmp_path, prefect_url, 2, "os.kill(os.getpid(), signal.SIGKILL)")


@pytest.mark.parametrize("shared", ["text"], indirect=True)
def test_a_shard_that_fails_once_is_tried_again(shared, tmp_path, prefect_url):
    check_flow(shared, tmp_path, prefect_url, 1, "raise OSError(5, 'a passing fault')")


def check_flow(shared, tmp_path, prefect_url, workers, failure):
    marker = tmp_path / "failed"
    (dataset,) = run_flow(
        *(shared.recipe, "--out", tmp_path / "out", "--workers", workers),
        PREFECT_API_URL=prefect_url,
        **worker_preload(tmp_path, SABOTAGE.format(marker=str(marker), failure=failure)),
    )
    assert marker.exists()
    assert dataset["digest"] == shared.summary.digest
    fields = {"name", "step", "built", "reused"}
    assert dataset["stages"] == [stage.model_dump(include=fields) for stage in shared.summary.stages]


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC])
def test_in_process_only_a_passing_error_is_retried(shared, tmp_path, monkeypatch, code):
    record, errors = Store.record, [OSError(code, "once")]

    def record_but_once(*arguments):
        if errors:
            raise errors.pop()
        record(*arguments)

    monkeypatch.setattr(Store, "record", record_but_once)
    if code == errno.ENOSPC:
        with pytest.raises(BatchmillError, match="no room is left"):
            build(shared.recipe, tmp_path)
    assert build(shared.recipe, tmp_path).digest == shared.summary.digest
    assert not errors
