"""Batches in the form that DRAGON's training code takes: a tuple of 17, with a list item for each graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from batchmill.api.reader import Cache

__all__ = ["Batches", "to_tuple"]

_NOT_PREDICTED = -100  # in `lm_labels`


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
        tensors["lm_labels"] if "lm_labels" in tensors else ids.new_full(ids.shape, _NOT_PREDICTED),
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
    """Stands in for what DRAGON's `dataset.train()`, `dev()` and `test()` return. Options are `cache.loader`'s."""

    def __init__(
        self, cache: Cache, split: str, batch_size: int, devices: Sequence[Any] | None = None, **options: Any
    ) -> None:
        if devices:
            options = {"device": devices[1]} | options
        self._loader = cache.loader(split, batch_size, **options)
        options["augment"] = False
        self._plain = cache.loader(split, batch_size, **options)
        self._devices = devices
        self._end_task_mode = False

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)
        self._plain.set_epoch(epoch)

    def set_eval_end_task_mode(self, flag: bool) -> None:
        """While on, the model's inputs are whole. Targets are still drawn, as its losses need some."""
        self._end_task_mode = flag

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if not self._end_task_mode:
            return (to_tuple(batch, self._devices) for batch in self._loader)
        pairs = zip(self._loader, self._plain, strict=True)
        return (to_tuple(_with_whole_inputs(augmented, plain), self._devices) for augmented, plain in pairs)


def _with_whole_inputs(augmented: Mapping[str, Any], plain: Mapping[str, Any]) -> dict[str, Any]:
    """The augmented batch's targets, with the plain batch's unmasked text and complete graphs."""
    return {**augmented, **plain, "lm_input_ids": plain["input_ids"]}
