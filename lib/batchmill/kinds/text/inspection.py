"""A cache as people see it: what a report measures and shows."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.kind import KindContents
from batchmill.kind.measures import LabelUse, Measures, Sizes, unknown_id
from batchmill.kind.shown import Piece, Shown, masked_text, numbers
from batchmill.kinds.text.tables import PAD, SPECIALS, UNK, Info, target_keys
from batchmill.loading.served import Batch

LABEL_USES: Mapping[str, LabelUse] = {"multi_label": "several", "tagging": "tags"}


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = contents.manifest.info
    rows = contents.table(split).take(positions)
    documents = rows.get("documents")
    if "ids" in rows:
        tokens = rows["ids"].values
        inputs = {"a sample": rows["ids"]}
        if documents is not None:
            inputs = {"a document": Ragged.from_lengths(tokens, documents.values)}
        unknown = unknown_id(contents.tokenizer)
    else:
        inputs = {name: _without_pads(rows[f"word {index}"]) for index, name in enumerate(info["inputs"])}
        ids = Ragged.join(list(inputs.values())).values
        tokens = ids[ids >= UNK]  # without <start> and <eos>
        unknown = UNK
    sizes = {f"tokens in {name}": Sizes(column.lengths) for name, column in inputs.items()}
    if documents is not None:
        sizes["tokens in a packed row"] = Sizes(rows["ids"].lengths)
    labels = {target: _label_ids(column, rows, info) for target, column in _by_target(rows, "labels", info).items()}
    return Measures(
        inputs=list(inputs.values()),
        sizes=sizes,
        labels=np.concatenate(list(labels.values())) if labels else None,
        label_names=info["labels"] or (),
        tokens=tokens,
        unknown_id=unknown,
        label_use=LABEL_USES.get(info["task"], "one"),
        reserved_labels=SPECIALS[:UNK] if info["task"] == "tagging" else (),
        labels_by_target=labels if len(labels) > 1 else {},
        numbers=_by_target(rows, "number", info),
        documents=None if documents is None else documents.lengths,
    )


def _by_target(rows: Mapping[str, Any], prefix: str, info: Info) -> dict[str, Any]:
    """The columns `<prefix> t`, by the name of target t."""
    columns = {target: f"{prefix} {number}" for number, target in enumerate(info["targets"])}
    return {target: rows[column] for target, column in columns.items() if column in rows}


def _without_pads(words: Ragged) -> Ragged:
    """The pads of `fixed_length` and `min_length` are stored."""
    is_word = words.values != PAD
    return Ragged(words.values[is_word], np.append(0, is_word.cumsum())[words.offsets])


def _label_ids(column: Array | Ragged, rows: Mapping[str, Any], info: Info) -> Array:
    """Without missing labels, and the tags of pads and of start and end tokens."""
    labels: Array = (column.values if isinstance(column, Ragged) else column).astype(np.int64)
    if info["task"] == "tagging" and "ids" not in rows:
        labels = labels[rows["word 0"].values >= UNK]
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
