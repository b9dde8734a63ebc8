"""Batches in the form that DRAGON's training code takes: a tuple of 17, with a list item for each graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from batchmill.api.reader import Cache

__all__ = ["Batches", "to_tuple"]

_TEXT_KEYS = ("input_ids", "input_mask", "segment_ids", "output_mask")
_NODE_KEYS = ("node_type_ids", "node_scores", "adj_lengths", "special_nodes_mask")


def to_tuple(batch: Mapping[str, Any], devices: Sequence[Any] | None = None) -> tuple[Any, ...]:
    """`concept_ids` goes to the first of the two devices, and all else to the second; without them nothing moves."""
    if "input_mask" not in batch:
        raise InputError("DRAGON's model takes no GPT batches. Use the batch's own keys, or another tokenizer.")
    first, second = devices or [batch["labels"].device] * 2
    tensors = {key: value.to(second) for key, value in batch.items() if key not in ("qids", "concept_ids")}
    ids = tensors["input_ids"]
    choices, node_slots = batch["concept_ids"].shape[1:]
    edge_counts = batch["edge_offsets"].diff().tolist()
    triple_counts = batch["triple_offsets"].diff().tolist() if "pos_triples" in batch else [0] * len(edge_counts)
    heads, types, tails = tensors.get("pos_triples", ids.new_empty(3, 0))

    def nested(graphs: Sequence[Any]) -> list[list[Any]]:
        return [list(graphs[start : start + choices]) for start in range(0, len(graphs), choices)]

    def local(nodes: Tensor) -> Any:
        return nodes % node_slots

    triples = zip(*(column.split(triple_counts) for column in (local(heads), types, local(tails))), strict=True)
    return (
        batch["qids"],
        tensors["labels"],
        tensors.get("lm_input_ids", ids),
        tensors["lm_labels"] if "lm_labels" in tensors else ids.new_full(ids.shape, -100),
        *(tensors[key] for key in _TEXT_KEYS),
        batch["concept_ids"].to(first),
        *(tensors[key] for key in _NODE_KEYS),
        nested(local(tensors["edge_index"]).split(edge_counts, 1)),
        nested(tensors["edge_type"].split(edge_counts)),
        nested([list(triple) for triple in triples]),
        nested(local(tensors.get("neg_nodes", ids.new_empty(0, 0))).split(triple_counts)),
    )


class Batches:
    """Stands in for what DRAGON's `dataset.train()`, `dev()` and `test()` return. Options are `cache.loader`'s."""

    def __init__(
        self, cache: Cache, split: str, batch_size: int, devices: Sequence[Any] | None = None, **options: Any
    ) -> None:
        options = ({"device": devices[1]} if devices else {}) | options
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
        return (to_tuple(drawn | whole | {"lm_input_ids": whole["input_ids"]}, self._devices) for drawn, whole in pairs)
