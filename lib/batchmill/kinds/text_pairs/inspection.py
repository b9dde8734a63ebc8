"""A cache as people see it: what a report measures and shows."""

from batchmill.columns.arrays import Array, Ragged
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Shown, numbers
from batchmill.kinds.text_pairs.tables import SCORE, TARGET, limit_of, stored_inputs
from batchmill.loading.served import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = contents.manifest.info
    rows = contents.table(split).take(positions)
    inputs = stored_inputs(info)
    sizes = {f"tokens in {name}": Sizes(rows[column].lengths, limit_of(info, name)) for name, column, _ in inputs}
    if TARGET in rows:
        sizes["tokens in the target"] = Sizes(rows[TARGET].lengths, info["max_target_length"])
    tokens = Ragged.join([column for column in rows.values() if isinstance(column, Ragged)]).values
    return Measures(
        [rows[own.column] for own in inputs],
        sizes,
        tokens=tokens,
        unknown_id=unknown_id(contents.tokenizer),
        numbers={SCORE: rows[SCORE]} if SCORE in rows else {},
    )


def show(contents: KindContents, batch: Batch) -> Shown:
    """A batch of one sample has no padding."""
    info = contents.manifest.info
    decode = contents.tokenizer.decode
    shown = {name: decode(batch[f"{prefix}input_ids"][0]) for name, _, prefix in stored_inputs(info)}
    if "labels" in batch:
        labels = batch["labels"][0]
        shown |= {TARGET: decode(labels)} if info["task"] == "seq2seq" else {SCORE: numbers(labels)}
    return shown
