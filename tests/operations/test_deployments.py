"""Runs that a Prefect server starts: through `batchmill serve`, and on a work pool."""

import json
import re
import shutil
import signal
import sys
import urllib.error
import urllib.request
from http import HTTPStatus

import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from tests.graph_qa import data
from tests.processes import (
    BATCHMILL,
    ROOT,
    answers,
    around_shards,
    artifacts,
    ask,
    eventually,
    final_state,
    free_port,
    run,
    started,
    subflows,
    task_runs,
)
from tests.support import flip_bit
from tests.text import data as text

PREFECT = [sys.executable, "-m", "prefect"]
SERVER = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--no-ui", "--port"]
WORKER = [*PREFECT, "worker", "start", "--pool", "batchmill", "--type", "process"]
MARKUP = "<img src=x> **`a`** [b](c)"
POOL_TEMPLATE = """
import json
from prefect.workers.process import ProcessWorker
print(json.dumps(ProcessWorker.get_default_base_job_template()))
"""


def start_run(url, deployment, **parameters):
    """As the UI's form does."""
    found = ask(url, f"/deployments/name/batchmill-{deployment}")
    return ask(url, f"/deployments/{found['id']}/create_flow_run", {"parameters": parameters})["id"]


def start_pool_run(url, deployment, **parameters):
    """Prefect's own server refuses a request that meets another write, and Prefect's client then asks again."""

    def attempt():
        try:
            return start_run(url, deployment, **parameters)
        except urllib.error.HTTPError as error:
            if error.code != HTTPStatus.SERVICE_UNAVAILABLE:
                raise

    return eventually(attempt)


def test_serve_starts_a_server_whose_runs_build_report_and_can_be_cancelled(tmp_path, home):
    rows = [("text", "label"), *[("good film", "pos")] * 9, (MARKUP, "")]
    text.write(tmp_path / "recipes/films", {f"{MARKUP}.tsv": text.tsv(*rows)}, splits={"train": f"{MARKUP}.tsv"})
    recipe = tmp_path / "recipes/films/recipe.toml"
    recipe.write_text("max_bad_rows = 0.5\n" + recipe.read_text())
    for name in ("flows", "tasks"):  # the user's own
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    hold, busy, port = tmp_path / "hold", tmp_path / "busy", free_port()
    holding = around_shards(tmp_path, f"if Path({str(hold)!r}).exists(): Path({str(busy)!r}).touch(); time.sleep(600)")
    command = [BATCHMILL, "serve", "recipes", "--cron", "0 2 29 2 *", "--name", "lab", "--port", port, "--workers", 1]
    url = f"http://127.0.0.1:{port}/api"
    with started(command, tmp_path, **home, **holding) as served:
        eventually(lambda: f"Prefect UI: http://127.0.0.1:{port}" in served.said())
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/v2/") as page:
            assert b"<html" in page.read()
        eventually(lambda: len(ask(url, "/deployments/filter", {})) == 2)
        deployment = ask(url, "/deployments/name/batchmill-build-all/lab")
        assert deployment["schedules"][0]["schedule"]["cron"] == "0 2 29 2 *"
        assert all(field["description"] for field in deployment["parameter_openapi_schema"]["properties"].values())
        for wrong in ({"workers": 0}, {"device": "gpu"}, {"recipes": "one"}):
            with pytest.raises(urllib.error.HTTPError, match="409"):
                start_run(url, "build-all/lab", **wrong)

        first = start_run(url, "build-all/lab")
        assert final_state(url, first)["type"] == "COMPLETED"
        cache = batchmill.open(tmp_path / "caches/films")
        subflow = subflows(url, first)["films"]["id"]
        assert find_manifest(cache.path).lineage.prefect_run == subflow
        check_artifacts(artifacts(url, first) + artifacts(url, subflow), cache)
        of_subflow = {"logs": {"flow_run_id": {"any_": [subflow]}}}  # Prefect sends logs in the background
        notes = eventually(lambda: [log for log in ask(url, "/logs/filter", of_subflow) if "bad row" in log["message"]])
        assert ["leaves out 1 bad row" in note["message"] for note in notes] == [True]

        idle = len(eventually(lambda: len(family := served.family()) <= 2 and family))
        hold.touch()
        second = start_run(url, "build-all/lab", store="another store")
        eventually(busy.exists)
        ask(url, f"/flow_runs/{second}/set_state", {"state": {"type": "CANCELLING"}})
        assert final_state(url, second)["type"] == "CANCELLED"
        eventually(lambda: len(served.family()) <= idle)
        cancelled = subflows(url, second)["films"]["id"]
        assert final_state(url, cancelled)["type"] == "CANCELLED"
        eventually(lambda: all(run["state_type"] != "RUNNING" for run in task_runs(url, cancelled).values()))

        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(120) == 0
        eventually(lambda: not served.family())
    assert batchmill.open(cache.path, verify=True).digest == cache.digest


