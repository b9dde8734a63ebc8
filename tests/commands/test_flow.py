"""`python -m flows.build_all`, with a real Prefect server and real Dask workers."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster

import batchmill
from batchmill.cache.manifest import find_manifest
from batchmill.registry import kind_names
from tests.graph_qa import data
from tests.support import ask, flow_command, run, run_flow

ROOT = Path(__file__).parents[2]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def processes_marked(mark):
    """Every descendant inherits the variable, even one in a session of its own."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark:
                found.append(process)
    return found


def task_runs(prefect_url, flow_run):
    runs = ask(prefect_url, "/task_runs/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})
    return {run["name"]: run for run in runs}


def worker_preload(tmp_path, code):
    (tmp_path / "preload.py").write_text(code)
    return {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(tmp_path / "preload.py")])}


@pytest.mark.usefixtures("prefect_url")  # which has made the database
def test_with_no_server_it_builds_the_examples_offline_and_leaves_nothing_behind(tmp_path):
    mark, started = uuid.uuid4().hex, tmp_path / "worker started"
    watch = worker_preload(tmp_path, f"open({str(started)!r}, 'w').close()")
    result = run(flow_command(), cwd=tmp_path, TEST_MARK=mark, HF_HUB_OFFLINE="1", **watch)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[:8] == ["dataset", "splits", "samples", "size", "shards", "built", "reused", "time"]
    assert all(re.search(r" (\d+)/\1$| will write about ", line) for line in result.stderr.splitlines())
    assert batchmill.open(tmp_path / "caches/graph_qa").splits == ["train", "dev"]
    eventually(lambda: not processes_marked(mark), 5)

    started.unlink()
    datasets = run_flow("--out", tmp_path / "caches", **watch)
    assert [dataset["name"] for dataset in datasets] == kind_names()
    assert not any(stage["built"] for dataset in datasets for stage in dataset["stages"])
    assert not started.exists()


