"""Batches in the form that DRAGON's training code takes: a tuple of 17, with a list item for each graph."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError, log
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.loading.arguments import whole_number
from batchmill.loading.epochs import Epochs
from batchmill.loading.ranks import place_in_job
from batchmill.loading.script_flags import check_flags
from batchmill.ops.ignored import IGNORED

if TYPE_CHECKING:
    from torch import Tensor

    from batchmill.api.reader import Cache

__all__ = ["Batches", "DRAGON_DataLoader", "to_tuple"]


def to_tuple(batch: Mapping[str, Any], devices: Sequence[Any] | None = None) -> tuple[Any, ...]:
    """`concept_ids` goes to the first of the two devices, and all else to the second; without them nothing moves."""
    if "input_mask" not in batch:
        raise InputError("DRAGON's model takes no GPT batches. Use the batch's own keys, or another tokenizer.")
    first_device, second_device = devices or [batch["labels"].device] * 2
    tensors = {key: value.to(second_device) for key, value in batch.items() if key not in ("qids", "concept_ids")}
    ids = tensors["input_ids"]
    choices, node_slots = batch["concept_ids"].shape[1:]

    # A batch numbers its nodes across all graphs. DRAGON takes each graph apart, with its slots as numbers.
    edge_counts = batch["edge_offsets"].diff().tolist()
    edge_index = (tensors["edge_index"] % node_slots).split(edge_counts, 1)
    edge_types = tensors["edge_type"].split(edge_counts)

    # Without augmentation, each graph gets empty triples and negatives.
    triple_counts = batch["triple_offsets"].diff().tolist() if "pos_triples" in batch else [0] * len(edge_counts)
    triples = _triples_by_graph(tensors.get("pos_triples", ids.new_empty(3, 0)), triple_counts, node_slots)
    negatives = (tensors.get("neg_nodes", ids.new_empty(0, 0)) % node_slots).split(triple_counts)

    return (
        batch["qids"],
        tensors["labels"],
        tensors.get("lm_input_ids", ids),
        tensors["lm_labels"] if "lm_labels" in tensors else ids.new_full(ids.shape, IGNORED),
        ids,
        tensors["input_mask"],
        tensors["segment_ids"],
        tensors["output_mask"],
        batch["concept_ids"].to(first_device),
        tensors["node_type_ids"],
        tensors["node_scores"],
        tensors["adj_lengths"],
        tensors["special_nodes_mask"],
        _by_question(edge_index, choices),
        _by_question(edge_types, choices),
        _by_question(triples, choices),
        _by_question(negatives, choices),
    )


def _triples_by_graph(triples: Tensor, counts: list[int], node_slots: int) -> list[list[Tensor]]:
    """For each graph, its heads, types and tails."""
    heads, types, tails = triples
    columns = [column.split(counts) for column in (heads % node_slots, types, tails % node_slots)]
    return [list(graph) for graph in zip(*columns, strict=True)]


def _by_question(graphs: Sequence[Any], choices: int) -> list[list[Any]]:
    return [list(graphs[start : start + choices]) for start in range(0, len(graphs), choices)]


class Batches:
    """Stands in for what DRAGON's `dataset.train()`, `dev()` and `test()` return. Options are `cache.loader`'s.

    Each pass is the next epoch, until `set_epoch` is called.
    """

    def __init__(
        self, cache: Cache, split: str, batch_size: int, devices: Sequence[Any] | None = None, **options: Any
    ) -> None:
        if devices:
            options = {"device": devices[1]} | options
        self._loader = cache.loader(split, batch_size, **options)
        options["augment"] = False
        self._plain = cache.loader(split, batch_size, **options)
        self._devices = devices
        self._epochs = Epochs(self._loader, self._plain)
        self._end_task_mode = False
        self._follows_ordinary_pass = False

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)
        self._follows_ordinary_pass = False

    def set_eval_end_task_mode(self, flag: bool) -> None:
        """While on, the model's inputs are whole. Targets are still drawn, as its losses need some."""
        self._end_task_mode = flag

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        batches = self._end_task_pass() if self._end_task_mode else self._ordinary_pass()
        return (to_tuple(batch, self._devices) for batch in batches)

    def _ordinary_pass(self) -> Iterator[Mapping[str, Any]]:
        self._follows_ordinary_pass = True
        yield from self._epochs.one_pass(iter(self._loader))

    def _end_task_pass(self) -> Iterator[Mapping[str, Any]]:
        """DRAGON evaluates twice after an epoch, first with augmented inputs. Both passes get the same targets."""
        batches = map(_with_whole_inputs, self._loader, self._plain)
        if not self._follows_ordinary_pass:
            yield from self._epochs.one_pass(batches)
            return
        self._follows_ordinary_pass = False
        for loader in (self._loader, self._plain):  # going back to a state is a repeat that they do not warn of
            loader.load_state_dict(loader.state_dict() | {"cursor": 0})
        yield from batches


