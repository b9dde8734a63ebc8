"""Clusters that others run: a `dask scheduler` with `dask worker` processes, and a cluster class."""

import os
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from flows.tasks.cluster_choice import ClusterChoice
from flows.tasks.dask_cluster import Cluster, Placement

import batchmill
from batchmill.pipeline import worker
from tests.dask_processes import scheduler_in, worker_of
from tests.processes import around_shards, failed_flow, run_flow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with scheduler_in(tmp_path_factory.mktemp("scheduler")) as client:
        yield client


@contextmanager
def attached(client, device="auto", wait=0):
    cluster = Cluster(ClusterChoice(scheduler=client.scheduler.address, wait=wait), device)
    try:
        yield cluster
    finally:
        cluster.close()


def test_the_batch_step_goes_to_the_worker_with_a_gpu(scene, tmp_path, prefect_url, client):
    (ran := tmp_path / "ran").mkdir()
    note = f"Path({str(ran)!r}, f'{{name}} {{os.environ[\"WORKER_NAME\"]}} {{job.device}}').touch()"
    noting = around_shards(tmp_path, note)
    with (
        worker_of(client, tmp_path, "plain", **noting),
        worker_of(client, tmp_path, "gpu", "--resources", "GPU=1", **noting),
    ):
        (dataset,) = run_flow(*scene.arguments, "--scheduler", client.scheduler.address, PREFECT_API_URL=prefect_url)
        assert len(client.nthreads()) == 2
    assert dataset["digest"] == scene.digest
    notes = {file.name for file in ran.iterdir()}
    assert {note for note in notes if note.startswith("batch")} == {"batch_shard gpu auto"}
    assert any(" plain " in note for note in notes)
    assert not list((scene.out / ".store/running").iterdir())


@pytest.mark.slow
def test_without_workers_or_without_a_gpu_nothing_hangs(tmp_path, client):
    with attached(client) as cluster, pytest.raises(batchmill.InputError, match="has no workers"):
        cluster.client()
    with worker_of(client, tmp_path, "plain"):
        with attached(client, "auto") as cluster:
            assert cluster.batch_placement() == Placement("cpu")
        with attached(client, "cuda") as cluster, pytest.raises(batchmill.InputError, match="--resources GPU=1"):
            cluster.client()


def test_when_the_gpu_worker_dies_for_good_the_cpu_takes_over(scene, tmp_path, prefect_url, client):
    dying = around_shards(tmp_path, 'if name == "batch_shard": os.kill(os.getpid(), signal.SIGKILL)')
    with (
        worker_of(client, tmp_path, "plain"),
        worker_of(client, tmp_path, "gpu", "--no-nanny", "--resources", "GPU=1", **dying),
    ):
        (dataset,) = run_flow(*scene.arguments, "--scheduler", client.scheduler.address, PREFECT_API_URL=prefect_url)
        assert len(client.nthreads()) == 1
    assert dataset["digest"] == scene.digest


def test_a_shard_that_kills_the_last_worker_is_traced_to_its_lines(scene, tmp_path, prefect_url, client):
    dying = around_shards(tmp_path, 'if name == "count_shard": os.kill(os.getpid(), signal.SIGKILL)')
    with worker_of(client, tmp_path, "only", "--no-nanny", **dying):
        arguments = *scene.arguments, "--scheduler", client.scheduler.address, "--wait", 1
        said = failed_flow(*arguments, PREFECT_API_URL=prefect_url)
    assert "died once under one shard of `count train`, and no worker is left" in said
    assert said.count("train.tsv, the ") == 1
    assert scene.opened() == scene.last_good
    scene.recover()


def test_a_worker_with_another_batchmill_is_refused_before_any_shard(scene, tmp_path, prefect_url, client):
    other = shutil.copytree(Path(batchmill.__file__).parent, tmp_path / "other/batchmill")
    with (other / "errors.py").open("a") as file:
        file.write("# edited\n")
    with worker_of(client, tmp_path, "odd", PYTHONPATH=str(other.parent)):
        said = failed_flow(*scene.arguments, "--scheduler", client.scheduler.address, PREFECT_API_URL=prefect_url)
    assert f"has another batchmill, in {other}" in said
    assert not scene.finished()


@pytest.mark.slow
def test_a_worker_must_have_the_libraries_and_see_the_store_and_the_inputs(tmp_path, client):
    """Relative paths lead elsewhere in the worker's folder, as absolute ones would on another node."""
    setup = worker.Setup(worker.code_digest(), {"numpy": "1.0", "absent": "2"}, Path("store/running/marks"))
    for folder in ("here", "there"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "differs.csv").write_text(folder)
    (tmp_path / "here/only.csv").touch()
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).chdir(tmp_path / "here")
        stack.enter_context(worker_of(client, tmp_path / "there", "far"))
        error = stack.enter_context(pytest.raises(batchmill.InputError))
        stack.enter_context(attached(client)).check(setup, [Path("differs.csv"), Path("only.csv")])
    faults = ("has numpy 2", "lacks absent 2", "not see the store", "sees another differs.csv", "cannot read only.csv")
    assert all(fault in str(error.value) for fault in faults)


SBATCH = """#!/bin/sh
cp "$1" "$(dirname "$0")/job.sh"
setsid bash "$(dirname "$0")/job.sh" > /dev/null 2>&1 &
echo "Submitted batch job $!"
"""


def test_a_slurm_cluster_is_started_with_its_options_and_stopped(scene, tmp_path, prefect_url):
    """dask-jobqueue is real, and two scripts stand in for Slurm's commands."""
    (slurm := tmp_path / "slurm").mkdir()
    for name, script in {"sbatch": SBATCH, "scancel": '#!/bin/sh\ntouch "$0.called"\nkill -9 -"$1"\n'}.items():
        (slurm / name).write_text(script)
        (slurm / name).chmod(0o755)
    options = (
        "cores=1",
        "memory=8GB",
        'job_extra_directives=["--gres=gpu:1"]',
        'worker_extra_args=["--resources", "GPU=1", "--host", "127.0.0.1", "--no-dashboard"]',
        'scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}',
    )
    flags = [word for option in options for word in ("--cluster-option", option)]
    (dataset,) = run_flow(
        *(*scene.arguments, "--cluster", "dask_jobqueue.SLURMCluster", "--workers", 1, *flags),
        PREFECT_API_URL=prefect_url,
        PATH=f"{slurm}:{os.environ['PATH']}",
    )
    assert dataset["digest"] == scene.digest
    assert "#SBATCH --gres=gpu:1" in (slurm / "job.sh").read_text()
    assert (slurm / "scancel.called").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("no_such.Cluster", "is not found"), ("pathlib.Path", "no Dask cluster"), ("dask_jobqueue.SLURMCluster", "cores")],
)
def test_a_wrong_cluster_class(name, message):
    options = {"scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    with pytest.raises(batchmill.InputError, match=message):
        Cluster(ClusterChoice(cluster=name, options=options), "auto").client()
