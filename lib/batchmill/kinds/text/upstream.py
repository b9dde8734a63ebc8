"""Batches and vocabularies in the form that NeuronBlocks' model takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError

if TYPE_CHECKING:
    from batchmill.api.reader import Cache

__all__ = ["Batches", "to_inputs", "vocab_info"]

Inputs = tuple[dict[str, Any], dict[str, Any], dict[str, Any] | None]


def to_inputs(batch: Mapping[str, Any]) -> Inputs:
    """`data`, `lengths` and `target`, which is None for a split without one."""
    names = [key.removesuffix(".length") for key in batch if key.endswith(".length")]
    if not names:
        raise InputError("NeuronBlocks' model takes words. Use the batch's own keys, or a word tokenizer.")
    data: dict[str, Any] = {name: {} for name in names}
    target = {}
    for key, value in batch.items():
        name, _, input_type = key.rpartition(".")
        if name not in data:
            target[key] = value
        elif input_type not in ("length", "text", "offsets"):
            data[name][input_type] = value
    lengths: dict[str, Any] = {name: batch[f"{name}.length"] for name in names}
    if "passage.text" in batch:
        data["passage"] |= _passage_extras(batch)
    if not target:
        return data, lengths, None
    lengths["target"] = _target_lengths(target, lengths[names[0]])
    return data, lengths, target


def _passage_extras(batch: Mapping[str, Any]) -> dict[str, Any]:
    rows = zip(batch["passage.offsets"].tolist(), batch["passage.length"].tolist(), strict=True)
    return {
        "extra_passage_text": batch["passage.text"],
        "extra_passage_token_offsets": [list(map(tuple, spans[:length])) for spans, length in rows],
    }


def _target_lengths(target: Mapping[str, Any], of_first_input: Any) -> dict[str, Any]:
    """Tags are as long as the first input, and any other target has the length 1."""
    ones = of_first_input.new_ones(len(of_first_input))
    return {key: of_first_input if getattr(value, "ndim", 1) == 2 else ones for key, value in target.items()}


def vocab_info(cache: Cache) -> dict[str, dict[str, Any]]:
    """What sizes and fills the model's first layer: each input type's `vocab_size` and `init_weights`."""
    if "vocab_sizes" not in cache.info:
        raise InputError("NeuronBlocks' model takes words. Build the cache with a word tokenizer.")
    matrix = None if cache.embeddings is None else cache.embeddings.numpy().copy()
    return {
        name: {"vocab_size": size, "init_weights": matrix if name == "word" else None}
        for name, size in cache.info["vocab_sizes"].items()
    }


class Batches:
    """Gives `data`, `lengths` and `target` for each batch. Options are `cache.loader`'s."""

    def __init__(self, cache: Cache, split: str, batch_size: int, **options: Any) -> None:
        self._loader = cache.loader(split, batch_size, **options)

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Inputs]:
        return map(to_inputs, self._loader)
