"""What a report says and shows of a text cache."""

from typing import Any

from batchmill.cache.columns import Array, Ragged
from batchmill.cache.contents import Contents
from batchmill.kinds.text.counting import PAD, UNK
from batchmill.kinds.text.description import target_keys
from batchmill.loading.request import Batch
from batchmill.report.measures import Measures, Sizes
from batchmill.report.samples import Piece, Shown, masked_text, numbers


def measure(contents: Contents, split: str, positions: Array) -> Measures:
    info, rows = contents.manifest.info, contents.table(split).take(positions)
    labels = rows.get("labels 0")
    if isinstance(labels, Ragged):
        labels = labels.values
    if "ids" in rows:
        inputs = {"a sample": rows["ids"]}
        tokens, unknown = rows["ids"].values, contents.tokenizer.unk_token_id
    else:
        inputs = {name: rows[f"word {index}"] for index, name in enumerate(info["inputs"])}
        values = Ragged.join(list(inputs.values())).values
        tokens, unknown = values[values >= UNK], UNK
    sizes = {f"tokens in {name}": Sizes(column.lengths) for name, column in inputs.items()}
    return Measures(list(inputs.values()), sizes, labels, info["labels"] or (), tokens, unknown)


def show(contents: Contents, batch: Batch) -> Shown:
    info = contents.manifest.info
    sample = {key: values[0] for key, values in batch.items()}
    shown: dict[str, Any] = dict((_pieces if "input_ids" in sample else _words)(contents, sample))
    for key in (key for key in target_keys(info) if key in sample and info["task"] != "tagging"):
        value = sample[key]
        shown[key] = value if isinstance(value, str) else info["labels"][value] if info["labels"] else numbers(value)
    return shown


def _tags(info: Any, sample: Batch, count: int) -> list[str | None]:
    keys = [key for key in target_keys(info) if key in sample and info["task"] == "tagging"]
    columns = zip(*(sample[key].tolist() for key in keys), strict=True) if keys else [()] * count
    return [", ".join(info["labels"][tag] for tag in tags if tag >= 0) or None for tags in columns]


def _pieces(contents: Contents, sample: Batch) -> Shown:
    info, decode = contents.manifest.info, contents.tokenizer.decode
    real = sample["attention_mask"].bool() if "attention_mask" in sample else slice(None)
    ids = sample["input_ids"][real].tolist()
    if info["task"] == "tagging":
        tags = _tags(info, {key: value[real] for key, value in sample.items()}, len(ids))
        return {"text": list(map(Piece, contents.tokenizer.convert_ids_to_tokens(ids), tags))}
    return {
        "text": masked_text(decode, ids, sample["labels"][real].tolist() if info["objective"] == "masked" else None)
    }


def _words(contents: Contents, sample: Batch) -> Shown:
    info, shown = contents.manifest.info, {}
    for number, name in enumerate(info["inputs"]):
        ids = sample[f"{name}.{info['unit']}"].tolist()
        tags = _tags(info, {} if number else sample, len(ids))
        words = contents.vocab[info["unit"]]
        shown[name] = [Piece(words[word], tag) for word, tag in zip(ids, tags, strict=True) if word != PAD]
    return shown
