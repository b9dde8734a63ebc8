"""After SIGKILL, a dead run ends as crashed and the next one starts. A run that lives is left alone."""

import json
import os
import shutil
import signal
import sys

from tests.graph_qa import data
from tests.prefect_api import answers, ask, final_state, start_pool_run, start_run, state_of, subflows, task_runs
from tests.processes import BATCHMILL, ROOT, around_shards, eventually, free_port, run, started

PREFECT = [sys.executable, "-m", "prefect"]
SERVER = [*PREFECT, "server", "start", "--host", "127.0.0.1", "--no-ui", "--port"]
WORKER = [*PREFECT, "worker", "start", "--pool", "batchmill", "--type", "process"]
POOL_TEMPLATE = """
import json
from prefect.workers.process import ProcessWorker
print(json.dumps(ProcessWorker.get_default_base_job_template()))
"""
HOLD = """
Path({folder!r}, os.environ["PREFECT__FLOW_RUN_ID"]).write_text(str(os.getppid()))
while not Path({folder!r}, "go on").exists(): time.sleep(0.1)
"""


def holding(folder):
    return around_shards(folder, HOLD.format(folder=str(folder)))


def busy_process(folder, flow_run):
    """The run's own process, once one of its shards is held."""
    return int(eventually(lambda: (folder / flow_run).exists() and (folder / flow_run).read_text()))


def check_crashed(url, flow_run):
    (subflow,) = subflows(url, flow_run).values()
    for one in (flow_run, subflow["id"]):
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