def check_artifacts(found, cache):
    by_key = {artifact["key"]: artifact["data"] for artifact in found}
    (summary,) = json.loads(by_key["summary"])
    assert (summary["dataset"], summary["result"], summary["samples"]) == ("films", cache.digest, "train 9")
    assert sum(stage["built"] for stage in json.loads(by_key["films-stages"])) == summary["built"]
    assert json.loads(by_key["films-rejects"]) == cache.rejects.to_dict("records")
    diagram = by_key["films-lineage"].removeprefix("```mermaid\n").removesuffix("\n```").replace("<br/>", " ")
    labels = re.findall(r'"(.*)"', diagram)
    assert not re.search(r"[^\w #;]", "".join(labels))
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), labels[0]) == f"{MARKUP}.tsv"
    assert f"n0 --> n{labels.index('index train')}" in diagram
    bars = [artifact["data"] for artifact in found if artifact["type"] == "progress"]
    assert bars == [100] * len(json.loads(by_key["films-stages"]))


def deploy_to_a_pool(url, tmp_path, home):
    data.write((project := tmp_path / "project") / "recipes/questions")
    # Through the API, since `prefect work-pool create` asks the internet for templates.
    template = json.loads(run([sys.executable, "-c", POOL_TEMPLATE]).stdout)
    eventually(lambda: answers(url))
    pool = {"name": "batchmill", "type": "process", "base_job_template": template, "concurrency_limit": 1}
    ask(url, "/work_pools/", pool)
    file = shutil.copy(ROOT / "deployments/prefect.yaml", tmp_path)
    deploy = [*PREFECT, "--no-prompt", "deploy", "--all", "--prefect-file", file]
    result = run(deploy, cwd=project, PWD=str(project), PREFECT_API_URL=url, **home)
    assert result.returncode == 0, result.stdout + result.stderr


def test_prefect_yaml_deploys_to_a_work_pool_of_a_real_server(tmp_path, home):
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    with started([*SERVER, port], tmp_path, **home):
        deploy_to_a_pool(url, tmp_path, home)
        deployments = {one["name"]: one for one in ask(url, "/deployments/filter", {})}
        crons = {name: [entry["schedule"]["cron"] for entry in one["schedules"]] for name, one in deployments.items()}
        assert crons == {"nightly": ["0 2 * * *"], "on-demand": [], "weekly": ["0 5 * * 0"]}
        assert all(one["global_concurrency_limit"]["limit"] == 1 for one in deployments.values())

        with started(WORKER, tmp_path, PREFECT_API_URL=url, PREFECT_WORKER_QUERY_SECONDS="1", **home):
            runs = [start_pool_run(url, "build-all/on-demand", workers=1), start_pool_run(url, "maintain/weekly")]
            assert [final_state(url, one)["type"] for one in runs] == ["COMPLETED", "COMPLETED"]
            built, maintained = (ask(url, f"/flow_runs/{one}") for one in runs)
            assert built["end_time"] <= maintained["start_time"]
            assert set(task_runs(url, runs[1])) == {"verify questions", "clean"}
            cache = batchmill.open(tmp_path / "project/caches/questions")
            assert cache.splits == ["dev"]

            flip_bit(next((cache.path / "parts").iterdir()))
            damaged, lost = (
                start_pool_run(url, "maintain/weekly"),
                start_pool_run(url, "build-all/nightly", folder=None),
            )
            assert re.search(
                "does not match its digest.*Nothing was cleaned", final_state(url, damaged)["message"], re.S
            )
            assert "is a relative path" in final_state(url, lost)["message"]
