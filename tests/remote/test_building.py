"""Building with the caches, the store or both in a bucket."""

import json
import random
import shutil
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

import batchmill
from batchmill.api.building import start_build
from batchmill.api.in_process import _execute
from batchmill.pipeline import marks
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.store import Store
from batchmill.pipeline.targets.bucket_cache import find_version
from batchmill.storage import scratch
from batchmill.storage.remote import Conflict, Remote
from tests import s3
from tests.dask_processes import scheduler_in, worker_of
from tests.prefect_api import artifacts, ask
from tests.processes import BATCHMILL, around_shards, eventually, flow_command, lineage_to, run, started
from tests.remote.caches import (
    flip_object,
    largest_part,
    local_digest,
    names_in,
    sound_digest,
    words,
    writes,
)
from tests.subjects import SUBJECTS
from tests.support import build, built_by_step, epoch
from tests.text import subject

pytestmark = pytest.mark.usefixtures("only_batchmill_retries")

FREEZE = '[freeze]\nsplit = "train"\nbatch_size = 70\nepochs = 2\n'


@pytest.fixture(autouse=True)
def no_scratch_but_what_is_in_use(monkeypatch):
    """So every shard fetches what it reads, as on a new worker."""
    monkeypatch.setattr(scratch, "MOST_BYTES", 0)
    with scratch.own_scratch().holding():
        pass


@pytest.mark.parametrize("name", SUBJECTS)
@pytest.mark.slow
def test_every_kind_gives_the_files_of_a_local_build(bucket, tmp_path, name):
    recipe = SUBJECTS[name].write(tmp_path / "data")
    recipe.write_text(recipe.read_text() + FREEZE)
    local, remote = build(recipe, tmp_path / "local"), build(recipe, bucket.url)
    assert sound_digest(str(remote.path)) == local.digest
    assert names_in(str(remote.path)) == names_in(local.path)
    assert [stage.shard_keys for stage in remote.stages] == [stage.shard_keys for stage in local.stages]
    assert not built_by_step(build(recipe, bucket.url))


@pytest.mark.parametrize(("out", "store"), [("{url}/out", "{disk}/store"), ("{disk}/out", "{url}/store")])
def test_a_bucket_and_a_disk_mix(bucket, tmp_path, out, store):
    recipe = words(tmp_path)
    out, store = (place.format(url=bucket.url, disk=tmp_path) for place in (out, store))
    cache = batchmill.build(recipe, out, store=store, device="cpu")
    assert epoch(cache) == epoch(batchmill.build(recipe, tmp_path / "local", device="cpu"))
    assert not built_by_step(build(recipe, out, store=store))


