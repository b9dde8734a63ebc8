"""A stand-in for visdial-rl's `VisDialDataset`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError

if TYPE_CHECKING:
    from batchmill.api.reader import Cache

__all__ = ["Dataset"]


class Dataset:
    """An item is its own index, and `collate_fn` makes the whole batch. Attributes have upstream's names."""

    def __init__(self, cache: Cache, *, batch_size: int = 20, use_gpu: bool = False) -> None:
        from batchmill.kinds.visual_dialog.export import image_names

        contents = cache._contents
        if contents.manifest.kind != "visual_dialog":
            raise InputError(f"{cache.path} is of kind `{contents.manifest.kind}`, not `visual_dialog`")
        self._cache, info = cache, cache.info
        self.batchSize, self.useGPU = batch_size, use_gpu
        self.vocabSize, self.numRounds = info["vocab_size"], info["num_rounds"]
        self.startToken, self.endToken = info["start_token_id"], info["end_token_id"]
        self.ind2word = dict(enumerate(contents.vocab["word"][1:], 1))
        self.word2ind = {word: number for number, word in self.ind2word.items()}
        self.numDataPoints = {name: split.samples for name, split in contents.manifest.splits.items()}
        self.data = {f"{name}_img_fnames": image_names(contents, name) for name in cache.splits}
        self.split = "train" if "train" in cache.splits else cache.splits[0]

    @property
    def split(self) -> str:
        return self._split

    @split.setter
    def split(self, name: str) -> None:
        self._cache._contents.split(name)
        self._split = name

    def __len__(self) -> int:
        return self.numDataPoints[self._split]

    def __getitem__(self, index: int) -> int:
        return range(len(self))[index]

    def collate_fn(self, indices: Sequence[int]) -> dict[str, Any]:
        batch = self._cache.batch(self._split, indices)
        return batch | {"index": batch["index"].tolist()}
