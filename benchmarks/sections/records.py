"""Shuffled batches of large float32 records."""

import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pybase64

from benchmarks.generated import FEATURE_DIM, write_region_text
from benchmarks.loaders import batchmill_epochs, build_cache, litdata_batches, open_litdata, shuffled, write_litdata
from benchmarks.processes import call_apart
from benchmarks.results import AHEAD, Result, Target, ratio, require, require_same
from benchmarks.settings import Settings
from benchmarks.turns import Batch, Epochs, race_loaders

RECORDS = 2560
BOXES = 50
BATCH_SIZE = 32
KEY = "img_feat"
SHAPE = (BOXES, FEATURE_DIM)
RECORD_BYTES = BOXES * FEATURE_DIM * np.float32().itemsize


def prepare(folder: Path, count: int) -> Path:
    """The peers' records are decoded from the same files, without batchmill."""
    import torch
    from datasets import Array2D, Dataset, Features
    from tensordict import TensorDict

    write_region_text(folder, count, least_boxes=BOXES)
    records = np.lib.format.open_memmap(folder / "records.npy", "w+", np.float32, (count, *SHAPE))
    for path in folder.glob("features/*/features.tsv"):
        with path.open("rb") as file:
            for picture, _, values in map(bytes.split, file):
                records[int(picture)] = np.frombuffer(pybase64.b64decode(values), np.float32).reshape(SHAPE)
    records = np.asarray(records)
    write_litdata(folder / "litdata", records)
    TensorDict({KEY: torch.from_numpy(records)}, batch_size=[count]).memmap_(str(folder / "tensordict"))
    Dataset.from_dict({"row": range(count)}).map(
        lambda rows: {KEY: np.load(folder / "records.npy", mmap_mode="r")[rows]},
        batched=True,
        batch_size=256,
        input_columns="row",
        remove_columns="row",
        features=Features({KEY: Array2D(SHAPE, "float32")}),
        cache_file_name=str(folder / "records.arrow"),
    )
    return build_cache(folder)


def new_buffer() -> np.ndarray:
    return np.empty((BATCH_SIZE, *SHAPE), np.float32)


def memcpy_epochs(folder: Path) -> Epochs:
    """The upper limit. It does not shuffle, and copies each batch at once from a mapped file into one buffer."""
    records = np.asarray(np.load(folder / "records.npy", mmap_mode="r"))
    buffer = new_buffer()

    def epoch(_: int) -> Iterator[Batch]:
        for start in range(0, len(records), BATCH_SIZE):
            source = records[start : start + BATCH_SIZE]
            target = buffer[: len(source)]
            np.copyto(target, source)
            yield {KEY: target}

    return epoch


def datasets_epochs(folder: Path) -> Epochs:
    """The Arrow format, copied into one buffer, is faster than the NumPy format."""
    from datasets import Dataset

    dataset = Dataset.from_file(str(folder / "records.arrow")).with_format("arrow")
    buffer = new_buffer()

    def epoch(number: int) -> Iterator[Batch]:
        for rows in shuffled(len(dataset), BATCH_SIZE, number):
            pieces = [chunk.storage.flatten().flatten().to_numpy() for chunk in dataset[rows][KEY].chunks]
            np.concatenate(pieces, out=buffer[: len(rows)].reshape(-1))
            yield {KEY: buffer[: len(rows)]}

    return epoch


def litdata_epochs(folder: Path) -> Epochs:
    """Its defaults decode many records at once, which is far slower for large ones."""
    dataset = open_litdata(folder / "litdata", batch_decode=0, item_shuffle_window="full")
    buffer = new_buffer()

    def epoch(_: int) -> Iterator[Batch]:
        for records in litdata_batches(dataset, BATCH_SIZE):
            yield {KEY: np.stack(records, out=buffer[: len(records)])}

    return epoch


def tensordict_epochs(folder: Path) -> Epochs:
    """`index_select` on the leaf takes half the time of indexing, and one buffer saves the page faults."""
    import torch
    from tensordict import TensorDict

    leaf = TensorDict.load_memmap(folder / "tensordict")[KEY]
    buffer = torch.from_numpy(new_buffer())

    def epoch(number: int) -> Iterator[Batch]:
        for rows in shuffled(len(leaf), BATCH_SIZE, number):
            yield {KEY: torch.index_select(leaf, 0, torch.from_numpy(rows), out=buffer[: len(rows)])}

    return epoch


def digest(batches: Iterable[Batch]) -> int:
    """Of every record's bytes, in any order."""
    sums = []
    for batch in batches:
        records = np.ascontiguousarray(batch[KEY])
        require(records.dtype == np.float32 and records.shape[1:] == SHAPE, f"a batch is not float32 of {SHAPE}")
        sums += map(zlib.crc32, records)
    return hash(tuple(sorted(sums)))


def run(settings: Settings) -> list[Result]:
    folder = settings.folder
    count = settings.sized(RECORDS, 2 * BATCH_SIZE)
    cache = call_apart(prepare, folder, count)
    openers = {
        "batchmill": partial(batchmill_epochs, cache, BATCH_SIZE),
        "memcpy": partial(memcpy_epochs, folder),
        "datasets": partial(datasets_epochs, folder),
        "LitData": partial(litdata_epochs, folder),
        "TensorDict": partial(tensordict_epochs, folder),
    }
    figures, digests = race_loaders(openers, digest, count * RECORD_BYTES / 1e9, "GB/s", settings)
    require_same("records", digests)
    ours, memcpy, *peers = figures
    ratios = [ratio("records: speed against memcpy", ours, memcpy, Target("at least", 0.9))]
    ratios += [ratio(f"records: speed against {peer.side}", ours, peer, AHEAD) for peer in peers]
    work = f"{count:,} records of {BOXES} x {FEATURE_DIM} float32, in batches of {BATCH_SIZE}. Their bytes are equal."
    return [Result(f"{work} Only batchmill adds texts, and gives batches that may be kept.", figures, ratios)]
