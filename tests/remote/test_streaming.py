"""Training from a cache in a bucket."""

import copy
import json
import logging
import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from re import search, sub

import pytest
import torch

import batchmill
from batchmill import CacheError, InputError
from batchmill.api.opening import open_version
from batchmill.cache.local_copy import LocalCopy, Need, Use
from batchmill.cache.manifest import find_manifest
from batchmill.cache.remote_opening import RemoteCache
from batchmill.columns.arrays import Ragged
from batchmill.columns.parts import serialize
from batchmill.kind import EXAMPLES
from batchmill.kinds import BUNDLED
from batchmill.pipeline.publish import publish
from batchmill.pipeline.stage import CacheSpec, SplitSpec
from batchmill.pipeline.store import Store
from tests import s3
from tests.processes import eventually
from tests.support import build_in_small_parts, epoch, flip_bit, plain

FORK = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Its first parts have narrower ids than the others."""
    folder, rng = tmp_path_factory.mktemp("rows"), random.Random(0)
    rows = [rng.choices(range(20 if row < 1000 else 600), k=rng.randint(8, 40)) for row in range(6000)]
    lines = [" ".join(f"w{word}" for word in words) + f",c{len(words) % 3}\n" for words in rows]
    (folder / "train.csv").write_text("text,label\n" + "".join(lines))
    (folder / "recipe.toml").write_text('kind = "text"\ntokenizer = "space"\nsplits.train.files = "train.csv"')
    return build_in_small_parts(folder, folder / "out", 9000)


@pytest.fixture(scope="module")
def url(built, s3_proxy):
    return s3.Bucket.new(s3_proxy).put_folder("rows", built.path)


@pytest.fixture
def proxy(url, s3_proxy):
    s3_proxy.reset()
    return s3_proxy


@pytest.fixture
def parts(built):
    parts = find_manifest(built.path).tables["train"]
    assert len(parts) > 60
    return parts


@pytest.fixture
def blocks(parts):
    return {"shuffle": "blocks", "shuffle_window": sum(part.size for part in parts) // 14}


@pytest.fixture
def fifth(built):
    """The manifest is a large share of so small a cache, and comes on top."""
    return find_manifest(built.path).size // 5 + (built.path / "manifest.json").stat().st_size


def fetches(proxy):
    return Counter(Path(seen.path).name for seen in proxy.seen if "/parts/" in seen.path)


def disk_use(folder):
    """No removed file may still be mapped, since it would take room without being counted."""
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    maps = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]
    assert not [line for line in maps if line.endswith("(deleted)")]
    return size


@pytest.fixture
def peak(monkeypatch):
    """The most that any process has seen in its folder, just after it reserved room."""
    most, reserved = FORK.RawValue("q"), LocalCopy.reserved

    @contextmanager
    def watched(own, *arguments):
        with reserved(own, *arguments) as has_room:
            with own._locks.alone("room"):
                most.value = max(most.value, disk_use(own.folder))
            yield has_room

    monkeypatch.setattr(LocalCopy, "reserved", watched)
    return most


@pytest.mark.parametrize("kind", BUNDLED)
def test_every_kind_gives_the_local_batches(bucket, tmp_path, kind):
    local = build_in_small_parts(EXAMPLES / kind, tmp_path, 300)
    url, split = bucket.put_folder(kind, local.path), local.splits[0]
    orders = [{"shuffle": "blocks", "shuffle_window": 2000, "bucket": kind != "corpus"}, {"shuffle": True}, {}]
    for order in [*orders, {"device_budget": 1 << 20}]:
        remote = batchmill.open(url, local=tmp_path / "local")
        options = {"batch_size": 4, "augment": True} | order
        assert epoch(remote, **options) == epoch(local, **options)
    assert set(fetches(bucket.proxy).values()) <= ({1, 2} if kind == "corpus" else {1})
    assert (remote.trace(split, 1), remote.vocab, remote.path) == (local.trace(split, 1), local.vocab, url)
    assert type(remote.tokenizer) is type(local.tokenizer)


@pytest.mark.parametrize("is_wide", [True, False])
def test_a_streams_windows_are_found_from_the_sizes_of_its_parts(bucket, tmp_path, monkeypatch, is_wide):
    local = build_in_small_parts(EXAMPLES / "corpus", tmp_path, 300)
    if not is_wide:
        monkeypatch.setattr("batchmill.cache.stream_counts.narrowest_type", lambda *_: "int64")
    remote = open_version(RemoteCache.of(bucket.put_folder("corpus", local.path), tmp_path / "local"), None)
    starts = remote.table("train").value_starts("ids").tolist()
    assert starts == open_version(local.path, None).table("train").value_starts("ids").tolist()
    assert len(starts) > 5
    assert fetches(bucket.proxy).total() == (1 if is_wide else len(starts) - 1)


@pytest.mark.parametrize("info", [{}, {"tokens": 12}, {"tokens": {"train": 12}, "vocab_size": 9}])
def test_a_stream_with_more_columns_or_less_info_is_counted_by_its_headers(bucket, built, tmp_path, info):
    manifest, store = find_manifest(built.path), Store(tmp_path / ".store")
    rows = [{"ids": Ragged.of_integers([[1] * count]), "name": ["x" * 99]} for count in (3, 5, 4)]
    tables = {"train": [store.put(*serialize(row)) for row in rows]}
    spec = CacheSpec({"stream_column": "ids", "length": 2} | info, {"train": SplitSpec(3, {}, [], [])}, tables)
    publish(tmp_path / "own", open_version(built.path, None).recipe, spec, manifest.lineage)
    remote = open_version(RemoteCache.of(bucket.put_folder("own", tmp_path / "own"), tmp_path / "local"), None)
    assert remote.table("train").value_starts("ids").tolist() == [0, 3, 8, 12]


def test_the_first_batch_waits_for_few_parts(url, proxy, parts, blocks, tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.loading.supply.LEAST_FETCH_LEAD", 0)
    monkeypatch.setattr("batchmill.loading.request.READ_AHEAD_BYTES", 1)
    cache = batchmill.open(url, local=tmp_path)
    assert len(proxy.seen) == 1
    next(iter(cache.loader("train", 16, device_budget=1 << 30, **blocks)))
    assert fetches(proxy).total() < len(parts) / 3


@pytest.mark.parametrize("more", [{}, {"threads": 2}, {"shuffle": False}, {"bucket": True, "batch_size": 4}])
def test_a_fifth_of_the_disk_gives_the_same_batches(built, url, proxy, parts, blocks, fifth, peak, tmp_path, more):
    options = blocks | {"batch_size": 16} | more
    assert epoch(batchmill.open(url, local=tmp_path, disk_budget=fifth), **options) == epoch(built, **options)
    assert fifth / 2 < peak.value <= fifth
    assert fetches(proxy).total() <= 1.25 * len(parts)


def test_a_mix_and_a_resumed_loader_stay_within_the_budget(built, url, blocks, fifth, peak, tmp_path):
    def served(first, second):
        mixed = batchmill.mix({"a": first, "b": second}, {"a": 3, "b": 1})
        loader = mixed.loader("train", 16, samples=9000, **blocks)
        begun = list(map(plain, islice(loader, 300)))
        resumed = mixed.loader("train", 16, samples=9000, **blocks)
        resumed.load_state_dict(loader.state_dict())
        return begun + list(map(plain, resumed))

    assert served(batchmill.open(url, local=tmp_path, disk_budget=fifth), built) == served(built, built)
    assert peak.value <= fifth


def test_an_order_that_cannot_fit_is_refused_with_cures_that_work(built, url, proxy, fifth, tmp_path):
    cache = batchmill.open(url, local=tmp_path, disk_budget=fifth)
    with pytest.raises(InputError, match="which `disk_budget` does not hold") as error:
        epoch(cache, shuffle=True)
    with pytest.raises(InputError, match="a dataset may be read in any order"):
        cache.dataset("train")
    assert not fetches(proxy)
    window, budget = (int(search(rf"{name}=(\d+)", str(error.value))[1]) for name in ("shuffle_window", "disk_budget"))
    assert len(epoch(cache, shuffle="blocks", shuffle_window=window)) == len(epoch(built))
    assert epoch(batchmill.open(url, local=tmp_path, disk_budget=budget), shuffle=True) == epoch(built, shuffle=True)
    batchmill.open(url, local=tmp_path, disk_budget=fifth)
    assert disk_use(tmp_path) <= fifth


@pytest.mark.parametrize("budget", [50, -1, "50GB", 1e9, True])
def test_a_useless_budget_is_refused(url, tmp_path, budget):
    with pytest.raises(InputError, match="`disk_budget` "):
        batchmill.open(url, local=tmp_path, disk_budget=budget)


def test_a_batch_larger_than_the_budget_passes_the_disk_by(built, url, fifth, peak, tmp_path):
    cache, positions = batchmill.open(url, local=tmp_path, disk_budget=fifth), range(0, 6000, 150)
    assert plain(cache.batch("train", positions)) == plain(built.batch("train", positions))
    assert peak.value <= fifth


def test_what_is_needed_last_is_evicted_first_unless_it_is_mapped_or_claimed(tmp_path):
    folder = LocalCopy(tmp_path, 508)
    needs = {name: Need(Use.LATER, -turn) for turn, name in enumerate(["soon", "late", "mapped", "claimed"])}
    needs["done"] = Need(Use.NONE)
    folder.trim()
    for name in needs:
        folder.put(name, b"x" * 100)
    mapped = folder.map("mapped")
    folder.claim("claimed")
    for size, fits, left in [(200, True, {"soon", "mapped", "claimed"}), (400, False, {"mapped", "claimed"})]:
        with folder.fetching("new"), folder.reserved("new", size, needs.get, Use.LATER) as has_room:
            assert (has_room, set(filter(folder.has, needs))) == (fits, left)
    assert mapped.data.tobytes() == b"x" * 100


@pytest.mark.parametrize("has_budget", [False, True])
def test_four_ranks_share_their_downloads(built, url, proxy, parts, blocks, fifth, peak, tmp_path, has_budget):
    step = FORK.Barrier(4, timeout=60)

    def train(rank):
        cache = batchmill.open(url, local=tmp_path, disk_budget=fifth if has_budget else None)
        options = blocks | {"batch_size": 8, "rank": rank, "world_size": 4}
        for batch, expected in zip(cache.loader("train", **options), epoch(built, **options), strict=True):
            assert plain(batch) == expected
            step.wait()

    ranks = [FORK.Process(target=train, args=(rank,), daemon=True) for rank in range(4)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(90)
    assert [rank.exitcode for rank in ranks] == [0] * 4
    if has_budget:
        assert peak.value <= fifth
        assert fetches(proxy).total() <= 1.25 * len(parts)
    else:
        assert fetches(proxy) == Counter(Path(part.path).name for part in parts)


@pytest.mark.parametrize("fault", ["503", "cut", "lost", "flip"])
def test_a_fault_at_every_files_first_request_changes_no_batch(built, url, proxy, parts, blocks, tmp_path, fault):
    spoiled = set()

    def once(seen):
        if seen.path not in spoiled:
            spoiled.add(seen.path)
            return fault

    proxy.fault = once
    assert epoch(batchmill.open(url, local=tmp_path), **blocks) == epoch(built, **blocks)
    assert list(fetches(proxy).values()) == [2] * len(parts)


def test_a_changed_byte_in_the_local_copy_is_fetched_again(built, url, proxy, parts, blocks, tmp_path):
    cache = batchmill.open(url, local=tmp_path)
    epoch(cache, **blocks)
    for reader in (lambda: cache, partial(batchmill.open, url, local=tmp_path)):
        for file in [*tmp_path.glob("*/parts/*"), *tmp_path.glob("*/manifest-*")]:
            flip_bit(file)
        proxy.reset()
        assert epoch(reader(), **blocks) == epoch(built, **blocks)
        assert fetches(proxy).total() == len(parts)


def test_a_changed_or_lost_object_is_named_and_never_served(built, bucket, parts, blocks, tmp_path):
    url, expected = bucket.put_folder("rows", built.path), epoch(built, **blocks)
    for part in parts[::20]:
        sound = (built.path / part.path).read_bytes()
        for place in (12, len(sound) - 1):
            bucket.put(f"rows/{part.path}", sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
            with pytest.raises(CacheError, match=f"{url} is damaged:\n  {part.path}"):
                for number, batch in enumerate(
                    batchmill.open(url, local=tmp_path / part.digest).loader("train", 64, **blocks)
                ):
                    assert plain(batch) == expected[number]
        bucket.put(f"rows/{part.path}", sound)
    bucket.client.delete_object(Bucket="data", Key=f"{bucket.prefix}/rows/{parts[5].path}")
    with pytest.raises(CacheError, match=f"lacks {parts[5].path}"):
        batchmill.open(url, local=tmp_path / "all", verify=True)


@pytest.mark.parametrize("after", [1, 12, 40])
@pytest.mark.slow
def test_a_reader_killed_amid_downloads_blocks_nobody(built, url, proxy, blocks, fifth, peak, tmp_path, after):
    killed = threading.Event()

    def read():
        return epoch(batchmill.open(url, local=tmp_path, disk_budget=fifth), batch_size=16, **blocks)

    proxy.fault = lambda seen: "503" if len(proxy.seen) > after and not killed.wait(60) else None
    reader = FORK.Process(target=read, daemon=True)
    reader.start()
    eventually(lambda: len(proxy.seen) > after, 60)
    os.kill(reader.pid, signal.SIGKILL)
    reader.join()
    killed.set()
    assert list(tmp_path.rglob("*.partial"))
    assert read() == epoch(built, batch_size=16, **blocks)
    assert peak.value <= fifth
    assert not list(tmp_path.rglob("*.partial"))


def test_with_all_parts_local_no_network_is_needed(built, url, proxy, blocks, tmp_path, caplog, monkeypatch):
    cache = batchmill.open(url, local=tmp_path)
    expected = epoch(cache, **blocks)
    proxy.reset()
    is_back = threading.Event()
    proxy.fault = lambda seen: None if is_back.wait(60) else "503"
    monkeypatch.setattr("batchmill.cache.remote_opening.OFFLINE_SECONDS", 0.01)
    assert epoch(pickle.loads(pickle.dumps(cache)), **blocks) == expected
    assert not proxy.seen
    for digest in (None, built.digest):
        assert epoch(batchmill.open(url, local=tmp_path, digest=digest), **blocks) == expected
    assert f"Version {built.digest} is opened from" in caplog.text
    is_back.set()
    for probe in [thread for thread in threading.enumerate() if thread.name == "batchmill-probe"]:
        probe.join()


def test_a_datasets_workers_share_their_downloads(built, url, proxy, tmp_path):
    def served(cache):
        dataset = pickle.loads(pickle.dumps(cache.dataset("train")))
        return list(map(plain, torch.utils.data.DataLoader(dataset, 500, num_workers=2, timeout=60)))

    assert served(batchmill.open(url, local=tmp_path)) == served(built)
    assert set(fetches(proxy).values()) == {1}


def test_earlier_versions_and_the_commands(bucket, cli, tmp_path):
    recipe = {"name": "few", "kind": "text", "tokenizer": "space", "splits": {"train": {"files": "rows.csv"}}}
    versions = []
    for word in ("old", "new"):
        (tmp_path / "rows.csv").write_text(
            f"text,label\n{word} {word} film,x\nfilm,y\n" + f"{word},x\n" * len(versions)
        )
        versions.append(batchmill.build(recipe, tmp_path / "out"))
    old, new = versions
    url = bucket.put_folder("few", new.path)
    assert epoch(batchmill.open(url, local=tmp_path, digest=old.digest)) == epoch(old) != epoch(new)
    for command in ("show {}", "show {} --sample 1", "trace {} train 1", f"show {{}} --digest {old.digest}"):
        assert cli(command.format(url)) == cli(command.format(new.path))
    assert json.loads(cli(f"show {url} --json"))["path"] == url
    cli(f"report {url} remote.html")
    cli(f"report {new.path} local.html")
    pages = [sub('data:image/svg[^"]*', "", Path(name).read_text()) for name in ("remote.html", "local.html")]
    assert pages[0] == pages[1]  # without the plots, which hold the time
    assert f"It has: {new.digest}, {old.digest}" in cli(f"show {url} --digest abc", 1)
    assert "is not a cache" in cli(f"show {bucket.url}/none", 1)


class Guarded(SimpleHTTPRequestHandler):
    def do_GET(self):
        return super().do_GET() if s3.SECRET in self.path else self.send_error(403)

    def log_message(self, *_):
        pass


def test_a_secret_in_a_url_is_shown_nowhere(bucket, cli, tmp_path, caplog):
    built = batchmill.build(EXAMPLES / "text", tmp_path / "out")
    caplog.set_level(logging.DEBUG)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=tmp_path / "out")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:{s3.SECRET}@127.0.0.1:{server.server_address[1]}/text?token={s3.SECRET}"
        cache = batchmill.open(url, local=tmp_path / "local")
        loader = cache.loader("train")
        assert epoch(copy.deepcopy(cache)) == epoch(built)
        shown = [repr(cache), cache.path, loader.state_dict(), pickle.dumps([cache, loader, cache.dataset("train")])]
        shown += [cli(f"show {url} --json", err=True), cli(f"trace {url} none 0", 1), cli(f"report {url}", err=True)]
        shown.append(cli(f"report {url} out", 1))
        for part in (built.path / "parts").iterdir():
            flip_bit(part)
        tries = [(url, {"verify": True}), (url, {"digest": "0"}), (url, {"disk_budget": 1})]
        for place, options in [*tries, (url.replace("/text", "/none"), {}), (url.replace("http", "https"), {})]:
            with pytest.raises((batchmill.BatchmillError, ConnectionError)) as error:
                batchmill.open(place, local=tmp_path / "other", **options)
            shown += traceback.format_exception(error.value)
        server.shutdown()
    shown += [(file, file.read_bytes()) for file in tmp_path.rglob("*") if file.is_file() and file.name != "locks"]
    assert s3.SECRET not in repr(shown) + caplog.text
