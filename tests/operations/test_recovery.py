"""After SIGKILL, a dead run ends as crashed and the next one starts. A run that lives is left alone."""

import os
import signal
import sys
import time
import uuid
from datetime import timedelta

import pytest

from tests.graph_qa import data
from tests.operations.test_deployments import SERVER, WORKER, deploy_to_a_pool, start_pool_run, start_run
from tests.processes import (
    BATCHMILL,
    answers,
    around_shards,
    ask,
    eventually,
    final_state,
    free_port,
    started,
    subflows,
    task_runs,
)
from tests.support import prefect_settings

HOLD = """
Path({folder!r}, os.environ["PREFECT__FLOW_RUN_ID"]).write_text(str(os.getppid()))
while not Path({folder!r}, "go on").exists(): time.sleep(0.1)
"""


def holding(folder):
    return around_shards(folder, HOLD.format(folder=str(folder)))


def busy_process(folder, run):
    """The run's own process, once one of its shards is held."""
    return int(eventually(lambda: (folder / run).exists() and (folder / run).read_text()))


def state_of(url, run):
    return ask(url, f"/flow_runs/{run}")["state"]


def check_crashed(url, run):
    (subflow,) = subflows(url, run).values()
    for one in (run, subflow["id"]):
        assert final_state(url, one)["type"] == "CRASHED"
        eventually(lambda one=one: all(task["state_type"] != "RUNNING" for task in task_runs(url, one).values()))


def test_serve_goes_on_after_any_of_its_processes_is_killed(tmp_path, home):
    data.write(tmp_path / "questions")
    port, environment = free_port(), home | holding(tmp_path)
    command = [BATCHMILL, "serve", "questions", "--name", "lab", "--port", port, "--workers", 1, "--device", "cpu"]
    url = f"http://127.0.0.1:{port}/api"
    with started(command, tmp_path, **environment):
        eventually(lambda: answers(url) and len(ask(url, "/deployments/filter", {})) == 2)
        first = start_run(url, "build-all/lab")
        os.kill(busy_process(tmp_path, first), signal.SIGKILL)
        second = start_run(url, "build-all/lab")
        check_crashed(url, first)
        busy_process(tmp_path, second)
        third = start_run(url, "build-all/lab")
    # Everything is killed now, as by a reboot.
    with started(command, tmp_path, **environment) as served:
        busy_process(tmp_path, third)
        check_crashed(url, second)

        served.process.kill()  # its server follows, and its run lives on
        eventually(lambda: not answers(url))
        with started(command, tmp_path, **environment):
            eventually(lambda: answers(url))
            fourth = start_run(url, "build-all/lab")
            eventually(lambda: state_of(url, fourth)["name"] == "AwaitingConcurrencySlot")
            alive = state_of(url, third)
            assert alive["type"] == "RUNNING"
            lease = alive["state_details"]["deployment_concurrency_lease_id"]
            ask(url, f"/v2/concurrency_limits/leases/{lease}/renew", {"lease_duration": 300})
            (tmp_path / "go on").touch()
            assert final_state(url, third)["type"] == "COMPLETED"


def test_a_work_pool_goes_on_after_a_run_or_everything_is_killed(tmp_path, home):
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    environment = home | holding(tmp_path) | {"PREFECT_API_URL": url, "PREFECT_WORKER_QUERY_SECONDS": "1"}
    recover, parameters = [BATCHMILL, "recover"], {"workers": 1, "device": "cpu"}
    with started([*SERVER, port], tmp_path, **home) as server:
        deploy_to_a_pool(url, tmp_path, home)
        with started(WORKER, tmp_path, **environment), started(recover, tmp_path, **environment):
            first = start_pool_run(url, "build-all/nightly", **parameters)
            os.kill(busy_process(tmp_path, first), signal.SIGKILL)
            check_crashed(url, first)
            second = start_pool_run(url, "build-all/nightly", **parameters)
            busy_process(tmp_path, second)
            server.kill_all()
    (tmp_path / "go on").touch()
    with started(recover, tmp_path, **environment) as early:
        eventually(lambda: "will keep trying" in early.said())
        with started([*SERVER, port], tmp_path, **home):
            eventually(lambda: answers(url))
            with started(WORKER, tmp_path, **environment):
                check_crashed(url, second)
                assert final_state(url, start_pool_run(url, "build-all/nightly", **parameters))["type"] == "COMPLETED"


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
