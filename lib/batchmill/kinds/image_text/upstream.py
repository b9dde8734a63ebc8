"""Stand-ins for the data loaders that BEiT-3's engine takes, and for its functions that make them."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from batchmill.errors import InputError, bullets, quoted
from batchmill.kinds.image_text import references
from batchmill.kinds.image_text.task_rules import CAPTIONING, RETRIEVAL, WITH_CLASSES
from batchmill.loading.epochs import Epochs
from batchmill.loading.ranks import place_in_job
from batchmill.loading.script_flags import check_flags
from batchmill.recipe.settings import TRAIN

if TYPE_CHECKING:
    from batchmill.api.reader import Cache
    from batchmill.columns.arrays import Array
    from batchmill.loading.loader import Loader

__all__ = ["Batches", "create_downstream_dataset", "get_sentencepiece_model_for_beit3"]

_KEYS_TO_CAPTION = ("image", "image_id")  # all that the engine takes when it writes captions
_HANDLED_ALIKE = (CAPTIONING, RETRIEVAL, WITH_CLASSES)
_RANDAUG = "rand-m9-mstd0.5-inc1"  # timm's name for the one policy that a loader has for classes


@dataclass(frozen=True)
class _Dataset:
    """What the engine reads of a loader's `dataset`."""

    split: str
    label2ans: list[str]
    samples: int

    def __len__(self) -> int:
        return self.samples


class _Sampler:
    """The loader, with a `set_epoch` that also stops the counting of epochs."""

    def __init__(self, loader: Loader, epochs: Epochs) -> None:
        self._loader = loader
        self._epochs = epochs

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)
        self._epochs.go_on_from(state["epoch"])

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._epochs.one_pass(iter(self._loader))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # unpickling asks before there is a loader
            raise AttributeError(name)
        return getattr(self._loader, name)


class _Photos:
    """These samples in order, dealt to the ranks as a loader would deal them."""

    def __init__(self, cache: Cache, split: str, positions: Array, batch_size: int, options: Mapping[str, Any]) -> None:
        rank, ranks = place_in_job(options.get("rank"), options.get("world_size"))
        if options.get("pad", True):
            positions = np.resize(positions, math.ceil(len(positions) / ranks) * ranks)
        own = positions[rank::ranks]
        self._batches = [own[start : start + batch_size] for start in range(0, len(own), batch_size)]
        self._cache = cache
        self._split = split
        self._device = options.get("device", "cpu")

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for positions in self._batches:
            batch = self._cache.batch(self._split, positions, device=self._device)
            yield {key: batch[key] for key in _KEYS_TO_CAPTION}


class Batches:
    """A loader with the attributes that BEiT-3's engine reads. Each pass is the next epoch, until one is set.

    `is_train` shuffles, augments and drops a short last batch. In evaluation every rank gets all samples, unless
    `dist_eval` deals them out. Other options are those of `cache.loader`, and override these.
    To evaluate captioning, it gives each photo once and without its captions.
    """

    def __init__(
        self, cache: Cache, split: str, batch_size: int, is_train: bool = False, dist_eval: bool = False, **options: Any
    ) -> None:
        defaults: dict[str, Any] = {"shuffle": is_train, "augment": is_train, "drop_last": is_train}
        if not is_train and not dist_eval:
            defaults["world_size"] = 1
        options = defaults | options
        loader = cache.loader(split, batch_size, **options)
        self._epochs = Epochs(loader)
        self.sampler = _Sampler(loader, self._epochs)  # on several ranks, the script calls its `set_epoch`
        self._batches: _Sampler | _Photos = self.sampler

        stored = cache._contents.split(split)
        samples = stored.samples
        is_evaluation = not is_train and options["augment"] is False
        if is_evaluation and cache.info["task"] in CAPTIONING and "language_tokens" in stored.batch_keys:
            positions = references.first_of_each_photo(cache._contents, split)
            self._batches = _Photos(cache, split, positions, batch_size, options)
            samples = len(positions)
        self.dataset = _Dataset(split, cache.info.get("labels", []), samples)

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._batches)


