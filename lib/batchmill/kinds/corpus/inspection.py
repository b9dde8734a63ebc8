"""A corpus as people see it: the report measures its documents, and shows its windows."""

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Shown
from batchmill.kinds.corpus.recipe import IDS
from batchmill.loading.served import Batch


def measure(contents: KindContents, split: str, rows: Array) -> Measures:
    ids = contents.table(split).take(rows)[IDS]
    sizes = {"tokens in a document": Sizes(ids.lengths)}
    return Measures([ids], sizes, tokens=ids.values, unknown_id=unknown_id(contents.tokenizer))


def show(contents: KindContents, batch: Batch) -> Shown:
    ids = batch["input_ids"][0].numpy()
    if "position_ids" not in batch:
        return {"text": contents.tokenizer.decode(ids)}
    starts = np.flatnonzero(batch["position_ids"][0].numpy() == 0)
    documents = enumerate(np.split(ids, starts[1:]), 1)
    return {f"document {number}": contents.tokenizer.decode(own) for number, own in documents}
