"""Batches of token ids by the compiled loop, which widens, pads and labels them in one pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.columns.padding import Padded
from batchmill.compiled import loops
from batchmill.ops import buffers
from batchmill.ops.devices import HOST
from batchmill.ops.draws import Draws
from batchmill.ops.hashing import key_of
from batchmill.ops.masking import FATE_SALT, highest_chosen

_ALL_IDS, _MASKED_IDS, _RUNS_OF_IDS = range(3)  # what the labels are; as in loops.c


@dataclass(frozen=True)
class Masks:
    """The labels of `choose_each` and `hide`. Only ordinary tokens whose flag is not 0 are chosen."""

    flags: Padded
    starts_word: int  # the flag of a word's first token, to mask whole words; or 0, to mask single tokens
    share: float
    special_ids: Array
    mask_id: int
    vocab_size: int
    draws: Draws


@dataclass(frozen=True)
class Runs:
    """Each row has the lengths of its runs of tokens. Every second run is labelled, from the second on."""

    lengths: Padded


@dataclass(frozen=True)
class Keys:
    """What a batch has besides `input_ids` and `labels`."""

    attention_mask: bool = False
    token_type_ids: bool = False  # all 0


def takes(ids: object) -> TypeGuard[Padded]:
    return isinstance(ids, Padded) and (ids.values.dtype.kind == "u" or ids.values.dtype == np.int64)


def token_jobs(
    ids: Padded, batch_size: int, pad_id: int, keys: Keys, labels: Masks | Runs | None = None
) -> Iterator[Callable[[], dict[str, Any]]]:
    """A job for each batch, which is as wide as its longest row. Without `labels`, every real token is its own."""
    matrix = np.ascontiguousarray(ids.values)
    lengths = np.ascontiguousarray(ids.lengths, np.int64)
    loop = loops.Loop("token_batch", matrix, matrix.itemsize, lengths, matrix.shape[1], pad_id, *_label_fields(labels))
    for first, width in ids.widths(batch_size):
        yield partial(_batch, loop, keys, first, (min(batch_size, len(lengths) - first), width))


def _label_fields(labels: Masks | Runs | None) -> tuple[Any, ...]:
    no_masks = (None, None, None, 0, 0, 0, 0, 0, 0, 0)
    if labels is None:
        return (_ALL_IDS, None, 0, *no_masks)
    if isinstance(labels, Runs):
        runs = np.ascontiguousarray(labels.lengths.values, np.int64)
        return (_RUNS_OF_IDS, runs, runs.shape[1], *no_masks)
    arrays = (np.ascontiguousarray(labels.flags.values, np.uint8), labels.draws.keys, labels.special_ids)
    choice = (labels.starts_word, key_of("unit"), highest_chosen(labels.share))
    fate = (FATE_SALT, labels.mask_id, 0, labels.vocab_size)
    return (_MASKED_IDS, None, 0, *arrays, *choice, *fate)


def _batch(loop: loops.Loop, keys: Keys, first: int, shape: tuple[int, int]) -> dict[str, Any]:
    batch = {"input_ids": _empty(shape)}
    if keys.attention_mask:
        batch["attention_mask"] = _empty(shape)
    if keys.token_type_ids:
        batch["token_type_ids"] = torch.from_numpy(np.zeros(shape, np.int64))
    batch["labels"] = _empty(shape)
    loop(first, *shape, batch["input_ids"], batch["labels"], batch.get("attention_mask"))
    return batch


def _empty(shape: tuple[int, int]) -> Tensor:
    if 8 * shape[0] * shape[1] < buffers.SMALLEST:
        return torch.from_numpy(np.empty(shape, np.int64))  # in two thirds of torch's time
    return buffers.empty(shape, torch.int64, HOST)
