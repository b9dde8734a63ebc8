"""Using a trained model: new rows become a batch, and its output becomes labels, numbers, tags, answers or text."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.errors import InputError, quoted
from batchmill.kind import KindContents
from batchmill.kind.prediction import bad_row, blaming, cells_of_rows, decoded_texts, padded_rows
from batchmill.kinds.text.by_hub import HubUse, by_hub
from batchmill.kinds.text.by_words import by_words
from batchmill.kinds.text.collation import collate
from batchmill.kinds.text.column_reading import roles_of_new_rows
from batchmill.kinds.text.framing import LabelNotListed, frame_samples
from batchmill.kinds.text.lexicon import LEXICON_FILE, load_lexicon
from batchmill.kinds.text.names import WINDOW_ROWS_KEY
from batchmill.kinds.text.outcome import Outcome
from batchmill.kinds.text.packing import pack
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import Roles, Sample, sample_of
from batchmill.kinds.text.tables import PAD, Framing, Info, target_keys
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.kinds.text.windows import Windowing, cut_windows
from batchmill.loading.device_tables import DeviceTables
from batchmill.loading.request import Batch, Request
from batchmill.ops.devices import to_device, to_host
from batchmill.ops.ignored import IGNORED
from batchmill.ops.outputs import as_tensor, chosen_ids, named
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import Cell
from batchmill.tokenizing.traits import Traits

_HUGE_SCORE = 1e300  # stands for infinity, and the sum of two is still finite


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """Through the functions that a build uses. The batch has targets if any row has one."""
    recipe, info = contents.recipe, contents.manifest.info
    assert isinstance(recipe, TextRecipe)
    cells = _cells(rows, recipe)
    roles = roles_of_new_rows(recipe, cells, info["labels"] or (), info.get("class_names", ()))
    samples = _samples(cells, roles)

    traits = Traits.of(contents.tokenizer) if recipe.from_hub else None
    if traits:
        outcome = by_hub(samples, roles, contents.tokenizer_backend(), HubUse.of(recipe, traits))
    else:
        outcome = by_words(samples, roles, load_lexicon(contents.read(LEXICON_FILE)))
    _refuse_faults(outcome, recipe)

    tokenized = Tokenized.join([outcome.tokenized])  # a copy, as the batch step gets one
    row_of_sample = np.arange(len(samples))
    if windowing := Windowing.of(recipe, traits):
        windows = cut_windows(tokenized, windowing)
        tokenized, row_of_sample = windows.tokenized, windows.samples
    try:
        framed = frame_samples(tokenized, Framing.of(recipe, traits), contents.vocab, device).rows
    except LabelNotListed as error:
        raise bad_row(row_of_sample[error.sample], f"the label {quoted(error.label)} is not among the labels") from None
    if recipe.pack:
        framed = pack(framed, info["max_length"]).rows

    request = Request(
        DeviceTables(contents, device),
        split="",
        positions=np.arange(len(row_of_sample)),
        rows=padded_rows(to_host(framed), device),
        augment=None,
        seed=0,
        epoch=0,
    )
    batch = collate(request)
    return batch | to_device({WINDOW_ROWS_KEY: row_of_sample}, device) if windowing else batch


def _cells(rows: Sequence[Mapping[str, Any]], recipe: TextRecipe) -> list[dict[str, Cell]]:
    needed = Roles.of(recipe, with_targets=False).columns
    asked = Asked([*needed, *recipe.targets], mended=list(recipe.inputs.values()) if recipe.fix_unicode else ())
    return cells_of_rows(rows, asked, needed)


def _samples(rows: Sequence[Mapping[str, Cell]], roles: Roles) -> list[Sample]:
    no_targets: dict[str, Cell] = dict.fromkeys(roles.targets)
    samples = []
    for index, cells in enumerate(rows):
        with blaming(index):
            samples.append(sample_of({**no_targets, **cells}, roles))
    return samples


def _refuse_faults(outcome: Outcome, recipe: TextRecipe) -> None:
    """A build passes over an empty document, but here every row needs its place in the batch."""
    faults = outcome.faults
    if recipe.task == "lm":
        empty = np.flatnonzero(outcome.tokenized.columns["piece 0"].lengths == 0).tolist()
        faults = dict.fromkeys(empty, "has no token") | faults
    if faults:
        first = min(faults)
        raise bad_row(first, faults[first])


def decode(contents: KindContents, output: Any, batch: Batch | None) -> list[Any]:
    info = contents.manifest.info
    task = info["task"]
    if task == "classification":
        return _label_names(chosen_ids(output, "[B]", len(info["labels"])), info["labels"])
    if task == "multi_label":
        return _label_sets(output, info["labels"])
    if task == "regression":
        numbers = as_tensor(output)
        by_sample = numbers.squeeze(1) if numbers.ndim == 2 else numbers.reshape(-1)
        return by_sample.tolist()
    if task == "lm":
        return decoded_texts(contents.tokenizer, output)
    if batch is None:
        raise InputError(f"decoding {task} needs the batch that the model read: `cache.decode(output, batch)`")
    return _tags(output, batch, info) if task == "tagging" else _answers(output, batch, info)


def _label_names(ids: Tensor, labels: Sequence[str]) -> list[str | None]:
    """None stands for no label."""
    has_label = ids != IGNORED
    names = iter(named(ids[has_label], labels))
    return [next(names) if is_labelled else None for is_labelled in has_label.tolist()]


def _label_sets(output: Any, labels: Sequence[str]) -> list[list[str]]:
    """A logit above 0 is a probability above a half. The same test serves for booleans, and for 0 and 1."""
    values = as_tensor(output)
    if values.ndim != 2 or values.shape[1] != len(labels):
        raise InputError(f"`output` should be logits or booleans [B, {len(labels)}], not {list(values.shape)}")
    if _may_be_probabilities(values):  # a few logits can lie there too, so it is no error
        warnings.warn(
            "`output` lies between 0 and 1, and is read as logits. If it holds probabilities, "
            "compare them with a threshold first: `cache.decode(probabilities > 0.5)`",
            stacklevel=5,
        )
    return [list(compress(labels, row)) for row in (values > 0).tolist()]


def _may_be_probabilities(values: Tensor) -> bool:
    return bool(((values >= 0) & (values <= 1)).all() and ((values > 0) & (values < 1)).any())


def _tags(output: Any, batch: Batch, info: Info) -> list[list[str | None]]:
    """One tag for each word that the model saw."""
    ids = chosen_ids(output, "[B, L]", len(info["labels"]))
    tagged = _tagged_tokens(batch, info)
    _check_shape(ids, tagged)
    return [_label_names(row[wanted], info["labels"]) for row, wanted in zip(ids, tagged, strict=True)]


def _tagged_tokens(batch: Batch, info: Info) -> Tensor:
    """[B, L]: whether a token carries the tag of a word."""
    if "word_starts" in batch:
        tagged: Tensor = batch["word_starts"].cpu()
    elif "input_ids" in batch:
        tagged = batch[target_keys(info)[0]].cpu() != IGNORED
    else:
        name = info["inputs"][0]
        at_each_end = 1 if info["add_start_end"] else 0
        words = batch[f"{name}.word"].cpu()
        steps = torch.arange(words.shape[1], device="cpu")
        real = (words != PAD) & (steps < batch[f"{name}.length"].cpu()[:, None] - at_each_end)
        up_to_last_word = real.flip(1).cumsum(1).flip(1) > 0  # the length also counts the pads of `fixed_length`
        tagged = up_to_last_word & (steps >= at_each_end)
    return tagged


def _answers(output: Any, batch: Batch, info: Info) -> list[str]:
    """The span of the passage with the highest sum of its start's and its end's score, or "" for no answer."""
    if not isinstance(output, tuple | list) or len(output) != 2:
        raise InputError("`output` of mrc should be a pair: the scores of the start and of the end, each [B, L]")
    begins, ends = batch["passage.offsets"].cpu().unbind(2)
    scores = [as_tensor(side).double() for side in output]
    for side in scores:
        _check_shape(side, ends)
    if not ends.shape[1]:
        return [""] * len(ends)
    outside_passage = ends == 0
    start_scores, end_scores = (_finite(side).masked_fill(outside_passage, -torch.inf) for side in scores)
    best_start_so_far = start_scores.cummax(1).values
    best_score, last = (best_start_so_far + end_scores).max(1, keepdim=True)
    first = (start_scores == best_start_so_far.gather(1, last)).long().argmax(1, keepdim=True)
    span_begins, span_ends = begins.gather(1, first), ends.gather(1, last)
    if "unanswerable" in info or "stride" in info:
        span_ends.masked_fill_(_score_of_no_answer(scores, batch) > best_score, 0)
    spans = zip(batch["passage.text"], span_begins.tolist(), span_ends.tolist(), strict=True)
    return [text[begin:end] for text, (begin,), (end,) in spans]


def _score_of_no_answer(scores: Sequence[Tensor], batch: Batch) -> Tensor:
    """[B, 1]: the start's and the end's score at each row's first token, which may follow padding."""
    both = _finite(scores[0]) + _finite(scores[1])
    if "attention_mask" not in batch:
        return both[:, :1]
    return both.gather(1, batch["attention_mask"].cpu().argmax(1, keepdim=True))


def _finite(scores: Tensor) -> Tensor:
    return scores.nan_to_num(nan=-_HUGE_SCORE, posinf=_HUGE_SCORE, neginf=-_HUGE_SCORE)


def _check_shape(output: Tensor, wanted: Tensor) -> None:
    if output.shape != wanted.shape:
        raise InputError(f"`output` is for {list(output.shape)} tokens, and the batch has {list(wanted.shape)}")
