"""An opened cache. A local one is never written or locked, and torch is imported with the first batch."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.api.opening import open_version
from batchmill.cache import origins
from batchmill.cache.manifest import EMBEDDINGS_TABLE
from batchmill.cache.remote_opening import RemoteCache
from batchmill.errors import InputError, needing_packages
from batchmill.loading.arguments import sample_positions
from batchmill.loading.state import DEFAULT_WINDOW, Shuffle
from batchmill.storage.paths import local_path
from batchmill.storage.remote import is_url

if TYPE_CHECKING:
    import pandas
    import torch

    from batchmill.columns.arrays import Array
    from batchmill.kind import KindContents
    from batchmill.loading.dataset import Dataset
    from batchmill.loading.loader import Loader
    from batchmill.loading.request import Batch, Collator


class Cache:
    """One version of a cache, from `batchmill.open` or `batchmill.build`. Later builds do not change it."""

    def __init__(self, path: Path | KindContents, digest: str | None = None, verify: bool = False) -> None:
        self._contents = open_version(path.absolute(), digest, verify) if isinstance(path, Path) else path

    def __reduce__(self) -> tuple[Any, ...]:
        if self._contents.remote_files:
            return Cache, (self._contents,)
        return Cache, (self.path, self.digest, False)

    def __repr__(self) -> str:
        return f"<batchmill cache {self.path}, splits {', '.join(self.splits)}, digest {self.digest}>"

    @property
    def path(self) -> Path | str:
        """The folder, or the URL without its password and query."""
        return self._contents.place

    @property
    def splits(self) -> list[str]:
        return list(self._contents.manifest.splits)

    @property
    def digest(self) -> str:
        """A hash of all that batches are made from, and of nothing else."""
        return self._contents.manifest.digest

    @property
    def info(self) -> dict[str, Any]:
        """What a model needs to know; the kind's page lists the keys."""
        return copy.deepcopy(self._contents.manifest.info)

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer that made the ids, read from the cache itself; None if there was none."""
        return self._contents.load_tokenizer()

    @cached_property
    def vocab(self) -> dict[str, list[str]] | None:
        """Each vocabulary as a list of its items by id; None if the cache has none."""
        return self._contents.load_vocab()

    @cached_property
    def embeddings(self) -> torch.Tensor | None:
        """A float32 vector for each id of `vocab["word"]`; None if the recipe named no vectors."""
        import torch

        if EMBEDDINGS_TABLE not in self._contents.manifest.tables:
            return None
        return torch.from_numpy(self._contents.column(EMBEDDINGS_TABLE, "vectors"))

    @property
    def rejects(self) -> pandas.DataFrame:
        """The bad rows left out: split, file, line (the record's number, in a file without lines) and cause."""
        with needing_packages("`cache.rejects`"):
            import pandas

        rows = [(name, reject.file, reject.number, reject.explanation) for name, reject in self._contents.rejects()]
        return pandas.DataFrame(rows, columns=["split", "file", "line", "cause"])

    @property
    def dropped(self) -> pandas.DataFrame:
        """The rows that `transform`, `keep` and `dedup` left out on purpose: split, file, line and cause."""
        with needing_packages("`cache.dropped`"):
            import pandas

        rows = [(name, row.file, row.number, row.cause) for name, row in self._contents.dropped()]
        return pandas.DataFrame(rows, columns=["split", "file", "line", "cause"])

    def trace(self, split: str, position: int, *, length: int | None = None) -> list[dict[str, Any]]:
        """Where a sample came from: dicts of a `file` with a `line` or a `record`, both counted from 1."""
        return self._contents.trace(split, position, length)

    def source_rows(self, split: str) -> Array:
        """Each sample's row in the split's files, from 0, to match predictions to a table that had bad rows."""
        rows = origins.source_rows(self._contents.data_of, self._contents.split(split).origins)
        if rows is None or self._contents.windows(split):
            raise InputError(f"a sample of split `{split}` is not one row of a table; use `cache.trace`")
        return rows

    def loader(
        self,
        split: str,
        batch_size: int = 32,
        *,
        shuffle: Shuffle = False,
        shuffle_window: int = DEFAULT_WINDOW,
        augment: bool | Mapping[str, Any] = False,
        seed: int = 0,
        drop_last: bool = False,
        pad: bool = True,
        bucket: bool = False,
        device: str | torch.device = "cpu",
        rank: int | None = None,
        world_size: int | None = None,
        threads: int | None = None,
        device_budget: int | None = None,
        length: int | None = None,
        separate_documents: bool = False,
    ) -> Loader:
        """This rank's batches of one epoch. `augment` may be a dict that overrides keys of the recipe's [augment]."""
        from batchmill.loading.loader import Loader

        return Loader(
            self._collator(split, augment, seed, device, device_budget, length, separate_documents),
            batch_size,
            shuffle=shuffle,
            shuffle_window=shuffle_window,
            drop_last=drop_last,
            pad=pad,
            bucket=bucket,
            rank=rank,
            world_size=world_size,
            threads=threads,
        )

    def dataset(
        self,
        split: str,
        *,
        augment: bool | Mapping[str, Any] = False,
        seed: int = 0,
        length: int | None = None,
        separate_documents: bool = False,
    ) -> Dataset:
        """For torch's `DataLoader`, Lightning and the Transformers `Trainer`. It has `collate` and `set_epoch`."""
        from batchmill.loading.dataset import Dataset

        collator = self._collator(split, augment, seed, "cpu", 0, length, separate_documents)
        return Dataset(collator, draws=collator.has_draws)

    def hf_dataset(self, split: str) -> Any:
        """The split's text as a memory-mapped `datasets.Dataset` of unpadded rows, such as TRL's trainers need."""
        from batchmill.api.hf_datasets import BATCH_SIZE, hf_dataset

        return hf_dataset(self._contents, split, self.loader(split, BATCH_SIZE, rank=0, world_size=1))

    def batch(
        self,
        split: str,
        positions: Iterable[int],
        *,
        augment: bool | Mapping[str, Any] = False,
        seed: int = 0,
        epoch: int = 0,
        device: str | torch.device = "cpu",
        length: int | None = None,
        separate_documents: bool = False,
    ) -> Batch:
        """These samples, exactly as a loader with this seed gives them in this epoch."""
        collator = self._collator(split, augment, seed, device, 0, length, separate_documents)
        return collator(sample_positions(positions, split, collator.samples), epoch)

    def encode(
        self, rows: Iterable[Mapping[str, Any]] | pandas.DataFrame, *, device: str | torch.device = "cpu"
    ) -> Batch:
        """New rows as one batch, without augmentation, by the rules that built the cache."""
        from batchmill.ops.devices import find_device

        records = rows.to_dict("records") if hasattr(rows, "to_dict") else list(rows)
        if not records or not all(isinstance(record, Mapping) for record in records):
            raise InputError("`rows` should be a list of dicts or a DataFrame, with at least one row")
        with needing_packages("`cache.encode`"):
            return self._contents.kind.encode(self._contents, records, find_device(device))

    def decode(self, output: Any, batch: Batch | None = None) -> Any:
        """A model's output as labels, tags or answers, one for each sample. Some tasks need the model's `batch` too."""
        with needing_packages("`cache.decode`"):
            return self._contents.kind.decode(self._contents, output, batch)

    def _collator(
        self,
        split: str,
        augment: object,
        seed: int,
        device: str | torch.device,
        budget: int | None = 0,
        length: int | None = None,
        separate_documents: bool = False,
    ) -> Collator:
        from batchmill.loading.request import Collator

        return Collator(self._contents, split, augment, seed, device, budget, length, separate_documents)


def open_cache(
    path: str | Path,
    digest: str | None = None,
    verify: bool = False,
    local: str | Path | None = None,
    disk_budget: int | None = None,
) -> Cache:
    if is_url(path):
        return Cache(open_version(RemoteCache.of(str(path), local, disk_budget), digest, verify))
    return Cache(local_path(path, "the cache").expanduser(), digest, verify)
