"""Real processes: commands, flows, and code that their workers run."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
BATCHMILL = str(Path(sys.executable).with_name("batchmill"))


def flow_command(*arguments):
    return [sys.executable, "-m", "flows.build_all", *map(str, arguments)]


def run(command, cwd=None, **environment):
    return subprocess.run(command, env=os.environ | environment, cwd=cwd, capture_output=True, text=True, timeout=300)


def run_flow(*arguments, **environment):
    """The datasets of a successful `--json` run."""
    result = run(flow_command(*arguments, "--json"), **environment)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout)["datasets"]


def failed_flow(*arguments, **environment):
    """What a run that fails says."""
    result = run(flow_command(*arguments), **environment)
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def modules_after(code, *arguments):
    """The modules that a new process has imported once it has run this code."""
    result = run([sys.executable, "-c", f"import sys\n{code}\nprint(*sys.modules)", *arguments])
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def lineage_to(path):
    """The variables that make a build append its OpenLineage events to this file."""
    settings = {"TYPE": "file", "LOG_FILE_PATH": str(path), "APPEND": "true"}
    return {f"OPENLINEAGE__TRANSPORT__{name}": value for name, value in settings.items()}


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def processes_marked(mark):
    """Every descendant inherits the variable, even one in a session of its own."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark:
                found.append(process)
    return found


@dataclass(frozen=True)
class Started:
    process: subprocess.Popen
    log: Path
    mark: str

    def family(self):
        return processes_marked(self.mark)

    def kill_all(self):
        """As a power cut would: all are stopped first, so that none sees another die."""
        while family := self.family():
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for process in family:
                    with suppress(psutil.Error):
                        process.send_signal(number)

    def said(self):
        return self.log.read_text()


def _hear_interrupts():
    """A shell starts background jobs with SIGINT ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def started(command, folder, **environment):
    """It runs in `folder` and in a process group of its own. Whatever is left of it is killed at the end."""
    mark = uuid.uuid4().hex
    with (log := folder / f"{mark}.log").open("w") as file:
        environment = os.environ | {"TEST_MARK": mark, "PWD": str(folder)} | environment
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=environment,
            stdout=file,
            stderr=file,
            start_new_session=True,
            preexec_fn=_hear_interrupts,
        )
    job = Started(process, log, mark)
    try:
        yield job
    finally:
        job.kill_all()
        process.wait()
        print(log.read_text())  # shown if the test fails


def worker_preload(folder, code):
    """The variable that makes each Dask worker run this."""
    (script := folder / f"preload_{uuid.uuid4().hex}.py").write_text(code)
    return {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(script)])}


def around_shards(folder, body):
    """Workers run these lines before each shard, which is `job`. `name` is the last word of the shard's id."""
    naming = "name = job.shard.func.shard_id.rpartition('.')[2]"
    lines = "".join(f"    {line}\n" for line in [naming, *body.strip().splitlines()])
    head = "import os, signal, time\nfrom pathlib import Path\nfrom batchmill.pipeline import jobs, worker\n"
    return worker_preload(folder, f"{head}def run(job):\n{lines}    return jobs.run_job(job)\nworker.run_job = run\n")
