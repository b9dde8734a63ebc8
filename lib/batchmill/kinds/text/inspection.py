"""What a report says and shows of a text cache."""

from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Piece, Shown, masked_text, numbers
from batchmill.kinds.text.counting import PAD, UNK
from batchmill.kinds.text.description import target_keys
from batchmill.loading.request import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info, rows = contents.manifest.info, contents.table(split).take(positions)
    columns = [column for name, column in rows.items() if name.startswith("labels ")]
    flat = [column.values if isinstance(column, Ragged) else column for column in columns]
    labels = np.concatenate(flat, dtype=np.int64) if flat else None
    if "ids" in rows:
        inputs = {"a sample": rows["ids"]}
        tokens, unknown = rows["ids"].values, unknown_id(contents.tokenizer)
    else:
        inputs = {name: _without_pads(rows[f"word {index}"]) for index, name in enumerate(info["inputs"])}
        if labels is not None and info["task"] == "tagging":
            labels = labels[np.tile(rows["word 0"].values != PAD, len(flat))]
        values = Ragged.join(list(inputs.values())).values
        tokens, unknown = values[values >= UNK], UNK
    if labels is not None:
        labels = labels[labels >= 0]
    sizes = {f"tokens in {name}": Sizes(column.lengths) for name, column in inputs.items()}
    return Measures(list(inputs.values()), sizes, labels, info["labels"] or (), tokens, unknown)


def _without_pads(words: Ragged) -> Ragged:
    """Those of `fixed_length` and `min_length` are stored."""
    is_word = words.values != PAD
    return Ragged(words.values[is_word], np.append(0, is_word.cumsum())[words.offsets])


def show(contents: KindContents, batch: Batch) -> Shown:
    info = contents.manifest.info
    sample = {key: values[0] for key, values in batch.items()}
    shown: dict[str, Any] = dict((_pieces if "input_ids" in sample else _words)(contents, sample))
    for key in (key for key in target_keys(info) if key in sample and info["task"] != "tagging"):
        value = sample[key]
        if info["labels"] is None:
            shown[key] = value if isinstance(value, str) else numbers(value)
        else:
            shown[key] = info["labels"][value] if value >= 0 else "(no label)"
    return shown


def _tags(info: Any, sample: Batch, count: int) -> list[str | None]:
    keys = [key for key in target_keys(info) if key in sample and info["task"] == "tagging"]
    columns = zip(*(sample[key].tolist() for key in keys), strict=True) if keys else [()] * count
    return [", ".join(info["labels"][tag] for tag in tags if tag >= 0) or None for tags in columns]


def _pieces(contents: KindContents, sample: Batch) -> Shown:
    info, decode = contents.manifest.info, contents.tokenizer.decode
    if info["pack"]:
        real = slice(max((sample["labels"] >= 0).nonzero().flatten().tolist(), default=0) + 1)
    else:
        real = sample["attention_mask"].bool()
    ids = sample["input_ids"][real].tolist()
    if info["task"] == "tagging":
        tags = _tags(info, {key: value[real] for key, value in sample.items()}, len(ids))
        return {"text": list(map(Piece, contents.tokenizer.convert_ids_to_tokens(ids), tags))}
    return {
        "text": masked_text(decode, ids, sample["labels"][real].tolist() if info["objective"] == "masked" else None)
    }


def _words(contents: KindContents, sample: Batch) -> Shown:
    info, shown = contents.manifest.info, {}
    for number, name in enumerate(info["inputs"]):
        ids = sample[f"{name}.{info['unit']}"].tolist()
        tags = _tags(info, {} if number else sample, len(ids))
        words = contents.vocab[info["unit"]]
        shown[name] = [Piece(words[word], tag) for word, tag in zip(ids, tags, strict=True) if word != PAD]
    return shown
