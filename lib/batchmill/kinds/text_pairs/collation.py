"""Stored rows to a batch, on whichever device they are. Each text is padded on its own."""

from torch import Tensor

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.kinds.text_pairs.tables import SCORE, TARGET, Info, stored_inputs
from batchmill.loading.served import Batch
from batchmill.ops.ignored import IGNORED
from batchmill.ops.token_rows import Rows, before, padded_column, padded_left


def collate(rows: Rows, info: Info) -> Batch:
    batch = {}
    for _, column, prefix in stored_inputs(info):
        width = rows[column].shape[1]
        lengths = rows[f"{column}.lengths"]
        batch[f"{prefix}input_ids"] = _aligned(padded_column(rows, column, width, info["pad_token_id"]), lengths, info)
        batch[f"{prefix}attention_mask"] = _aligned(before(lengths, width).long(), lengths, info)
    if TARGET in rows:
        labels = padded_column(rows, TARGET, rows[TARGET].shape[1], IGNORED)
        batch["labels"] = _aligned(labels, rows[f"{TARGET}.lengths"], info)
    elif SCORE in rows:
        batch["labels"] = rows[SCORE].clone()
    return batch


def _aligned(values: Tensor, lengths: Tensor, info: Info) -> Tensor:
    return padded_left(values, values.shape[1] - lengths) if info["pad_left"] else values


def lengths(contents: Contents, split: str, positions: Array) -> Array:
    """What to bucket by: the tokens of all a sample's texts."""
    table = contents.table(split)
    return table.total_lengths(table.ragged, positions)
