"""The order in which a stage's shards go to two workers."""

import signal
from contextlib import ExitStack, closing
from functools import partial

import pytest
from flows.tasks.fan_out import fan_out

from batchmill.api.building import start_build
from batchmill.errors import InputError
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.stage import Aside, Stage
from flows.tasks import cluster_choice, dask_cluster
from tests.text import data

SHARDS = 20

pytestmark = pytest.mark.slow


def note_start(out, *, file, log, bad_sizes):
    with log.value.open("a") as opened:
        print(file.size, file=opened)
    if file.size in bad_sizes:
        raise InputError(f"the file of {file.size} bytes")


@pytest.fixture(scope="module")
def cluster():
    with closing(dask_cluster.Cluster(cluster_choice.ClusterChoice(workers=2), "cpu")) as cluster:
        yield cluster


def run_stage(folder, cluster, bad_sizes=()):
    """Each shard reads one byte more than the one before. Gives their sizes as they were started."""
    recipe = data.write(folder / "films", {"train.tsv": data.tsv(*data.FILMS)})
    files = [folder / f"{size}.txt" for size in range(1, SHARDS + 1)]
    for size, file in enumerate(files, 1):
        file.write_text("x" * size)
    with start_build(recipe, Destination.of(folder / "out", None), "cpu") as build:
        shard = partial(note_start, log=Aside(folder / "log"), bad_sizes=bad_sizes)
        stage = Stage("sized", "index", lambda _: [partial(shard, file=build.inputs.file(file)) for file in files])
        build.run_stage(stage, partial(fan_out, build, stage, cluster, dask_cluster.Placement()), lambda *_: None)
    return list(map(int, (folder / "log").read_text().split()))


def test_the_last_shards_go_largest_first(tmp_path, cluster):
    started = run_stage(tmp_path, cluster)
    assert sorted(started) == list(range(1, SHARDS + 1))
    assert started[0] > SHARDS / 2  # whichever worker is the first to start


def test_the_earliest_shards_error_is_raised_though_a_later_one_failed_first(tmp_path, cluster):
    with pytest.raises(InputError, match="the file of 2 bytes"):
        run_stage(tmp_path, cluster, bad_sizes=(2, SHARDS))


def test_starting_a_cluster_leaves_the_calling_thread_hearing_ctrl_c():
    with ExitStack() as stack:
        cluster_choice.connect(cluster_choice.ClusterChoice(workers=1), stack)
        assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, set())