def test_an_unchanged_build_reads_no_receipt_and_no_input(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.sources.inputs.SETTLE_SECONDS", -1)
    recipe = subject.write_words(tmp_path / "data")
    first = build(recipe, bucket.url)
    bucket.proxy.reset()
    with monkeypatch.context() as patch:
        patch.setattr("batchmill.sources.inputs.write_note", lambda *_: pytest.fail("an input was read again"))
        assert build(recipe, bucket.url).digest == first.digest
        assert [path for path in writes(bucket) if "/users/" not in path] == []
        assert not [seen for seen in bucket.proxy.seen if "/receipts/" in seen.path]
        assert len(bucket.proxy.seen) <= 20
        assert not built_by_step(build(recipe, f"{bucket.url}/other", store=f"{bucket.url}/.store"))
    subject.edit(recipe.parent)
    assert built_by_step(build(recipe, bucket.url))["tokenize"] <= 2
    assert len(names_in(f"{first.path}/versions")) == 2


def test_large_parts_are_copied_by_the_provider_and_read_in_ranges(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.cache.checks.QUICK_CHECK_BYTES", 0)
    monkeypatch.setattr("batchmill.storage.transfers.PIECE_BYTES", 20_000)
    recipe = words(tmp_path)
    summary = build(recipe, bucket.url)
    digest = largest_part(summary.path).removeprefix("parts/").removesuffix(".safetensors")
    assert [seen.method for seen in bucket.proxy.seen if seen.path.endswith(digest)].count("GET") == 0
    assert sound_digest(str(summary.path)) == local_digest(recipe)


@pytest.mark.parametrize("fault", ["503", "cut", "lost", "flip"])
@pytest.mark.slow
def test_passing_faults_change_nothing(bucket, tmp_path, fault):
    recipe, draws, failed, made = words(tmp_path), random.Random(0), Counter(), []

    def sometimes(seen):
        can_flip = seen.method == "GET" and "list-type" not in seen.path
        if (fault == "flip" and not can_flip) or failed[seen.method, seen.path] >= 2 or draws.random() < 0.6:
            return None
        failed[seen.method, seen.path] += 1
        made.append(seen)
        return fault

    for _ in range(2):
        bucket.proxy.fault = sometimes
        summary = build(recipe, bucket.url)
        bucket.proxy.reset()
        assert sound_digest(str(summary.path)) == summary.digest == local_digest(recipe)
        subject.edit(recipe.parent)
    assert len(made) > 10


def test_a_bucket_that_goes_away_at_any_write_of_publishing_leaves_a_whole_version(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.storage.remote.RETRY_DELAYS", [])
    recipe = words(tmp_path)
    first = build(recipe, bucket.url)
    subject.insert(recipe.parent)
    second, left = local_digest(recipe), []
    while not left or left[-1] != second:
        allowed = iter(range(1 + len(left) // 2))  # what was sent stays, so even few writes get further each time

        def going_away(seen, allowed=allowed):
            return "503" if seen.method == "PUT" and "/.store/" not in seen.path and next(allowed, -1) < 0 else None

        bucket.proxy.fault = going_away
        with suppress(ConnectionError):
            build(recipe, bucket.url)
        bucket.proxy.reset()
        left.append(sound_digest(str(first.path)))
    assert left[:-1] == [first.digest] * (len(left) - 1) and len(left) > 2


def test_a_changed_byte_in_the_store_is_never_published(bucket, tmp_path):
    recipe = words(tmp_path)
    first = build(recipe, bucket.url)
    digest = largest_part(first.path).removeprefix("parts/").removesuffix(".safetensors")
    flip_object(f"{bucket.url}/.store/blobs/{digest[:2]}/{digest}")
    places = {"out": f"{bucket.url}/other", "store": f"{bucket.url}/.store"}
    with pytest.raises(batchmill.CacheError, match="in the store does not match its digest"):
        build(recipe, **places)
    assert "train/manifest.json" not in names_in(places["out"])
    again = build(recipe, **places)
    assert built_by_step(again) == {"batch": 1}
    assert sound_digest(str(again.path)) == first.digest


def ready_to_publish(stack, recipe, url):
    ready = stack.enter_context(start_build(recipe, Destination.of(url, None), "cpu"))
    for stage in ready.plan.stages:
        ready.run_stage(stage, _execute, lambda *_: None)
    return ready


@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
@pytest.mark.parametrize("is_same", [True, False], ids=["same", "other"])
@pytest.mark.parametrize("is_close", [True, False], ids=["at the last request", "earlier"])
@pytest.mark.slow
def test_of_two_builds_at_once_one_wins_whole(bucket, tmp_path, caplog, is_first, is_same, is_close):
    one = words(tmp_path)
    if not is_first:
        build(one, bucket.url)
        subject.insert(one.parent)
    other = one if is_same else shutil.copytree(one.parent, tmp_path / "other") / one.name
    if not is_same:
        subject.edit(other.parent)
    with ExitStack() as stack:
        loser, winner = (ready_to_publish(stack, recipe, bucket.url) for recipe in (one, other))

        def overtake(seen):
            if seen.method == "PUT" and seen.path.endswith("/manifest.json"):
                bucket.proxy.reset()
                winner.publish("winner")

        if is_close:
            bucket.proxy.fault = overtake
        else:
            winner.publish("winner")
        if is_same:
            loser.publish("loser")
            assert "another build has published the same version" in caplog.text
        else:
            with pytest.raises(Conflict, match="so this one has published nothing"):
                loser.publish("loser")
    url = f"{bucket.url}/train"
    assert sound_digest(url) == local_digest(other)
    assert find_version(Remote.of(url)).lineage.prefect_run == "winner"
    assert not [name for name in names_in(f"{url}/versions") if b"loser" in Remote.of(f"{url}/versions/{name}").read()]


def test_a_place_with_other_things_is_refused(bucket, tmp_path):
    bucket.put("train/mine.csv", b"a,b")
    with pytest.raises(batchmill.InputError, match="exists and is not a cache"):
        build(words(tmp_path), bucket.url)
    assert names_in(bucket.url) == ["train/mine.csv"]


def test_the_scratch_keeps_its_bound_and_what_is_in_use(bucket, monkeypatch):
    monkeypatch.setattr(scratch, "MOST_BYTES", 250)
    own = scratch.Scratch()  # this process's own may hold other tests' inputs
    monkeypatch.setattr(scratch, "_of_process", lambda _: own)
    blobs = [Store(Remote.of(bucket.url)).put([bytes([number]) * 100], 0) for number in range(5)]
    assert len(list(own.folder().iterdir())) == 2
    with own.holding():
        assert all(path.exists() for path in [blob.checked_path() for blob in blobs])
    assert {path.name for path in own.folder().iterdir()} == {blob.digest for blob in blobs[-2:]}
    blobs[-1].checked_path().write_bytes(b"x" * 100)
    assert blobs[-1].read_bytes() == bytes([4]) * 100

    (abandoned := own.folder().with_name(f"{scratch.PREFIX}{bucket.prefix}")).mkdir()
    scratch.remove_abandoned()
    assert own.folder().exists() and not abandoned.exists()


def test_deaths_are_counted_in_a_bucket(bucket):
    with marks.new_marks(Store(Remote.of(bucket.url))) as folder:
        for key in ("a", "a", "b"):
            with suppress(KeyError), marks.marking(folder, key):
                {"b": None}[key]
        assert (marks.deaths(folder, "a"), marks.deaths(folder, "b")) == (2, 0)
    assert names_in(bucket.url) == []


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["/receipts/", "/parts/", "/manifest.json"])
def test_a_killed_build_leaves_the_last_version_and_blocks_nothing(bucket, tmp_path, monkeypatch, moment):
    recipe = words(tmp_path)
    first = build(recipe, bucket.url)
    subject.insert(recipe.parent)
    (temporary := tmp_path / "temporary").mkdir()
    is_killed = threading.Event()
    command = [BATCHMILL, "build", recipe, "--out", bucket.url, "--in-process", "--device", "cpu"]
    with started(command, tmp_path, TMPDIR=str(temporary)) as job:

        def kill(seen):
            if seen.method == "PUT" and moment in seen.path:
                job.kill_all()
                is_killed.set()
                return "503"
            return None

        bucket.proxy.fault = kill
        assert is_killed.wait(120)
    bucket.proxy.reset()
    assert sound_digest(str(first.path)) == first.digest
    assert build(recipe, bucket.url).digest == sound_digest(str(first.path)) == local_digest(recipe)
    assert list(temporary.glob(f"{scratch.PREFIX}*"))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    scratch.remove_abandoned()
    assert not list(temporary.glob(f"{scratch.PREFIX}*"))


@pytest.mark.slow
def test_two_workers_that_share_no_disk(bucket, tmp_path, prefect_url):

    recipe = subject.write_words(tmp_path / "data")
    subject.spoil(recipe.parent)
    (recipe.parent / "clean.py").write_text("def tidy(row):\n    return row\n")
    recipe.write_text(f'transform = "clean.py:tidy"\nmax_bad_rows = 0.1\n{recipe.read_text()}{FREEZE}')
    expected = build(recipe, tmp_path / "local")
    rows = recipe.parent / "train.tsv"
    recipe.write_text(recipe.read_text().replace("train.tsv", bucket.put("inputs/train.tsv", rows.read_bytes())))
    rows.unlink()
    folders = [tmp_path / name for name in ("one", "two", "builder")]
    events = tmp_path / "events.jsonl"
    # A shard may name nothing in another process's temporary folder.
    noting = around_shards(
        tmp_path, f"import pickle\nassert b{str(folders[2])!r} not in pickle.dumps(job)\nPath('ran').touch()"
    )
    with ExitStack() as stack:
        client = stack.enter_context(scheduler_in(tmp_path))
        for folder in folders:
            folder.mkdir()
        for folder in folders[:2]:
            stack.enter_context(worker_of(client, folder, folder.name, "--no-nanny", TMPDIR=str(folder), **noting))
        command = flow_command(recipe, "--out", bucket.url, "--scheduler", client.scheduler.address, "--json")
        result = run(command, PREFECT_API_URL=prefect_url, TMPDIR=str(folders[2]), **lineage_to(events))
    assert result.returncode == 0, result.stderr
    url = json.loads(result.stdout)["datasets"][0]["path"]
    assert sound_digest(url) == expected.digest
    assert names_in(url) == names_in(expected.path)
    assert all((folder / "ran").exists() for folder in folders[:2])
    assert not list(folders[2].glob(f"{scratch.PREFIX}*"))
    assert names_in(f"{bucket.url}/.store/running") == []

    run_id = find_version(Remote.of(url)).lineage.prefect_run
    shown = artifacts(prefect_url, run_id)
    assert "train-rejects" in {artifact["key"] for artifact in shown}
    assert '"namespace": "s3://data"' in events.read_text()
    logs = eventually(lambda: ask(prefect_url, "/logs/filter", {}))
    recorded = [
        shown,
        logs,
        ask(prefect_url, "/flow_runs/filter", {}),
        result.stdout,
        result.stderr,
        events.read_text(),
    ]
    recorded += [file.read_text() for file in tmp_path.rglob("*.log")]
    recorded += [(Remote.of(bucket.url) / name).read() for name in names_in(bucket.url)]
    assert s3.SECRET not in str(recorded) and s3.KEY not in str(recorded)