class _TrainingBatches(Batches):
    """Starts at the script's `start_epoch`, which it reads from a checkpoint only after making its loaders."""

    def __init__(self, cache: Cache, args: Namespace) -> None:
        _check_augmentation(args, cache.info["task"])
        augment = _augment(args, cache.info["task"])
        super().__init__(cache, TRAIN, args.batch_size, True, augment=augment, seed=args.seed, threads=args.num_workers)
        self._args = args
        self._has_started = False

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if not self._has_started:
            self._epochs.go_on_from(self._args.start_epoch)
            self._has_started = True
        return super().__iter__()


def create_downstream_dataset(args: Namespace, is_eval: bool = False) -> Batches | tuple[Batches, Batches | None]:
    """From the cache at `--data_path`: the batches of `train` and `val`, or with `is_eval` those of `test`."""
    cache = _open(args)
    _check_fits(args, cache)
    if is_eval:
        tests_on_val = cache.info["task"] in WITH_CLASSES and "test" not in cache.splits  # as ImageNet does
        return _evaluation_batches(cache, "val" if tests_on_val else "test", args)
    val = _evaluation_batches(cache, "val", args) if "val" in cache.splits else None
    return _TrainingBatches(cache, args), val


def get_sentencepiece_model_for_beit3(args: Namespace) -> Any:
    """The tokenizer of the cache at `--data_path`."""
    return _open(args).tokenizer


def _open(args: Namespace) -> Cache:
    from batchmill.api.reader import open_cache

    return open_cache(args.data_path)


def _check_fits(args: Namespace, cache: Cache) -> None:
    info = cache.info
    if "processor" in info:
        raise InputError(f"{cache.path} has batches for a Hugging Face model. For BEiT-3, build it without `model`.")
    built_with = {"input_size": info["input_size"]}
    if not any(args.task in tasks and info["task"] in tasks for tasks in _HANDLED_ALIKE):
        built_with["task"] = info["task"]
    if "max_length" in info:
        built_with["num_max_bpe_tokens"] = info["max_length"]
    if args.vocab_size < info.get("vocab_size", 0):  # a model may have ids to spare
        built_with["vocab_size"] = info["vocab_size"]
    if "crop_pct" in info and args.crop_pct is not None:
        built_with["crop_pct"] = info["crop_pct"]
    check_flags(vars(args), built_with, cache.path)


def _check_augmentation(args: Namespace, task: str) -> None:
    """These flags have no key in `[augment]`, so another value would silently have no effect."""
    fixed: dict[str, object] = {"train_interpolation": "bicubic"}
    if task in WITH_CLASSES:
        fixed |= {"aa": _RANDAUG} if args.aa else {"color_jitter": 0}  # timm jitters only without RandAugment
        if args.reprob:
            fixed |= {"remode": "pixel", "recount": 1}
    given = vars(args)
    faults = [
        f"--{flag} is {quoted(given[flag])}, and can only be {quoted(value)}"
        for flag, value in fixed.items()
        if given.get(flag, value) != value
    ]
    if faults:
        raise InputError(f"batchmill cannot augment as the script's flags ask:{bullets(faults)}")


def _augment(args: Namespace, task: str) -> dict[str, Any]:
    if task in WITH_CLASSES:
        return {"randaug": bool(args.aa), "erase_prob": args.reprob}
    if task in CAPTIONING:
        return {"randaug": args.randaug, "mask_prob": args.captioning_mask_prob}
    return {"randaug": args.randaug}


def _evaluation_batches(cache: Cache, split: str, args: Namespace) -> Batches:
    batch_size = args.eval_batch_size or int(args.batch_size * 1.5)
    batches = Batches(cache, split, batch_size, dist_eval=args.dist_eval, threads=args.num_workers)
    if cache.info["task"] == "captioning" and place_in_job(None, None).rank == 0:
        # The script scores against the file of this name, and downloads COCO's if there is none.
        name = "nocaps" if args.task == "nocaps" else "coco_karpathy"
        references.write(cache._contents, split, Path(args.output_dir, f"{name}_{split}_gt.json"))
    return batches
