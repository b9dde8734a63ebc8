"""A cache as people see it: what a report measures and shows."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Piece, Shown, masked_text, numbers
from batchmill.kinds.text.tables import PAD, UNK, Info, target_keys
from batchmill.loading.served import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = contents.manifest.info
    rows = contents.table(split).take(positions)
    if "ids" in rows:
        inputs = {"a sample": rows["ids"]}
        tokens = rows["ids"].values
        unknown = unknown_id(contents.tokenizer)
    else:
        inputs = {name: _without_pads(rows[f"word {index}"]) for index, name in enumerate(info["inputs"])}
        ids = Ragged.join(list(inputs.values())).values
        tokens = ids[ids >= UNK]  # without <start> and <eos>
        unknown = UNK
    sizes = {f"tokens in {name}": Sizes(column.lengths) for name, column in inputs.items()}
    return Measures(list(inputs.values()), sizes, _label_ids(rows, info), info["labels"] or (), tokens, unknown)


def _without_pads(words: Ragged) -> Ragged:
    """The pads of `fixed_length` and `min_length` are stored."""
    is_word = words.values != PAD
    return Ragged(words.values[is_word], np.append(0, is_word.cumsum())[words.offsets])


def _label_ids(rows: Mapping[str, Any], info: Info) -> Array | None:
    """Those of all targets together, without missing labels and the tags of pads."""
    columns = [column for name, column in rows.items() if name.startswith("labels ")]
    if not columns:
        return None
    flat = [column.values if isinstance(column, Ragged) else column for column in columns]
    labels: Array = np.concatenate(flat, dtype=np.int64)
    if info["task"] == "tagging" and "ids" not in rows:
        labels = labels[np.tile(rows["word 0"].values != PAD, len(columns))]
    return labels[labels >= 0]


def show(contents: KindContents, batch: Batch) -> Shown:
    info = contents.manifest.info
    sample = {key: values[0] for key, values in batch.items()}
    inputs = _shown_pieces(contents, sample) if "input_ids" in sample else _shown_words(contents, sample)
    if info["task"] == "tagging":  # the tags stand beside their tokens
        return inputs
    targets = {key: _shown_target(sample[key], info["labels"]) for key in target_keys(info) if key in sample}
    return {**inputs, **targets}


def _shown_target(value: Any, labels: Sequence[str] | None) -> Any:
    if labels is None:
        return (value or "(no answer)") if isinstance(value, str) else numbers(value)
    if value.ndim:  # multi_label has a 0 or 1 for each label
        return ", ".join(compress(labels, value.tolist())) or "(no label)"
    return labels[value] if value >= 0 else "(no label)"


def _shown_pieces(contents: KindContents, sample: Batch) -> Shown:
    info = contents.manifest.info
    if info["pack"]:  # there is no attention mask, so the row ends at its last label
        labelled = (sample["labels"] >= 0).nonzero().flatten().tolist()
        real = slice(max(labelled, default=0) + 1)
    else:
        real = sample["attention_mask"].bool()
    ids = sample["input_ids"][real].tolist()
    if info["task"] == "tagging":
        tags = _shown_tags(info, {key: value[real] for key, value in sample.items()}, len(ids))
        return {"text": list(map(Piece, contents.tokenizer.convert_ids_to_tokens(ids), tags))}
    originals = sample["labels"][real].tolist() if info["objective"] == "masked" else None
    return {"text": masked_text(contents.tokenizer.decode, ids, originals)}


def _shown_words(contents: KindContents, sample: Batch) -> Shown:
    info = contents.manifest.info
    words = contents.vocab[info["unit"]]
    shown = {}
    for index, name in enumerate(info["inputs"]):
        ids = sample[f"{name}.{info['unit']}"].tolist()
        is_tagged = info["task"] == "tagging" and index == 0
        tags = _shown_tags(info, sample, len(ids)) if is_tagged else [None] * len(ids)
        shown[name] = [Piece(words[word], tag) for word, tag in zip(ids, tags, strict=True) if word != PAD]
    return shown


def _shown_tags(info: Info, sample: Batch, tokens: int) -> Sequence[str | None]:
    """For each token, its tags from all targets."""
    columns = [sample[key].tolist() for key in target_keys(info) if key in sample]
    if not columns:
        return [None] * tokens
    shown = []
    for tags in zip(*columns, strict=True):
        shown.append(", ".join(info["labels"][tag] for tag in tags if tag >= 0) or None)
    return shown
