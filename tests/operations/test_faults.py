"""Faults in real processes. After each, the last good cache opens, and the next run reuses what was finished."""

import itertools
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid

import psutil
import pytest

import batchmill
from batchmill.cache.manifest import find_manifest
from tests.prefect_api import ask, task_runs
from tests.processes import BATCHMILL, around_shards, eventually, failed_flow, flow_command, run, run_flow, started
from tests.support import build, flip_bit

HANG_IN_TOKENIZING = """
if name == "tokenize_shard":
    Path({busy!r}).touch()
    sum(range(10**13))  # holds the GIL, as a stuck library would
"""


def build_until_rename(recipe, out, number):
    """Every write ends in a rename, so between two of them nothing that a reader sees changes."""
    renames, replace = itertools.count(), os.replace

    def replace_or_die(*arguments):
        if next(renames) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(*arguments)

    os.replace = replace_or_die
    batchmill.build(recipe, out, device="cpu")


@pytest.mark.slow
def test_sigkill_at_any_moment_of_building_and_publishing(scene, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "batchmill.kinds.text.plan", "batchmill.api.in_process"])
    before = shutil.copytree(scene.out, tmp_path / "before")

    number, seen = 0, []
    while True:
        shutil.rmtree(scene.out)
        shutil.copytree(before, scene.out)
        (process := context.Process(target=build_until_rename, args=(scene.recipe, scene.out, number))).start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            break
        seen.append((scene.to_build - scene.finished(), scene.opened()))
        scene.recover()
        number += max(seen[-1][0], 1)  # by the shards left, so that no rename of publishing is skipped
    assert process.exitcode == 0
    assert {digest for _, digest in seen} == {scene.last_good, scene.digest}
    assert seen[0] == (scene.to_build, scene.last_good)
    assert seen.count((0, scene.last_good)) >= 4, "parts, the old version, the new one, and the manifest"


def runs_tagged(prefect_url, name):
    """The subflow of that name, its parent, and their task runs."""
    (subflow,) = ask(prefect_url, "/flow_runs/filter", {"flow_runs": {"name": {"any_": [name]}}})
    parent = ask(prefect_url, f"/task_runs/{subflow['parent_task_run_id']}")["flow_run_id"]
    return [subflow, ask(prefect_url, f"/flow_runs/{parent}"), *task_runs(prefect_url, subflow["id"]).values()]


@pytest.mark.parametrize(
    ("number", "has_server"),
    [(signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGKILL, False)],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL"],
)
def test_a_signal_leaves_no_process_no_lock_and_no_run_running(scene, tmp_path, prefect_url, number, has_server):
    busy, name = tmp_path / "busy", uuid.uuid4().hex
    twin = scene.recipe.with_name("twin.toml")
    twin.write_text(scene.recipe.read_text().replace('name = "train"', f'name = "{name}"'))
    environment = around_shards(tmp_path, HANG_IN_TOKENIZING.format(busy=str(busy)))
    environment |= {"PREFECT_API_URL": prefect_url} if has_server else {}  # else its own, on the same database
    with started(flow_command(twin, scene.recipe, "--out", scene.out, "--workers", 1), tmp_path, **environment) as job:
        eventually(busy.exists)
        (os.killpg if number == signal.SIGINT else os.kill)(job.process.pid, number)  # Ctrl-C reaches the whole group
        assert job.process.wait(120) in (128 + number, -number)
        eventually(lambda: not job.family(), 60)
        assert "Traceback" not in job.said()
    if number == signal.SIGKILL:  # the next run tells Prefect, even one that fails
        failed_flow("missing.toml", "--out", scene.out, PREFECT_API_URL=prefect_url)
    eventually(lambda: all(run["state_type"] != "RUNNING" for run in runs_tagged(prefect_url, name)), 60)
    assert [run["state_type"] for run in runs_tagged(prefect_url, name)[:2]] == ["CRASHED", "CRASHED"]
    assert scene.opened() == scene.last_good
    assert scene.finished()
    scene.recover()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux addresses a thread like a process")
def test_ctrl_c_is_heard_whichever_thread_the_system_gives_it_to(scene, tmp_path, prefect_url):
    busy = tmp_path / "busy"
    environment = around_shards(tmp_path, HANG_IN_TOKENIZING.format(busy=str(busy)))
    command = flow_command(*scene.arguments, "--workers", 1)
    with started(command, tmp_path, PREFECT_API_URL=prefect_url, **environment) as job:
        eventually(busy.exists)
        _main, other, *_ = sorted(thread.id for thread in psutil.Process(job.process.pid).threads())
        os.kill(other, signal.SIGINT)
        assert job.process.wait(60) in (128 + signal.SIGINT, -signal.SIGINT)


def test_ctrl_c_does_not_wait_for_an_input_to_be_hashed(scene, tmp_path, prefect_url):
    with (huge := scene.recipe.with_name("huge.txt")).open("wb") as file:
        file.truncate(1 << 40)  # a hole, which takes no room
    (recipe := scene.recipe.with_name("huge.toml")).write_text(f'vocab = "{huge.name}"\n' + scene.recipe.read_text())
    with started(flow_command(recipe, "--out", scene.out), tmp_path, PREFECT_API_URL=prefect_url) as job:
        eventually(lambda: "reading all 1.1 TB" in job.said())
        os.killpg(job.process.pid, signal.SIGINT)
        assert job.process.wait(60) == 128 + signal.SIGINT
        eventually(lambda: not job.family(), 60)
    assert scene.opened() == scene.last_good


