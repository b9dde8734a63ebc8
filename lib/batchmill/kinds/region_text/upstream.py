"""Batches in the form that Oscar's pre-training loop takes."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError
from batchmill.kinds.region_text.checkpoint_tokenizer import CheckpointTokenizer
from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.loading.arguments import whole_number
from batchmill.loading.epochs import Epochs
from batchmill.loading.ranks import place_in_job
from batchmill.loading.script_flags import check_flags

if TYPE_CHECKING:
    from batchmill.api.reader import Cache
    from batchmill.loading.loader import Loader

__all__ = ["Batches", "make_data_loader", "to_lists"]

_TARGETS = ("input_ids", "input_mask", "segment_ids", "lm_label_ids", "is_next", "is_img_match")
_RECIPE_KEYS = {  # by the flag of Oscar's that each replaces
    "max_seq_length": "max_length",
    **{key: key for key in ("max_img_seq_length", "img_feature_dim", "use_b", "use_gtlabels")},
}


def to_lists(batch: Mapping[str, Any]) -> list[Any]:
    """`images`, `targets` and `indices`, each with an item for each sample."""
    columns = [batch[key] for key in _TARGETS]
    targets = list(zip(*columns, strict=True))
    return [batch["img_feat"].unbind(), targets, batch["index"].tolist()]


@dataclass(frozen=True)
class _Dataset:
    """As much of a dataset as Oscar's loop asks its loader for."""

    tokenizer: CheckpointTokenizer
    samples: int

    def __len__(self) -> int:
        return self.samples


class _Run:
    """Iterations `start` to `stop` of a loader, over as many of its epochs as that takes."""

    def __init__(self, loader: Loader, samples_a_step: int, start: int, stop: int) -> None:
        self._loader = loader
        self._samples_a_step = samples_a_step
        self._start = start
        self._stop = stop
        self._first_epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Oscar's loop makes one pass, so its "epoch" is a whole run. Runs share none of the loader's epochs."""
        self._first_epoch = whole_number("epoch", epoch, 0) * math.ceil(self._stop / len(self._loader))

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return islice(self._endless(), max(self._stop - self._start, 0))

    def _endless(self) -> Iterator[Mapping[str, Any]]:
        epochs_done, steps_done = divmod(self._start, len(self._loader))
        first_epoch = self._first_epoch + epochs_done
        place = {"epoch": first_epoch, "cursor": steps_done * self._samples_a_step}
        self._loader.load_state_dict(self._loader.state_dict() | place)
        for epoch in count(first_epoch):
            self._loader.set_epoch(epoch)
            yield from self._loader


class Batches:
    """Stands in for Oscar's data loader: one pass is `max_iters` batches, over as many epochs as that takes.

    A resumed run leaves out the first `start_iter` of them. As in Oscar, `len` still counts them.
    Options are `cache.loader`'s. Here `shuffle` and `augment` are on unless you turn them off.
    """

    def __init__(
        self, cache: Cache, split: str, batch_size: int, max_iters: int, start_iter: int = 0, **options: Any
    ) -> None:
        options = {"shuffle": True, "augment": True} | options
        loader = cache.loader(split, batch_size, **options)
        if not len(loader):
            raise InputError(f"split `{split}` has no sample for this rank. Use fewer ranks, or `pad=True`.")
        ranks = place_in_job(options.get("rank"), options.get("world_size")).world_size
        self._max_iters = whole_number("max_iters", max_iters, 1)
        self._run = _Run(loader, int(batch_size) * ranks, whole_number("start_iter", start_iter, 0), self._max_iters)
        self._epochs = Epochs(self._run)
        self.dataset = _Dataset(CheckpointTokenizer(cache._contents), cache._contents.split(split).samples)

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)

    def __len__(self) -> int:
        return self._max_iters

    def __iter__(self) -> Iterator[list[Any]]:
        return self._epochs.one_pass(map(to_lists, self._run))


def make_data_loader(
    args: Namespace, is_distributed: bool = False, arguments: Mapping[str, int] | None = None
) -> list[Batches]:
    """The batches of the cache at `--dataset_file`, and of that at `--extra_dataset_file` if it is given."""
    start_iter = arguments["iteration"] if arguments else 0
    loaders = [_from_flags(args, args.dataset_file, args.textb_sample_mode, start_iter)]
    if args.extra_dataset_file:
        loaders.append(_from_flags(args, args.extra_dataset_file, args.extra_textb_sample_mode, start_iter))
    return loaders


def _from_flags(args: Namespace, name: str, textb_sample_mode: int, start_iter: int) -> Batches:
    from batchmill.api.reader import open_cache

    cache = open_cache(Path(args.data_dir or "", name))
    _check_fits(vars(args), cache)

    parts = args.gradient_accumulation_steps * place_in_job(None, None).world_size
    if args.train_batch_size % parts:
        raise InputError(
            f"--train_batch_size is {args.train_batch_size}, and should be a multiple of {parts}: "
            "the number of ranks times --gradient_accumulation_steps"
        )
    augment = {
        "texta_false_prob": args.texta_false_prob,  # the script sizes the model's head by it
        "textb_sample_mode": textb_sample_mode,
        "mask_loss_for_unmatched": bool(args.mask_loss_for_unmatched),
    }
    max_iters = args.max_iters * args.gradient_accumulation_steps
    options = {"augment": augment, "seed": args.seed, "threads": args.num_workers}
    return Batches(cache, "train", args.train_batch_size // parts, max_iters, start_iter, **options)


def _check_fits(flags: Mapping[str, Any], cache: Cache) -> None:
    recipe = cache._contents.recipe
    assert isinstance(recipe, RegionTextRecipe)
    cache._contents.split("train")  # raises if there is none
    built_with = {flag: getattr(recipe, key) for flag, key in _RECIPE_KEYS.items()}
    # A recipe may choose chunks where the flags do not, but flags that ask for a range must find it chosen.
    if 0 <= flags["chunk_start_id"] <= flags["chunk_end_id"]:
        built_with["chunk_start_id"], built_with["chunk_end_id"] = recipe.splits["train"].chunks or (-1, -1)
    check_flags(flags, built_with, cache.path)
