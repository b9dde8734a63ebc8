"""The batch step: a part of a split's table, from the selected questions and their tokens and graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

from batchmill.kinds.graph_qa.tokenizing import Layout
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
    # Imported here, as planning a build must not load torch.
    from batchmill.kinds.graph_qa.framing import frame_graphs, frame_text, mark_words
    from batchmill.ops.devices import find_device, to_device, to_host

    device = find_device(out.device)
    selected = selection.read()
    questions = to_device(selected, device)

    token_rows = table_of(tokens).take(selected["text_row"])
    text = frame_text(to_device(token_rows, device), choices, layout, max_length)
    flags_by_id = to_device(word_flags.read(), device)["flags"]
    text["token_flags"] = mark_words(text["input_ids"], text["token_flags"], flags_by_id)

    pruned = to_device(table_of(graphs).take(selected["graph_rows"].values), device)
    framed = frame_graphs(pruned, questions["graph_rows.lengths"], choices, node_slots, forward_types)

    out.part(SAMPLES, to_host({"qids": questions["id"], "labels": questions["label"], **text, **framed}))
    odd_scores = (~framed["node_scores"].isfinite()).sum()
    with_bos = 0 if layout.bos_id is None else token_rows["context"].starts_with(layout.bos_id).sum()
    return BatchFacts(int(odd_scores), int(with_bos))
