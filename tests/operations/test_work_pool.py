"""The commands for a work pool, read from docs/operations.md and given to a shell."""

import os
import re
import shlex
import socket
from pathlib import Path

import pytest

import batchmill
from tests.graph_qa import data
from tests.prefect_api import artifacts, ask, final_state, log_ending_in, log_of, start_pool_run, table_rows, task_runs
from tests.processes import BATCHMILL, ROOT, eventually, free_port, started
from tests.support import flip_bit


def documented_commands(port):
    section = (ROOT / "docs/operations.md").read_text().partition("## A work pool")[2]
    commands = re.search(r"```sh\n(.*?)```", section, re.S)[1]
    return commands.replace("4200", str(port)).replace("path/to", shlex.quote(str(ROOT)))


@pytest.fixture
def offline():
    """`prefect work-pool create` makes the server look for templates online. This proxy refuses it, on loopback."""
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{never_listening.getsockname()[1]}"
        settings = {"https_proxy": proxy, "no_proxy": "127.0.0.1"}
        yield settings | {name.upper(): value for name, value in settings.items()}


@pytest.mark.slow
def test_the_documented_commands_build_on_a_work_pool(tmp_path, home, offline):
    data.write(tmp_path / "recipes/questions")
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    environment = {
        "PATH": f"{Path(BATCHMILL).parent}{os.pathsep}{os.environ['PATH']}",
        "PREFECT_UI_STATIC_DIRECTORY": str(tmp_path / "ui"),  # else it is copied into Prefect's package
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }
    with started(["bash", "-ec", documented_commands(port)], tmp_path, **home, **offline, **environment) as shell:
        assert shell.process.wait(300) == 0
        deployments = {one["name"]: one for one in ask(url, "/deployments/filter", {})}
        crons = {name: [entry["schedule"]["cron"] for entry in one["schedules"]] for name, one in deployments.items()}
        assert crons == {"nightly": ["0 2 * * *"], "on-demand": [], "weekly": ["0 5 * * 0"]}
        assert all(one["global_concurrency_limit"]["limit"] == 1 for one in deployments.values())
        assert ask(url, "/work_pools/batchmill")["concurrency_limit"] == 1

        (on_demand,) = ask(url, "/flow_runs/filter", {"deployments": {"name": {"any_": ["on-demand"]}}})
        runs = [on_demand["id"], start_pool_run(url, "maintain/weekly")]
        assert [final_state(url, one)["type"] for one in runs] == ["COMPLETED", "COMPLETED"]
        built, maintained = (ask(url, f"/flow_runs/{one}") for one in runs)
        assert built["end_time"] <= maintained["start_time"]
        eventually(lambda: set(task_runs(url, runs[1])) == {"verify questions", "clean"})
        eventually(lambda: any(line.startswith("Found 1 of 1 cache sound.\n") for line in log_of(url, runs[1])), 60)
        cache = batchmill.open(tmp_path / "caches/questions")
        assert cache.splits == ["dev"]
        assert f"Looking for runs of {url}" in shell.said()

        flip_bit(next((cache.path / "parts").iterdir()))
        damaged, lost = start_pool_run(url, "maintain/weekly"), start_pool_run(url, "build-all/nightly", folder=None)
        assert re.search("does not match its digest.*Nothing was cleaned", final_state(url, damaged)["message"], re.S)
        ((name, result),) = table_rows(artifacts(url, damaged)[0]["data"])
        assert name == "questions" and "does not match its digest" in result
        assert "is a relative path" in final_state(url, lost)["message"]
        for failed in (damaged, lost):
            assert not any("Traceback" in line for line in log_ending_in(url, failed, "Finished in state Failed"))
