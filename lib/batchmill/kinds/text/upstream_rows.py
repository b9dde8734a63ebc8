"""Samples as NeuronBlocks' scripts want them before batching: unpadded, under the names of a conf's columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.errors import InputError

Inputs = tuple[dict[str, Any], dict[str, Any], dict[str, Any] | None]  # NeuronBlocks' `data`, `lengths` and `target`
_Rows = defaultdict[str, defaultdict[str, list[Any]]]  # by branch, and then by column

_FLAGS_OF_A_BUILD = ("train_data_path", "valid_data_path", "test_data_path", "pretrained_emb_path")


def check_words(contents: Contents) -> None:
    if "vocab_sizes" not in contents.manifest.info:
        raise InputError("NeuronBlocks' model takes words. Build the cache with a word tokenizer.")


def check_conf(conf: Any, contents: Contents) -> None:
    for flag in _FLAGS_OF_A_BUILD:
        if getattr(conf.params, flag, None):
            raise InputError(f"`--{flag}` cannot change a cache. Put the path into the conf, and build again.")
    info = contents.manifest.info
    for what, of_conf, of_cache in (
        ("inputs", conf.object_inputs, info["inputs"]),
        ("input types", conf.input_types, info["vocab_sizes"]),
        ("targets", conf.answer_column_name, info["targets"]),
    ):
        if set(of_conf) != set(of_cache):
            raise InputError(
                f"the conf has the {what} {', '.join(of_conf)}, and the cache has {', '.join(of_cache)}. "
                "Build the cache from this conf."
            )


def as_rows(batches: Iterable[Inputs], conf: Any, word_length: int | None) -> Inputs:
    data: _Rows = defaultdict(lambda: defaultdict(list))
    lengths: _Rows = defaultdict(lambda: defaultdict(list))
    target: defaultdict[str, list[Any]] = defaultdict(list)
    for batch_data, batch_lengths, batch_target in batches:
        for branch, by_type in batch_data.items():
            counts = batch_lengths[branch].tolist()
            lengths[branch]["sentence_length"] += counts
            for input_type, values in by_type.items():
                if input_type not in conf.input_types:  # an mrc passage's text and offsets
                    data[branch][input_type] += values
                    continue
                rows = _unpadded(values, counts)
                if input_type == "char":
                    rows = rows if word_length else [list(map(_without_pads, words)) for words in rows]
                    lengths[branch]["word_length"] += [list(map(len, words)) for words in rows]
                data[branch][_column_of(conf, branch, input_type)] += rows
        for column, values in (batch_target or {}).items():
            counts = batch_lengths["target"][column].tolist()
            lengths["target"][column] += counts
            target[column] += _unpadded(values, counts)
    return (
        {branch: _as_arrays(columns) for branch, columns in data.items()},
        {branch: _as_arrays(columns) for branch, columns in lengths.items()},
        _as_arrays(target) or None,
    )


def _column_of(conf: Any, branch: str, input_type: str) -> str:
    columns: Sequence[str] = conf.object_inputs[branch]
    for column in columns:
        if column in conf.input_types[input_type]["cols"]:
            return column
    raise InputError(f"the cache gives `{input_type}` for `{branch}`, and the conf does not. Build it from this conf.")


def _unpadded(values: Any, counts: Sequence[int]) -> list[Any]:
    if isinstance(values, list):
        return values
    if values.ndim == 1:
        return list(values.tolist())
    return [row[:count].tolist() for row, count in zip(values.numpy(), counts, strict=True)]


def _without_pads(chars: list[int]) -> list[int]:
    return [char for char in chars if char] or chars[:1]


def _as_arrays(columns: Mapping[str, list[Any]]) -> dict[str, Array]:
    """The scripts call `np.array` on each, which NumPy refuses for a list of lists that differ in length."""
    return {
        name: np.fromiter(rows, object, len(rows)) if isinstance(rows[0], list | str) else np.array(rows)
        for name, rows in columns.items()
    }


def passage_keys(batch_data: Mapping[str, Any], width: int) -> dict[str, Any]:
    """What `cache.decode` needs of an mrc batch, from the passage in one of the scripts' own batches."""
    import torch

    texts = list(batch_data["extra_passage_text"])
    offsets = np.zeros((len(texts), width, 2), np.int64)
    for row, spans in zip(offsets, batch_data["extra_passage_token_offsets"], strict=True):
        row[: len(spans)] = np.reshape(spans, (-1, 2))
    return {"passage.text": texts, "passage.offsets": torch.from_numpy(offsets)}
