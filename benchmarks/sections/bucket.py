"""A first epoch from an S3 server on loopback, behind a proxy that adds 30 ms to each request.

All sides serve the same tokens as shuffled int64 batches of windows, from an empty local folder. Times are by the wall
clock, from opening to the last batch. Mosaic Streaming is measured only if it is installed, since it needs an older
Transformers; `pip install --no-deps mosaicml-streaming catalogue zstd python-snappy cramjam brotli` is enough.
"""

import importlib
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import batchmill
from batchmill.cache.manifest import PARTS, find_manifest
from batchmill.columns.arrays import Ragged
from batchmill.kind import EXAMPLES
from batchmill.storage.files import digest_bytes
from benchmarks.disk import size_of
from benchmarks.enlarged import change_manifest, write_part
from benchmarks.processes import Side, new_side
from benchmarks.results import MB, Ratio, Result, Target, figure_of, ratio, require_same
from benchmarks.settings import Settings
from tests import s3

DELAY = 0.03
LENGTH, BATCH_SIZE, VOCAB_SIZE = 2048, 32, 50_000
WINDOWS_IN_PART = 512  # 2 MB, about what a build makes of a part's text
PART_COUNT = 96
PEER_FILE_MB = (8, 64)  # the second is their default
RANKS = 4
OURS = "batchmill"

Batches = Callable[[str, Path], Iterable[Any]]  # from a URL and a local folder


class Epoch(NamedTuple):
    seconds: float
    first_batch: float
    token_sum: int


