"""A batch of any kind as Arrow columns without padding. The names of its keys and their stated shapes say how."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow

from batchmill.columns.arrays import Array
from batchmill.ops.ignored import IGNORED

_POSITION_KEYS = ("start_positions", "end_positions")  # they count padding on the left
_OF_PICTURES = ("img_feat", "lm_label_ids")  # few enough dimensions to pass for a sample's own values
_OF_GRAPHS = ("concept_ids", "node_type_ids", "special_nodes_mask")  # there may be as many nodes as tokens

Arrays = Mapping[str, Any]  # a batch, with arrays in place of tensors


class _Text(NamedTuple):
    key: str  # of its ids
    prefix: str  # of the other keys that have a value for each of its tokens
    real: Array  # True except for padding


def has_text(batch: Arrays, info: Mapping[str, Any]) -> bool:
    return any(True for _ in _texts(batch, info))


def unpadded(batch: Arrays, batch_keys: Mapping[str, str], info: Mapping[str, Any]) -> dict[str, Any]:
    """Pixels, features and graphs are left out."""
    texts = list(_texts(batch, info))
    shapes = {key: _stated_shape(stated) for key, stated in batch_keys.items()}
    columns = {}
    for key, values in batch.items():
        shape = shapes[key]
        text = _text_of(key, texts)
        text_shape = shapes[text.key]
        if isinstance(values, list):
            columns[key] = pyarrow.array(values, pyarrow.string())
        elif key == "input_mask":
            columns[key] = _lists(values[..., : text.real.shape[-1]], text.real)
        elif shape[: len(text_shape)] == text_shape and values.dtype.kind != "f" and key not in _OF_GRAPHS:
            columns[key] = _token_values(key, values, text.real)
        elif key == "labels" and values.ndim == 2 and values.dtype.kind == "i":  # a text of its own
            columns[key] = _token_values(key, values, values != IGNORED)
        elif key in _POSITION_KEYS:
            columns[key] = pyarrow.array(np.where(values < 0, values, values - text.real.argmax(1)))
        elif shape[0] == "B" and values.ndim <= 2 and key not in _OF_PICTURES:
            columns[key] = _nested(pyarrow.array(values.ravel()), values.shape)
    if "position_ids" in batch:  # TRL drops that key, and tells a row's documents apart by this one
        columns["seq_lengths"] = _document_lengths(batch["position_ids"], texts[0].real)
    return columns


def _text_of(key: str, texts: Sequence[_Text]) -> _Text:
    """A key without a prefix, such as that of tags, belongs to the first text."""
    fitting = [text for text in texts if key == text.key or key.startswith(text.prefix)]
    return max(fitting, key=lambda text: len(text.prefix), default=texts[0])


def _stated_shape(stated: str) -> list[str]:
    """Of "int64 [B, L]"."""
    return stated.partition("[")[2].removesuffix("]").split(", ")


def _texts(batch: Arrays, info: Mapping[str, Any]) -> Iterator[_Text]:
    for key, values in batch.items():
        if isinstance(values, list) or values.ndim < 2:
            continue
        stem, _, unit = key.rpartition(".")
        width = values.shape[-1]
        if key.endswith("input_ids"):
            prefix = key.removesuffix("input_ids")
            yield _Text(key, prefix, _real_tokens(batch, prefix, info))
        elif key == "language_tokens":
            yield _Text(key, "", batch["padding_mask"] == 0)
        elif unit == info.get("unit") and f"{stem}.length" in batch:
            yield _Text(key, f"{stem}.", np.arange(width) < batch[f"{stem}.length"][..., None])
        elif f"{key}_len" in batch:
            yield _Text(key, f"{key}_", np.arange(width) < batch[f"{key}_len"][..., None])


def _real_tokens(batch: Arrays, prefix: str, info: Mapping[str, Any]) -> Array:
    ids = batch[f"{prefix}input_ids"]
    for key in (f"{prefix}attention_mask", "input_mask"):
        if key in batch:
            real: Array = batch[key][..., : ids.shape[-1]] != 0
            return real
    if "position_ids" not in batch:
        return np.ones(ids.shape, bool)
    # The padding of a packed row is a last document that has only pads, none of them a target.
    in_last = np.arange(ids.shape[1]) >= ids.shape[1] - 1 - batch["position_ids"][:, -1:]
    is_pad = (ids == info.get("pad_token_id")) & (batch["labels"] == IGNORED)
    padding: Array = in_last & (is_pad | ~in_last).all(1, keepdims=True)
    return ~padding


def _token_values(key: str, values: Array, real: Array) -> Any:
    if values.dtype.kind == "i":
        values = values.astype(np.int8 if key.endswith("_mask") else np.int32)
    if key.endswith(".char"):
        chars = values[real]
        return _nested(_runs(_lists(chars, chars != 0), real.sum(-1)), real.shape[:-1])
    return _lists(values, real)


def _lists(values: Array, real: Array) -> Any:
    kept = values[real]
    tokens = _nested(pyarrow.array(kept.ravel()), kept.shape)
    return _nested(_runs(tokens, real.sum(-1)), real.shape[:-1])


def _runs(items: Any, lengths: Array) -> Any:
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    return pyarrow.ListArray.from_arrays(offsets, items)


def _nested(items: Any, shape: tuple[int, ...]) -> Any:
    """Flat items as lists of lists, with an entry for each of the first dimension."""
    for depth in range(len(shape) - 1, 0, -1):
        items = _runs(items, np.full(shape[:depth], shape[depth]))
    return items


def _document_lengths(positions: Array, real: Array) -> Any:
    starts = np.flatnonzero(positions[real] == 0)
    lengths = np.diff(starts, append=real.sum()).astype(np.int32)
    return _runs(pyarrow.array(lengths), np.count_nonzero(real & (positions == 0), axis=1))