def _with_whole_inputs(augmented: Mapping[str, Any], plain: Mapping[str, Any]) -> dict[str, Any]:
    """The augmented batch's targets, with the plain batch's unmasked text and complete graphs."""
    return {**augmented, **plain, "lm_input_ids": plain["input_ids"]}


@dataclass(frozen=True)
class _FirstSteps:
    """An epoch that `--redef_epoch_steps` cuts short."""

    batches: Batches
    steps: int

    def __len__(self) -> int:
        return min(len(self.batches), self.steps)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return islice(self.batches, self.steps)


class DRAGON_DataLoader:
    """Stands in for DRAGON's class of this name, with its arguments. It reads only the cache at `--data_dir`."""

    def __init__(
        self,
        args: Namespace,
        *files: str | None,
        batch_size: int,
        eval_batch_size: int,
        device: Sequence[Any],
        kg: str = "cpnet",
        **repeated_flags: Any,
    ) -> None:
        from batchmill.api.reader import open_cache

        self._cache = open_cache(args.data_dir)
        _check_fits(vars(args) | {"kg": kg}, self._cache)
        self._eval_batch_size = eval_batch_size
        self._devices = device
        self._options = {"augment": _augment(args), "seed": args.seed}
        self._first_epoch = _first_epoch(args.resume_checkpoint)
        self._train = Batches(self._cache, "train", batch_size, device, shuffle=True, **self._options)
        self._train._epochs.go_on_from(self._first_epoch)

        info = self._cache.info
        self.final_num_relation: int = info["num_edge_types"] // 2
        self.id2relation = [str(number) for number in range(info["num_relations"])]  # the script only counts them
        # The script only takes its length. DRAGON's model needs a Transformers too old to load the cache's tokenizer.
        self.tokenizer: Sized = range(info["vocab_size"])

    def train_size(self) -> int:
        """This rank's share, from which the script works out its schedule."""
        return math.ceil(self._cache._contents.split("train").samples / place_in_job(None, None).world_size)

    def train(self, steps: int = -1, local_rank: int = -1) -> Batches | _FirstSteps:
        """The next epoch. The rank comes from torch.distributed."""
        return self._train if steps == -1 else _FirstSteps(self._train, whole_number("steps", steps, 1))

    def dev(self) -> Batches:
        return self._evaluation("dev")

    def test(self) -> Batches:
        return self._evaluation("test")

    def _evaluation(self, split: str) -> Batches:
        """Only one rank evaluates. Pre-training's losses are NaN without targets, so these are augmented too."""
        batches = Batches(self._cache, split, self._eval_batch_size, self._devices, world_size=1, **self._options)
        batches._epochs.go_on_from(self._first_epoch)
        return batches


def _check_fits(flags: Mapping[str, Any], cache: Cache) -> None:
    recipe = cache._contents.recipe
    assert isinstance(recipe, GraphQARecipe)
    cache._contents.split("train")  # raises if there is none
    train = recipe.splits["train"]
    same_names = ("kg", "max_node_num", "cxt_node_connects_all", "kg_only_use_qa_nodes", "max_num_relation")
    built_with = {key: getattr(recipe, key) for key in same_names} | {"max_seq_len": recipe.max_length}
    # A recipe may choose questions where no flag does, but a flag that asks for a choice must find it made.
    if flags["inhouse"]:
        built_with["inhouse"] = train.keep_ids is not None
    if flags["n_train"] != -1:
        built_with["n_train"] = train.limit or -1
    if flags["subsample"] != 1:
        built_with["subsample"] = train.subsample
    check_flags(flags, built_with, cache.path)


def _augment(args: Namespace) -> dict[str, Any] | bool:
    """The model's inputs stay whole for a task whose weight is 0."""
    if not args.mlm_task and not args.link_task:
        return False
    same_names = (
        "span_mask",
        "link_drop_max_count",
        "link_drop_probability_in_which_keep",
        "link_negative_sample_size",
    )
    return {key: getattr(args, key) for key in same_names} | {
        "mask_prob": args.mlm_probability if args.mlm_task else 0.0,
        "link_drop_probability": args.link_drop_probability if args.link_task else 0.0,
    }


def _first_epoch(checkpoint: str | None) -> int:
    """The script never says which epoch it resumes at, but ends a checkpoint's name with the epoch before."""
    if checkpoint is None or checkpoint == "None":
        return 0
    ending = checkpoint.rpartition(".")[2]
    if ending.isdecimal():
        return int(ending) + 1
    log.warning("%s does not end in its epoch, as model.pt.3 does, so the batches start over at epoch 0", checkpoint)
    return 0