def write_ours(tokens: np.ndarray, folder: Path) -> Path:
    """The example's manifest, with these tokens as its table."""
    cache = Path(batchmill.build(EXAMPLES / "corpus", folder, device="cpu").path)
    table = []
    for rows in np.split(tokens, len(tokens) // WINDOWS_IN_PART):
        table.append(write_part(cache, {"ids": Ragged.from_lengths(rows.ravel(), np.full(len(rows), LENGTH))}))
    info = find_manifest(cache).info | {"tokens": {"train": tokens.size}, "vocab_size": VOCAB_SIZE, "length": LENGTH}
    change_manifest(cache, info=info, tables={"train": table})
    return cache


def write_litdata(tokens: np.ndarray, folder: Path, file_mb: int) -> None:
    from litdata.streaming import Cache, TokensLoader

    folder.mkdir()
    writer = Cache(str(folder), chunk_size=file_mb << 19, item_loader=TokensLoader())
    for number, rows in enumerate(np.split(tokens, len(tokens) // WINDOWS_IN_PART)):
        writer[number] = rows.ravel()
    writer.done()
    writer.merge()


def write_mosaic(tokens: np.ndarray, folder: Path, file_mb: int) -> None:
    streaming = importlib.import_module("streaming")
    with streaming.MDSWriter(out=str(folder), columns={"ids": "bytes"}, size_limit=file_mb << 20) as writer:
        for row in tokens:
            writer.write({"ids": row.tobytes()})


def our_batches(url: str, local: Path, budget: int | None = None, **options: int) -> Iterator[Any]:
    loader = batchmill.open(url, local=local, disk_budget=budget).loader(
        "train", BATCH_SIZE, shuffle="blocks", **options
    )
    return (batch["input_ids"].numpy() for batch in loader)


def stacked(rows: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    while batch := list(islice(rows, BATCH_SIZE)):
        yield np.stack(batch).astype(np.int64)


def litdata_batches(url: str, local: Path) -> Iterator[np.ndarray]:
    from litdata import StreamingDataset, TokensLoader
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for a server without TLS
    dataset = StreamingDataset(url, str(local), TokensLoader(LENGTH), shuffle=True, max_pre_download=8)
    return stacked(row for row in dataset)


def mosaic_batches(url: str, local: Path) -> Iterator[np.ndarray]:
    dataset = importlib.import_module("streaming").StreamingDataset(
        remote=url, local=str(local), shuffle=True, batch_size=BATCH_SIZE, predownload=8192, shuffle_block_size=8192
    )
    return stacked(np.frombuffer(row["ids"], np.uint16) for row in dataset)


def prepare(environment: dict[str, str], modules: list[str]) -> None:
    for name in [name for name in os.environ if name.startswith(("AWS_", "LIGHTNING_"))]:
        del os.environ[name]
    os.environ.update(environment, S3_ENDPOINT_URL=environment["AWS_ENDPOINT_URL"])
    for module in modules:
        importlib.import_module(module)


def first_epoch(batches: Batches, url: str, local: Path) -> Epoch:
    start, first_batch, token_sum = time.perf_counter(), 0.0, 0
    for batch in batches(url, local):
        first_batch = first_batch or time.perf_counter() - start
        token_sum += int(batch[:, 0].sum())
    return Epoch(time.perf_counter() - start, first_batch, token_sum)


def batches_digest(batches: Batches, url: str, local: Path) -> str:
    return digest_bytes(*(digest_bytes(batch.tobytes()).encode() for batch in batches(url, local)))


@dataclass(frozen=True)
class Setup:
    settings: Settings
    bucket: s3.Bucket
    side: Side
    cache: Path
    url: str
    size: int

    @property
    def window(self) -> int:
        return self.size // 12

    def fetched(self) -> int:
        return sum(seen.sent for seen in self.bucket.proxy.seen)

    def new_local(self) -> Path:
        """It also starts the count of requests anew."""
        self.bucket.proxy.seen.clear()
        shutil.rmtree(self.settings.folder / "local", ignore_errors=True)
        return self.settings.folder / "local" / str(time.monotonic_ns())


def epoch_result(setup: Setup, peers: dict[str, tuple[Batches, str]]) -> Result:
    sides = {OURS: (partial(our_batches, shuffle_window=setup.window), setup.url)} | peers
    epochs: dict[str, list[Epoch]] = {name: [] for name in sides}
    shares, requests = [], []
    for _ in range(setup.settings.turns):
        for name, (batches, url) in sides.items():
            epochs[name].append(setup.side.call(first_epoch, batches, url, setup.new_local()))
            if name == OURS:
                shares.append(setup.fetched() / setup.size)
                requests.append(len(setup.bucket.proxy.seen))
    require_same("tokens", {name: own[0].token_sum for name, own in epochs.items()})

    rates = {name: figure_of(name, "MB/s", [setup.size / MB / own.seconds for own in epochs[name]]) for name in sides}
    waits = [figure_of(f"{name}: first batch", "s", [own.first_batch for own in epochs[name]]) for name in sides]
    ratios = [Ratio("a first epoch from a bucket: bytes fetched / the cache", shares, Target("at most", 1.1))]
    for peer in dict.fromkeys(name.partition(",")[0] for name in peers):
        own_rates = [rate for name, rate in rates.items() if name.startswith(peer)]
        fastest = max(own_rates, key=lambda rate: statistics.median(rate.values))
        title = f"a first epoch from a bucket: speed against {peer}"
        ratios.append(ratio(title, rates[OURS], fastest, Target("at least", 1)))
    figures = [*rates.values(), *waits, figure_of(OURS, "requests", requests)]
    return Result(f"{setup.size / MB:.0f} MB of tokens, with {DELAY * 1000:.0f} ms added to a request", figures, ratios)


def budget_result(setup: Setup) -> Result:
    budget = setup.size // 5
    batches = partial(our_batches, budget=budget, shuffle_window=budget // 4)
    local, peak, start = setup.new_local(), 0, time.perf_counter()
    remote_digest = setup.side.pool.submit(batches_digest, batches, setup.url, local)
    while not remote_digest.done():
        peak = max(peak, size_of(local))
        time.sleep(0.01)
    rate = setup.size / MB / (time.perf_counter() - start)
    local_digest = setup.side.call(batches_digest, batches, str(setup.cache), local)
    require_same("batches", {"remote": remote_digest.result(), "local": local_digest})
    ratios = [
        Ratio("with a fifth of the disk: the most in use / the budget", [peak / budget], Target("at most", 1)),
        Ratio("with a fifth of the disk: bytes fetched / the cache", [setup.fetched() / setup.size], None),
    ]
    figures = [
        figure_of("with hashing each batch", "MB/s", [rate]),
        figure_of(OURS, "requests", [len(setup.bucket.proxy.seen)]),
    ]
    return Result(f"a budget of {budget / MB:.0f} MB, which gave the local cache's batches", figures, ratios)


def ranks_result(setup: Setup, environment: dict[str, str]) -> Result:
    with ExitStack() as stack:
        sides = [setup.side, *(stack.enter_context(new_side()) for _ in range(RANKS - 1))]
        local = setup.new_local()
        running = []
        for rank, side in enumerate(sides):
            side.call(prepare, environment, [])
            batches = partial(our_batches, shuffle_window=setup.window, rank=rank, world_size=RANKS)
            running.append(side.pool.submit(first_epoch, batches, setup.url, local))
        for epoch in running:
            epoch.result()
    paths = [seen.path for seen in setup.bucket.proxy.seen if f"/{PARTS}/" in seen.path]
    each = Ratio("four ranks on one node: downloads of a part", [len(paths) / len(set(paths))], Target("at most", 1))
    return Result(
        "four ranks with one local folder", [figure_of(OURS, "requests", [len(setup.bucket.proxy.seen)])], [each]
    )


def write_all(folder: Path, part_count: int, has_mosaic: bool) -> Path:
    tokens = np.random.default_rng(0).integers(0, VOCAB_SIZE, (part_count * WINDOWS_IN_PART, LENGTH), np.uint16)
    for file_mb in PEER_FILE_MB:
        write_litdata(tokens, folder / f"LitData-{file_mb}", file_mb)
        if has_mosaic:
            write_mosaic(tokens, folder / f"Mosaic-{file_mb}", file_mb)
    return write_ours(tokens, folder)


def run(settings: Settings) -> list[Result]:
    folder, has_mosaic = settings.folder, bool(find_spec("streaming"))
    readers: dict[str, Batches] = {"LitData": litdata_batches} | ({"Mosaic": mosaic_batches} if has_mosaic else {})
    (folder / "server").mkdir()
    with s3.s3_server(folder / "server") as port, s3.proxy_to(port) as proxy, new_side() as side:
        bucket, environment = s3.Bucket.new(proxy), s3.environment_for(proxy.port)
        side.call(prepare, environment, ["batchmill.loading.loader", "s3fs", "boto3"])
        cache = side.call(write_all, folder, settings.sized(PART_COUNT, 64), has_mosaic)
        peers = {}
        for peer, batches in readers.items():
            for file_mb in PEER_FILE_MB:
                name = f"{peer}-{file_mb}"
                peers[f"{peer}, files of {file_mb} MB"] = (batches, bucket.put_folder(name, folder / name))
                shutil.rmtree(folder / name)
        setup = Setup(settings, bucket, side, cache, bucket.put_folder(OURS, cache), find_manifest(cache).size)
        proxy.delay = DELAY
        return [epoch_result(setup, peers), budget_result(setup), ranks_result(setup, environment)]
