"""The loading that several sections share."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import batchmill
from benchmarks.turns import Batch, Epochs


def build_cache(folder: Path) -> Path:
    return batchmill.build(folder, folder / "out", device="cpu").path


def epochs_of(loader: Any) -> Epochs:
    def epoch(number: int) -> Iterator[Batch]:
        loader.set_epoch(number)
        return iter(loader)

    return epoch


def batchmill_epochs(path: Path, batch_size: int, augment: Any = False, device: str = "cpu") -> Epochs:
    return epochs_of(batchmill.open(path).loader("train", batch_size, shuffle=True, augment=augment, device=device))


def shuffled(rows: int, batch_size: int, epoch: int) -> list[np.ndarray]:
    """The row numbers of each batch."""
    return np.split(np.random.default_rng(epoch).permutation(rows), range(batch_size, rows, batch_size))


def write_litdata(folder: Path, items: Iterable[np.ndarray]) -> None:
    """Uses the writer behind `litdata.optimize`, which gives the same chunks without starting workers."""
    from litdata.streaming import Cache

    folder.mkdir()
    writer = Cache(str(folder), chunk_bytes="64MB")
    for number, item in enumerate(items):
        writer[number] = item
    writer.done()
    writer.merge()


def open_litdata(folder: Path, **options: Any) -> Any:
    from litdata import StreamingDataset

    return StreamingDataset(str(folder), shuffle=True, **options)


def litdata_batches(dataset: Any, batch_size: int) -> Iterator[list[np.ndarray]]:
    """Each pass is a new epoch. Its DataLoader would only add work on one core."""
    items = (item for item in dataset)  # islice would start the dataset itself again for each batch
    while batch := list(islice(items, batch_size)):
        yield batch
