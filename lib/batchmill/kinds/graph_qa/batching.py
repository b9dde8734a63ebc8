"""The batch step: a part of a split's table, from the selected questions and their tokens and graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

from batchmill.kinds.graph_qa.framing import frame_graphs, frame_text, mark_words
from batchmill.kinds.graph_qa.tokenizing import Layout
from batchmill.ops import either
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output, table_of

SAMPLES = "samples"


@dataclass(frozen=True)
class BatchFacts:
    odd_scores: int  # node scores that are NaN or infinite
    with_bos: int  # questions whose text begins with the token that the frame puts before it


@shard("batchmill.kinds.graph_qa.batch_step.batch_shard")
def batch_shard(
    out: Output,
    *,
    selection: Blob,
    tokens: Sequence[Blob],
    graphs: Sequence[Blob],
    word_flags: Blob,
    layout: Layout,
    choices: int,
    max_length: int,
    node_slots: int,
    forward_types: int,
) -> BatchFacts:
    device = either.device_named(out.device)
    selected = selection.read()
    questions = either.placed(selected, device)

    token_rows = table_of(tokens).take(selected["text_row"])
    text = frame_text(either.placed(token_rows, device), choices, layout, max_length)
    flags_by_id = either.placed(word_flags.read(), device)["flags"]
    text["token_flags"] = mark_words(text["input_ids"], text["token_flags"], flags_by_id)

    pruned = either.placed(table_of(graphs).take(selected["graph_rows"].values), device)
    framed = frame_graphs(pruned, questions["graph_rows.lengths"], choices, node_slots, forward_types)

    out.part(SAMPLES, either.fetched({"qids": questions["id"], "labels": questions["label"], **text, **framed}))
    scores = framed["node_scores"]
    odd_scores = (~either.library_of(scores).isfinite(scores)).sum()
    with_bos = 0 if layout.bos_id is None else token_rows["context"].starts_with(layout.bos_id).sum()
    return BatchFacts(int(odd_scores), int(with_bos))
