"""What a report says and shows of a graph_qa cache."""

from typing import Any

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import counted
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Shown, masked_text
from batchmill.kinds.graph_qa.tokens import REAL
from batchmill.loading.request import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info, rows = contents.manifest.info, contents.table(split).take(positions)
    real = (rows["token_flags"] & REAL) > 0
    is_choice = np.arange(real.shape[1]) < rows["real_choices"][:, None]
    sizes = {
        "tokens in a choice": Sizes(real.sum(2)[is_choice], info["max_length"]),
        "nodes in a graph": Sizes(rows["adj_lengths"][is_choice], info["max_node_num"]),
        "edges in a graph": Sizes(rows["edge_counts"][is_choice]),
    }
    text = Ragged.from_lengths(rows["input_ids"][real], real.sum((1, 2)))
    names = [f"choice {number}" for number in range(real.shape[1])]
    return Measures([text], sizes, rows["labels"], names, text.values, unknown_id(contents.tokenizer))


def show(contents: KindContents, batch: Batch) -> Shown:
    label, edges = int(batch["labels"][0]), batch["edge_offsets"].diff().tolist()
    shown: dict[str, Any] = {"id": batch["qids"][0], "answer": f"choice {label}" if label >= 0 else "unknown"}
    for choice, nodes in enumerate(batch["adj_lengths"][0].tolist()):
        if "choice_mask" in batch and not batch["choice_mask"][0, choice]:
            continue
        if "input_mask" in batch:
            real = batch["input_mask"][0, choice].bool()
        else:
            real = slice(int(batch["mc_token_ids"][0, choice]) + 1)
        ids = batch["lm_input_ids" if "lm_input_ids" in batch else "input_ids"][0, choice][real].tolist()
        targets = batch["lm_labels"][0, choice][real].tolist() if "lm_input_ids" in batch else None
        shown[f"choice {choice}"] = masked_text(contents.tokenizer.decode, ids, targets)
        links = [counted(int(batch["triple_offsets"].diff()[choice]), "link")] if "triple_offsets" in batch else []
        parts = [counted(nodes, "node"), counted(edges[choice], "edge"), *(f"{words} to predict" for words in links)]
        shown[f"graph {choice}"] = ", ".join(parts)
    return shown
