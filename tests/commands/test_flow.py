"""`python -m flows.build_all`, with a real Prefect server and real Dask workers."""

import json
import re
import uuid
from pathlib import Path

import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from batchmill.registry import kind_names
from tests.graph_qa import data
from tests.prefect_api import ask, task_runs
from tests.processes import eventually, flow_command, processes_marked, run, run_flow, worker_preload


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


@pytest.mark.always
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