def test_a_subflow_for_each_recipe_a_task_run_for_each_stage_and_no_retry_of_bad_input(tmp_path, prefect_url):
    bad = data.write(tmp_path / "bad", None, b"not a pickle")
    good = data.write(tmp_path / "good {0}")
    result = run(
        flow_command(bad, good, "--out", tmp_path / "out", "--workers", 1, "--json"), PREFECT_API_URL=prefect_url
    )
    assert result.returncode == 1
    assert "graphs.pk: the graph file is not a pickle" in result.stderr
    assert "Traceback" not in result.stderr
    (dataset,) = json.loads(result.stdout)["datasets"]

    good_run = find_manifest(Path(dataset["path"])).lineage.prefect_run
    parent_task = ask(prefect_url, f"/flow_runs/{good_run}")["parent_task_run_id"]
    parent = eventually(lambda: ask(prefect_url, f"/task_runs/{parent_task}"))["flow_run_id"]
    assert ask(prefect_url, f"/flow_runs/{parent}")["state_type"] == "FAILED"
    children = ask(prefect_url, "/flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [parent]}}})
    assert {run["name"]: run["state_type"] for run in children} == {"bad": "FAILED", "good {0}": "COMPLETED"}

    expected = {stage["name"]: "COMPLETED" for stage in dataset["stages"]}
    eventually(lambda: {name: run["state_type"] for name, run in task_runs(prefect_url, good_run).items()} == expected)
    (bad_run,) = (run["id"] for run in children if run["name"] == "bad")
    eventually(lambda: task_runs(prefect_url, bad_run).get("index graphs dev", {}).get("state_type") == "FAILED")
    assert task_runs(prefect_url, bad_run)["index graphs dev"]["run_count"] == 1
    logs = ask(prefect_url, "/logs/filter", {"logs": {"flow_run_id": {"any_": [bad_run]}}})
    assert any("is not a pickle" in log["message"] for log in logs)
    assert not any("Traceback" in log["message"] for log in logs)


@pytest.mark.usefixtures("prefect_url")
@pytest.mark.parametrize(
    ("number", "function"),
    [(signal.SIGINT, "torch.cuda.is_available"), (signal.SIGTERM, "Store.record"), (signal.SIGKILL, "Store.record")],
    ids=["Ctrl-C while looking for a GPU", "SIGTERM in a shard", "SIGKILL in a shard"],
)
def test_a_signal_leaves_no_process_and_no_lock(tmp_path, number, function):
    mark, busy = uuid.uuid4().hex, tmp_path / "busy"
    hang = "import time\nfrom batchmill.pipeline.store import Store\n"
    hang += f"import torch\n{function} = lambda *_: (open({str(busy)!r}, 'w').close(), time.sleep(600))"
    batchmill.build(data.write(tmp_path / "data"), tmp_path / "out")
    recipe = data.write(tmp_path / "data", max_length=20)  # so that only `select` and `batch` are left to run
    environment = os.environ | {"TEST_MARK": mark} | worker_preload(tmp_path, hang)
    command = flow_command(recipe, "--out", tmp_path / "out", "--workers", 1)
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(command, env=environment, stderr=log, start_new_session=True)
    try:
        eventually(busy.exists)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # Ctrl-C reaches the whole group
        assert process.wait(120) != 0
        eventually(lambda: not processes_marked(mark))
    finally:
        for leftover in processes_marked(mark):
            leftover.kill()
    assert "Traceback" not in (tmp_path / "log").read_text()
    assert batchmill.build(recipe, tmp_path / "out").info["max_length"] == 20


def test_an_existing_scheduler_is_used_and_left_running(tmp_path, prefect_url):
    recipe = data.write(tmp_path / "data")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        arguments = recipe, "--out", tmp_path / "out", "--scheduler", cluster.scheduler_address
        (dataset,) = run_flow(*arguments, PREFECT_API_URL=prefect_url)
        assert cluster.scheduler.n_tasks == sum(stage["built"] for stage in dataset["stages"])
        assert len(cluster.scheduler.workers) == 1
    assert dataset["digest"] == batchmill.build(recipe, tmp_path / "here").digest


def test_prefect_yaml_deploys_a_flow_that_a_worker_runs(tmp_path, prefect_url):
    def prefect(*arguments, **environment):
        command = [sys.executable, "-m", "prefect", *arguments]
        result = run(command, cwd=tmp_path, PREFECT_API_URL=prefect_url, **environment)
        assert result.returncode == 0, result.stdout + result.stderr

    # Through the API, since `prefect work-pool create` asks the internet for templates.
    template = run([sys.executable, "-c", POOL_TEMPLATE]).stdout
    ask(
        prefect_url, "/work_pools/", {"name": "batchmill", "type": "process", "base_job_template": json.loads(template)}
    )
    paths = {"BATCHMILL_RECIPES": str(data.write(tmp_path / "data").parent), "BATCHMILL_OUT": str(tmp_path / "out")}
    prefect("--no-prompt", "deploy", "--all", "--prefect-file", str(ROOT / "deployments/prefect.yaml"), **paths)
    deployment = ask(prefect_url, "/deployments/name/batchmill-build-all/nightly")
    assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    assert "Recipe files" in deployment["parameter_openapi_schema"]["properties"]["recipes"]["description"]

    flow_run = ask(prefect_url, f"/deployments/{deployment['id']}/create_flow_run", {"parameters": {"workers": 1}})
    prefect("worker", "start", "--pool", "batchmill", "--type", "process", "--run-once")
    assert ask(prefect_url, f"/flow_runs/{flow_run['id']}")["state_type"] == "COMPLETED"
    assert batchmill.open(tmp_path / "out/data").splits == ["dev"]


POOL_TEMPLATE = """
import json
from prefect.workers.process import ProcessWorker
print(json.dumps(ProcessWorker.get_default_base_job_template()))
"""
