"""Which runs count as dead or as never started, and what becomes of them."""

import os
import signal
import sys
import time
import uuid
from datetime import timedelta

import pytest

from tests.prefect_api import ask, start_run, state_of
from tests.processes import eventually, started
from tests.support import prefect_settings

CLAIMING = """
import sys, time, uuid
from pathlib import Path
from flows.claims import Claim, claims_folder, record
record(claims_folder(Path.cwd()), Claim(uuid.UUID(sys.argv[1]), 1))
print("claimed", flush=True)
time.sleep(600)
"""


@pytest.fixture
def client(tmp_path, prefect_url):
    from prefect.client.orchestration import get_client

    with prefect_settings(HOME=tmp_path, API_URL=prefect_url), get_client(sync_client=True) as client:
        yield client


def new_run(url, *states):
    flow = ask(url, "/flows/", {"name": "batchmill-maintain"})
    run = ask(url, "/flow_runs/", {"flow_id": flow["id"], "state": {"type": "PENDING"}})["id"]
    for state in states:
        ask(url, f"/flow_runs/{run}/set_state", {"state": {"type": state}, "force": True})
    return run


def claim_and_die(folder, run):
    with started([sys.executable, "-c", CLAIMING, run], folder) as claimant:
        eventually(lambda: "claimed" in claimant.said())


def claim_files(folder):
    return list(folder.glob("batchmill-runs/*/*"))


def test_a_suspended_process_keeps_its_run_until_it_dies(tmp_path, prefect_url, client):
    from flows.dead_runs import end_dead_runs

    run, unclaimed = new_run(prefect_url, "RUNNING"), new_run(prefect_url, "RUNNING")
    with started([sys.executable, "-c", CLAIMING, run], tmp_path) as claimant:
        eventually(lambda: "claimed" in claimant.said())
        claimant.process.send_signal(signal.SIGSTOP)
        end_dead_runs(client)
        assert state_of(prefect_url, run)["type"] == "RUNNING"
    end_dead_runs(client)
    assert [state_of(prefect_url, one)["type"] for one in (run, unclaimed)] == ["CRASHED", "RUNNING"]


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["RUNNING"], "CRASHED"),
        (["RUNNING", "CANCELLING"], "CANCELLED"),
        (["RUNNING", "COMPLETED"], "COMPLETED"),
        (["RUNNING", "CRASHED", "SCHEDULED", "PENDING"], "PENDING"),
        (["RUNNING", "CRASHED", "SCHEDULED", "PENDING", "RUNNING"], "RUNNING"),
    ],
    ids=["killed", "killed while cancelled", "finished", "retry is starting", "retry runs elsewhere"],
)
def test_what_becomes_of_a_run_whose_process_is_gone(tmp_path, prefect_url, client, states, expected):
    from flows.dead_runs import end_dead_runs

    claim_and_die(tmp_path, run := new_run(prefect_url, *states))
    end_dead_runs(client)
    end_dead_runs(client)
    assert state_of(prefect_url, run)["type"] == expected
    assert claim_files(tmp_path) == []


def test_a_free_lock_of_another_machine_proves_nothing(tmp_path, prefect_url, client, monkeypatch):
    from flows.dead_runs import end_dead_runs

    claim_and_die(tmp_path, run := new_run(prefect_url, "RUNNING"))
    monkeypatch.setattr("socket.gethostname", lambda: "another")
    end_dead_runs(client)
    assert state_of(prefect_url, run)["type"] == "RUNNING"


def test_a_claim_for_another_server_is_kept_for_a_month(tmp_path, client):
    from flows.dead_runs import end_dead_runs

    claim_and_die(tmp_path, uuid.uuid4())
    end_dead_runs(client)
    (file,) = claim_files(tmp_path)
    os.utime(file, (0, time.time() - timedelta(days=31).total_seconds()))
    end_dead_runs(client)
    assert claim_files(tmp_path) == []


@pytest.mark.parametrize(("pool", "expected"), [(None, "SCHEDULED"), ("process", "SCHEDULED"), ("docker", "PENDING")])
def test_a_run_that_never_started_gives_back_its_slot(prefect_url, client, monkeypatch, pool, expected):
    from flows.recovery import reschedule_unstarted_runs

    name, flow = uuid.uuid4().hex, ask(prefect_url, "/flows/", {"name": "batchmill-maintain"})
    fields = {"name": name, "flow_id": flow["id"], "concurrency_limit": 1}
    if pool:
        fields["work_pool_name"] = ask(prefect_url, "/work_pools/", {"name": name, "type": pool})["name"]
    deployment = ask(prefect_url, "/deployments/", fields)["id"]
    run = start_run(prefect_url, f"maintain/{name}")
    ask(prefect_url, f"/flow_runs/{run}/set_state", {"state": {"type": "PENDING"}})

    reschedule_unstarted_runs(client)
    assert state_of(prefect_url, run)["type"] == "PENDING"
    monkeypatch.setattr("flows.recovery.START_LIMIT", timedelta(0))
    reschedule_unstarted_runs(client)
    assert state_of(prefect_url, run)["type"] == expected
    slots = ask(prefect_url, f"/deployments/{deployment}")["global_concurrency_limit"]["active_slots"]
    assert slots == (0 if expected == "SCHEDULED" else 1)
