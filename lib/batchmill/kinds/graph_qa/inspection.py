"""What a report says and shows of a graph_qa cache."""

from collections.abc import Sequence

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import counted
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Piece, Shown, masked_text
from batchmill.kinds.graph_qa.adjacency import ANSWER_NODE, OTHER_NODE, QUESTION_NODE
from batchmill.kinds.graph_qa.tables import CONCEPTS_TABLE, viewed
from batchmill.kinds.graph_qa.tokenizing import REAL
from batchmill.loading.served import Batch

SHOWN_CONCEPTS = 12  # of each type of node
NODE_TYPES = {"question": QUESTION_NODE, "answer": ANSWER_NODE, "other": OTHER_NODE}


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = contents.manifest.info
    rows = contents.table(split).take(positions)
    is_real_token = (rows["token_flags"] & REAL) > 0
    choices = is_real_token.shape[1]
    is_real_choice = np.arange(choices) < rows["real_choices"][:, None]
    text = Ragged.from_lengths(rows["input_ids"][is_real_token], is_real_token.sum((1, 2)))
    return Measures(
        inputs=[text],
        sizes={
            "tokens in a choice": Sizes(is_real_token.sum(2)[is_real_choice], info["max_length"]),
            "nodes in a graph": Sizes(rows["adj_lengths"][is_real_choice], info["max_node_num"]),
            "edges in a graph": Sizes(rows["edge_counts"][is_real_choice]),
        },
        labels=rows["labels"],
        label_names=[f"choice {number}" for number in range(choices)],
        tokens=text.values,
        unknown_id=unknown_id(contents.tokenizer),
    )


def show(contents: KindContents, batch: Batch) -> Shown:
    label = int(batch["labels"][0])
    shown: dict[str, str | Sequence[Piece]] = {
        "id": batch["qids"][0],
        "answer": f"choice {label}" if label >= 0 else "unknown",
    }
    for choice in range(batch["input_ids"].shape[1]):
        is_padding = "choice_mask" in batch and not batch["choice_mask"][0, choice]
        if not is_padding:
            shown[f"choice {choice}"] = _choice_text(contents, batch, choice)
            shown[f"graph {choice}"] = _graph_summary(batch, choice)
            if CONCEPTS_TABLE in contents.manifest.tables:
                shown[f"concepts {choice}"] = _concept_names(contents, batch, choice)
    return shown


def _choice_text(contents: KindContents, batch: Batch, choice: int) -> str | Sequence[Piece]:
    if "input_mask" in batch:
        real = batch["input_mask"][0, choice].bool()
    else:  # a GPT row ends at its `_classify_` token
        real = slice(int(batch["mc_token_ids"][0, choice]) + 1)

    def real_ids(key: str) -> list[int]:
        return list(batch[key][0, choice][real].tolist())

    if "lm_input_ids" in batch:
        return masked_text(contents.tokenizer.decode, real_ids("lm_input_ids"), real_ids("lm_labels"))
    return masked_text(contents.tokenizer.decode, real_ids("input_ids"), None)


def _graph_summary(batch: Batch, choice: int) -> str:
    nodes = int(batch["adj_lengths"][0, choice])
    edges = int(batch["edge_offsets"].diff()[choice])
    summary = f"{counted(nodes, 'node')}, {counted(edges, 'edge')}"
    if "triple_offsets" in batch:
        links = int(batch["triple_offsets"].diff()[choice])
        summary += f", {counted(links, 'link')} to predict"
    return summary


def _concept_names(contents: KindContents, batch: Batch, choice: int) -> str:
    names = viewed(contents, CONCEPTS_TABLE)["name"]
    slots = slice(1, int(batch["adj_lengths"][0, choice]))
    concepts = batch["concept_ids"][0, choice, slots] - 1
    groups = []
    for title, node_type in NODE_TYPES.items():
        ids = concepts[batch["node_type_ids"][0, choice, slots] == node_type].tolist()
        # A graph file may have ids that `concepts` lacks.
        shown = [names[concept].as_py() if concept < len(names) else f"#{concept}" for concept in ids[:SHOWN_CONCEPTS]]
        rest = f" and {len(ids) - len(shown):,} more" if len(ids) > len(shown) else ""
        if shown:
            groups.append(f"{title}: {', '.join(shown)}{rest}")
    return "; ".join(groups) or "none"
