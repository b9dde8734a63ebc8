"""A stand-in for visdial-rl's `VisDialDataset`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError
from batchmill.kinds.visual_dialog.tables import image_names

if TYPE_CHECKING:
    from torch import Tensor

    from batchmill.api.reader import Cache

__all__ = ["Dataset"]


class Dataset:
    """An item is its own index, and `collate_fn` makes the whole batch. Attributes have visdial-rl's names."""

    def __init__(self, cache: Cache, *, batch_size: int = 20, use_gpu: bool = False) -> None:
        contents = cache._contents
        if contents.manifest.kind != "visual_dialog":
            raise InputError(f"{cache.path} is of kind `{contents.manifest.kind}`, not `visual_dialog`")
        info = cache.info
        self._cache = cache
        self.batchSize = batch_size
        self.useGPU = use_gpu
        self.vocabSize = info["vocab_size"]
        self.numRounds = info["num_rounds"]
        self.startToken = info["start_token_id"]
        self.endToken = info["end_token_id"]
        self.ind2word = dict(enumerate(contents.vocab["word"][1:], 1))  # without padding
        self.word2ind = {word: word_id for word_id, word in self.ind2word.items()}
        self.numDataPoints = {name: split.samples for name, split in contents.manifest.splits.items()}
        self.data = {f"{name}_img_fnames": image_names(contents, name) for name in cache.splits}
        self.split = "train" if "train" in cache.splits else cache.splits[0]

    @property
    def split(self) -> str:
        return self._split

    @split.setter
    def split(self, name: str) -> None:
        self._cache._contents.split(name)  # refuses a split that the cache lacks
        self._split = name

    def __len__(self) -> int:
        return self.numDataPoints[self._split]

    def __getitem__(self, index: int) -> int:
        return range(len(self))[index]  # as in a list, -1 is the last, and too far is an IndexError

    def collate_fn(self, indices: Sequence[int]) -> dict[str, Any]:
        batch = self._cache.batch(self._split, indices)
        if "opt" not in batch:
            batch |= self._unserved_options(batch["index"])
        return batch | {"index": batch["index"].tolist()}

    def _unserved_options(self, positions: Tensor) -> dict[str, Any]:
        """The script looks these keys up in every batch, but only evaluation uses them."""
        from batchmill.kinds.visual_dialog.collation import options_of

        contents = self._cache._contents
        if self._split != "train" and contents.manifest.info["num_options"][self._split]:
            return options_of(contents, self._split, positions.numpy())
        rounds = (len(positions), self.numRounds)
        return {
            "opt": positions.new_zeros((*rounds, 0, 0)),
            "opt_len": positions.new_zeros((*rounds, 0)),
            "ans_id": positions.new_full(rounds, -1),
        }