def test_a_shard_that_always_kills_its_worker_is_named_by_its_input(scene, tmp_path, prefect_url):
    table = scene.recipe.with_name("train.tsv")
    deadly = """
if name == "index_span" and (span := job.shard.keywords["span"]).lines_before > 1:
    if span.start <= {middle} < span.start + span.size:
        os.kill(os.getpid(), signal.SIGKILL)
"""
    sabotage = around_shards(tmp_path, deadly.format(middle=table.stat().st_size // 2))
    said = failed_flow(*scene.arguments, "--workers", 1, PREFECT_API_URL=prefect_url, **sabotage)
    assert re.search(r"a worker died \d times under one shard of `index train`", said)
    size, line = re.search(rf"{table}, the ([\d,]+) bytes from line (\d+)", said).groups()
    start = sum(map(len, table.read_bytes().splitlines(keepends=True)[: int(line) - 1]))
    assert start <= table.stat().st_size // 2 < start + int(size.replace(",", ""))
    assert "trying again" not in said
    assert scene.opened() == scene.last_good
    scene.recover()


def test_two_builds_at_once_share_the_work_and_clean_keeps_away(scene, tmp_path, prefect_url):
    busy, go_on = tmp_path / "busy", tmp_path / "go on"
    hold = f"Path({str(busy)!r}).touch()\nwhile not Path({str(go_on)!r}).exists(): time.sleep(0.1)"
    environment = around_shards(tmp_path, hold) | {"PREFECT_API_URL": prefect_url}
    with started(flow_command(*scene.arguments, "--workers", 1), tmp_path, **environment) as first:
        eventually(busy.exists)
        with started([BATCHMILL, "build", *scene.arguments, "--in-process"], tmp_path) as second:
            eventually(lambda: "waiting for another build" in second.said())
            cleaned = run([BATCHMILL, "clean", "--out", scene.out, "--keep-days", "0"]).stdout
            assert re.search(r"which is being built.*which a build is using\nRemoved 0 files", cleaned, re.DOTALL)
            assert scene.opened() == scene.last_good
            go_on.touch()
            assert [first.process.wait(180), second.process.wait(180)] == [0, 0]
            assert re.search(rf"B +{scene.to_build} +\d+ ", first.said())
            assert re.search(r"B +0 +\d+ ", second.said())
    scene.recover()


@pytest.mark.parametrize("step", ["index_span", "batch_shard"], ids=["before it is read", "after it is read"])
def test_an_input_that_changes_during_the_build_fails_it(scene, tmp_path, prefect_url, step):
    table = scene.recipe.with_name("train.tsv")
    content = table.read_bytes()
    change = f"""
if name == "{step}":
    with open({str(table)!r}, "r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"X")
"""
    said = failed_flow(*scene.arguments, "--workers", 1, PREFECT_API_URL=prefect_url, **around_shards(tmp_path, change))
    assert f"{table} changed during the build" in said
    assert scene.opened() == scene.last_good
    table.write_bytes(content)
    scene.recover()


ON_A_SMALL_DISK = """
mount -t tmpfs -o size={size} small "$1" && cp -a "$2/." "$1" || exit 99
"$3" build "$4" --out "$1" --workers 1
status=$?
rm -r "$2" && cp -a "$1" "$2" && exit $status
"""


def test_a_full_disk(scene, tmp_path, prefect_url):
    (small := tmp_path / "small").mkdir()
    mounting = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or run([*mounting, "mount", "-t", "tmpfs", "small", small]).returncode:
        pytest.skip("needs a mount namespace")
    used = int(subprocess.check_output(["du", "-sk", scene.out]).split()[0])
    pages = 4 * len([path for path in scene.out.rglob("*") if path.is_dir()])  # folders take no room in a tmpfs
    script = ON_A_SMALL_DISK.format(size=f"{int(1.5 * (used - pages))}k")
    command = [*mounting, "sh", "-c", script, "sh", small, scene.out, BATCHMILL, scene.recipe]
    result = run(command, PREFECT_API_URL=prefect_url)
    assert result.returncode == 1, result.stderr
    assert re.search(r"no room is left for .*small.*the finished shards are kept", result.stderr)
    assert "Traceback" not in result.stderr
    assert "trying again" not in result.stderr
    assert not list(scene.out.rglob("*.tmp"))
    assert scene.opened() == scene.last_good
    assert scene.finished()
    scene.recover()


def test_the_flow_mends_damaged_parts_and_a_damaged_store(scene, prefect_url):
    build(scene.recipe, scene.out)
    cache = batchmill.open(scene.out / "train")
    manifest = find_manifest(cache.path)
    table, origins = manifest.tables["train"][0], manifest.splits["train"].origins[0].part
    os.truncate(cache.path / table.path, 99)
    (cache.path / origins.path).unlink()
    flip_bit(cache.path / manifest.files["vocab.json"].path)
    for folder in ("receipts", "blobs", "users", "inputs"):
        for file in sorted(path for path in (scene.out / ".store" / folder).rglob("*") if path.is_file())[::5]:
            flip_bit(file)
    with pytest.raises(batchmill.CacheError):
        scene.opened()
    (dataset,) = run_flow(*scene.arguments, "--workers", 1, PREFECT_API_URL=prefect_url)
    assert dataset["digest"] == scene.opened() == scene.digest
    assert all(sum(stage[count] for stage in dataset["stages"]) for count in ("built", "reused"))
