"""A model's output, back to labels, numbers, tags, answers or text."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from batchmill.errors import InputError
from batchmill.kind import KindContents
from batchmill.kinds.text.counting import PAD
from batchmill.kinds.text.description import target_keys
from batchmill.loading.request import Batch
from batchmill.ops.masking import IGNORED
from batchmill.ops.outputs import as_tensor, chosen_ids, named

Info = Mapping[str, Any]


def decode(contents: KindContents, output: Any, batch: Batch | None) -> list[Any]:
    info = contents.manifest.info
    task = info["task"]
    if task == "classification":
        return _named(chosen_ids(output, "[B]", len(info["labels"])), info["labels"])
    if task == "regression":
        numbers = as_tensor(output)
        return list(numbers.squeeze(1).tolist() if numbers.ndim == 2 else numbers.reshape(-1).tolist())
    if task == "lm":
        ids = chosen_ids(output, "[B, L]", None)
        return [contents.tokenizer.decode(row[row >= 0], skip_special_tokens=True) for row in ids]
    if batch is None:
        raise InputError(f"decoding {task} needs the batch that the model read: `cache.decode(output, batch)`")
    return _tags(output, batch, info) if task == "tagging" else _answers(output, batch)


def _named(ids: Tensor, labels: Sequence[str]) -> list[str | None]:
    """None stands for no label."""
    has_label = ids != IGNORED
    names = iter(named(ids[has_label], labels))
    return [next(names) if has else None for has in has_label.tolist()]


def _tags(output: Any, batch: Batch, info: Info) -> list[list[str | None]]:
    """One tag for each word that the model saw."""
    ids = chosen_ids(output, "[B, L]", len(info["labels"]))
    if "word_starts" in batch:
        tagged = batch["word_starts"].cpu()
    elif "input_ids" in batch:
        tagged = batch[target_keys(info)[0]].cpu() != IGNORED
    else:
        name, wrap = info["inputs"][0], int(info["add_start_end"])
        words = batch[f"{name}.word"].cpu()
        steps = torch.arange(words.shape[1], device="cpu")
        real = (words != PAD) & (steps < batch[f"{name}.length"].cpu()[:, None] - wrap)
        tagged = (real.flip(1).cumsum(1).flip(1) > 0) & (steps >= wrap)  # up to the last word: fixed_length adds pads
    _check_shape(ids, tagged)
    return [_named(row[wanted], info["labels"]) for row, wanted in zip(ids, tagged, strict=True)]


def _answers(output: Any, batch: Batch) -> list[str]:
    """The span of the passage with the highest sum of its start's and its end's score."""
    if not isinstance(output, tuple | list) or len(output) != 2:
        raise InputError("`output` of mrc should be a pair: the scores of the start and of the end, each [B, L]")
    begins, ends = batch["passage.offsets"].cpu().unbind(2)
    scores = [as_tensor(side).double() for side in output]
    for side in scores:
        _check_shape(side, ends)
    if not ends.shape[1]:
        return [""] * len(ends)
    starts, stops = (side.nan_to_num(-1e300, 1e300, -1e300).masked_fill(ends == 0, -torch.inf) for side in scores)
    best_before, _ = starts.cummax(1)
    last = (best_before + stops).argmax(1, keepdim=True)
    first = (starts == best_before.gather(1, last)).long().argmax(1, keepdim=True)
    spans = zip(batch["passage.text"], begins.gather(1, first).tolist(), ends.gather(1, last).tolist(), strict=True)
    return [text[begin:end] for text, (begin,), (end,) in spans]


def _check_shape(output: Tensor, wanted: Tensor) -> None:
    if output.shape != wanted.shape:
        raise InputError(f"`output` is for {list(output.shape)} tokens, and the batch has {list(wanted.shape)}")
