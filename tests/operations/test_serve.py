"""Runs that `batchmill serve` offers to a Prefect server."""

import os
import re
import shutil
import signal
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from tests.prefect_api import artifacts, ask, final_state, log_ending_in, start_run, subflows, table_rows, task_runs
from tests.processes import BATCHMILL, around_shards, eventually, free_port, started
from tests.text import data as text

MARKUP = "<img src=x> **`a`** [b](c)"


def test_serve_starts_a_server_whose_runs_build_report_and_can_be_cancelled(tmp_path, home):
    rows = [("text", "label"), *[("good film", "pos")] * 9, (MARKUP, "")]
    text.write(tmp_path / "recipes/films", {f"{MARKUP}.tsv": text.tsv(*rows)}, splits={"train": f"{MARKUP}.tsv"})
    recipe = tmp_path / "recipes/films/recipe.toml"
    strict = shutil.copytree(recipe.parent, tmp_path / "strict")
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
        *_, note, summary, _ = log_ending_in(url, subflow, "Finished in state Completed")
        assert "leaves out 1 bad row" in note
        assert re.fullmatch(f"films: train 9; .* shards built, 0 reused, .* digest {cache.digest}", summary, re.S)
        assert log_ending_in(url, first, "Finished in state Completed")[-2] == f"Built 1 of 1 dataset.\n{summary}"

        check_a_bad_row(url, start_run(url, "build-all/lab", recipes=["strict", "recipes"]), strict / f"{MARKUP}.tsv")

        idle = len(eventually(lambda: len(family := served.family()) <= 2 and family))
        hold.touch()
        second = start_run(url, "build-all/lab", store="another store")
        eventually(busy.exists)
        ask(url, f"/flow_runs/{second}/set_state", {"state": {"type": "CANCELLING"}})
        assert final_state(url, second)["type"] == "CANCELLED"
        eventually(lambda: len(served.family()) <= idle)
        cancelled = subflows(url, second)["films"]["id"]
        assert final_state(url, cancelled)["type"] == "CANCELLED"
        eventually(lambda: task_runs(url, cancelled).get("index train", {}).get("state_type") == "CANCELLED", 60)
        eventually(
            lambda: {run["state_name"] for run in task_runs(url, cancelled).values()} <= {"Cancelled", "NotReady"}
        )
        assert log_ending_in(url, second, "Flow run was cancelled.")[-2].startswith("The run was stopped")

        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(120) == 0
        eventually(lambda: not served.family())
        assert "Traceback" not in served.said()
    assert batchmill.open(cache.path, verify=True).digest == cache.digest


def check_artifacts(found, cache):
    by_key = {artifact["key"]: artifact["data"] for artifact in found}
    heading, (samples, _, built, reused, _) = table_rows(by_key["summary"])
    assert (heading, samples, reused) == ([f"films: digest {cache.digest}"], "train 9", "0")
    stages = table_rows(by_key["films-stages"])
    assert sum(int(stage[2]) for stage in stages) == int(built)
    (reject,) = cache.rejects.to_dict("records")
    assert table_rows(by_key["films-rejects"]) == [[reject["file"]], ["train", reject["cause"]]]
    (folder,), (name, _, readers) = table_rows(by_key["films-inputs"])
    assert (folder.partition(" (1 input, ")[0] + name, readers) == (reject["file"], "index train")
    diagram = by_key["films-lineage"].partition("```mermaid\n")[2].removesuffix("\n```").replace("<br/>", " ")
    labels = re.findall(r'"(.*)"', diagram)
    assert not re.search(r"[^\w #;]", "".join(labels))
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), labels[0]) == f"films/{MARKUP}.tsv"
    assert f"n0 --> n{labels.index('index train')}" in diagram
    bars = {artifact["key"]: artifact["data"] for artifact in found if artifact["type"] == "progress"}
    assert bars == {f"films-{stage[0].replace(' ', '-')}": 100 for stage in stages}


def check_a_bad_row(url, parent, file):
    """Each of the three runs tells of it in plain words, and the parent's log ends with the summary."""
    state = final_state(url, parent)
    subflow = subflows(url, parent)["strict"]["id"]
    message = final_state(url, subflow)["message"]
    assert message.startswith(f"split `train` has 1 bad row among 10:\n  {file}, line 11: ")
    assert (state["type"], state["message"]) == ("FAILED", f"strict failed: {message}")

    def task_state():
        """The server may list a run a moment before it has stored its state."""
        return task_runs(url, subflow).get("tokenize train", {}).get("state") or {}

    eventually(lambda: task_state().get("message") == message)
    of_subflow, of_parent = (log_ending_in(url, one, "Finished in state Failed") for one in (subflow, parent))
    assert f"tokenize train failed: {message}" in of_subflow
    assert of_subflow[-2] == f"strict failed: {message}"
    assert of_parent[-2].startswith(f"Built 1 of 2 datasets.\nstrict failed: {message}\nfilms: train 9; ")
    assert not any("Traceback" in line for line in of_subflow + of_parent)


def test_ctrl_c_on_serve_ends_its_build_and_its_server_and_pauses_the_schedule(scene, tmp_path, home):
    busy, port = tmp_path / "busy", free_port()
    holding = around_shards(tmp_path, f"Path({str(busy)!r}).touch(); time.sleep(600)")
    command = [BATCHMILL, "serve", *scene.arguments, "--cron", "0 2 29 2 *", "--name", "lab", "--workers", 1]
    url = f"http://127.0.0.1:{port}/api"
    with started([*command, "--port", port], tmp_path, **home, **holding) as served:
        eventually(lambda: "Prefect UI" in served.said())
        eventually(lambda: len(ask(url, "/deployments/filter", {})) == 2)
        start_run(url, "build-all/lab")
        eventually(busy.exists)
        os.killpg(served.process.pid, signal.SIGINT)  # as a terminal does
        status = served.process.wait(120)
        eventually(lambda: not served.family(), 60)
        assert status in (0, 128 + signal.SIGINT)
        assert "Traceback" not in served.said()
    with closing(sqlite3.connect(Path(home["PREFECT_HOME"], "prefect.db"))) as database:  # its server is gone

        def values(query):
            return [value for (value,) in database.execute(query)]

        assert values("SELECT state_type FROM flow_run WHERE start_time IS NOT NULL") == ["CRASHED", "CRASHED"]
        assert not {"RUNNING", "FAILED"} & set(values("SELECT state_type FROM task_run"))
        assert values("SELECT paused FROM deployment") == [True, True]
        own_limits = "SELECT concurrency_limit_id FROM deployment"  # the copied database may have others
        assert values(f"SELECT active_slots FROM concurrency_limit_v2 WHERE id IN ({own_limits})") == [0, 0]
    assert scene.opened() == scene.last_good
    scene.recover()
