"""A cache as people see it: what a report measures and shows."""

from itertools import groupby

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Shown, Verbatim
from batchmill.kind.token_shards import DOCUMENTS
from batchmill.kinds.chat.recipe import PREFIXES
from batchmill.loading.served import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = contents.manifest.info
    rows = contents.table(split).take(positions)
    inputs, sizes = [], {}
    for prefix in PREFIXES[info["task"]]:
        ids, runs = rows[f"{prefix}ids"], rows[f"{prefix}runs"]
        name = "a packed row" if info["pack"] else f"a {prefix.replace('_', ' ')}sample"
        inputs.append(ids)
        sizes[f"tokens in {name}"] = Sizes(ids.lengths)
        sizes[f"targets in {name}"] = Sizes(np.add.reduceat(runs.values[1::2].astype(np.int64), runs.offsets[:-1] // 2))
    tokens = np.concatenate([ids.values for ids in inputs])
    documents = None
    if info["pack"]:
        lengths, documents = rows[DOCUMENTS].values, rows[DOCUMENTS].lengths
        inputs = [Ragged.from_lengths(tokens, lengths)]
        sizes |= {"conversations in a packed row": Sizes(documents), "tokens in a conversation": Sizes(lengths)}
    return Measures(inputs, sizes, tokens=tokens, unknown_id=unknown_id(contents.tokenizer), documents=documents)


def show(contents: KindContents, batch: Batch) -> Shown:
    """A batch of one row has no padding."""
    row = {key: values[0].numpy() for key, values in batch.items() if key.endswith(("input_ids", "labels"))}
    if not contents.manifest.info["pack"]:
        return {
            prefix.rstrip("_") or "text": _marked(contents, row[f"{prefix}input_ids"], row[f"{prefix}labels"])
            for prefix in PREFIXES[contents.manifest.info["task"]]
        }
    starts = np.flatnonzero(batch["position_ids"][0].numpy() == 0)[1:]
    conversations = zip(np.split(row["input_ids"], starts), np.split(row["labels"], starts), strict=True)
    return {f"conversation {number}": _marked(contents, *own) for number, own in enumerate(conversations, 1)}


def _marked(contents: KindContents, ids: Array, labels: Array) -> list[Verbatim]:
    pieces = []
    for is_target, run in groupby(zip(ids.tolist(), labels.tolist(), strict=True), lambda token: token[1] >= 0):
        text = contents.tokenizer.decode([token for token, _ in run])
        pieces.append(Verbatim(text, "target" if is_target else None))
    return pieces
