"""One shard of the batch step: a part of a split's table."""

from collections.abc import Sequence

from batchmill.kinds.graph_qa.tokens import Layout
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output, table_of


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
) -> Facts:
    # Imported here, as planning a build must not load torch.
    from batchmill.kinds.graph_qa.packing import mark_words, pack_graphs, pack_text
    from batchmill.ops.devices import find_device, to_device, to_host

    device = find_device(out.device)
    chosen = selection.read()
    questions = to_device(chosen, device)
    texts = table_of(tokens).take(chosen["text_row"])
    text = pack_text(to_device(texts, device), choices, layout, max_length)
    flags_of_id = to_device(word_flags.read(), device)["flags"]
    text["token_flags"] = mark_words(text["input_ids"], text["token_flags"], flags_of_id)
    pruned = to_device(table_of(graphs).take(chosen["graph_rows"].values), device)
    packed = pack_graphs(pruned, questions["graph_rows.lengths"], choices, node_slots, forward_types)
    out.part("samples", to_host({"qids": questions["id"], "labels": questions["label"], **text, **packed}))
    with_bos = 0 if layout.bos_id is None else texts["context"].starts_with(layout.bos_id).sum()
    return {"odd_scores": int((~packed["node_scores"].isfinite()).sum()), "with_bos": int(with_bos)}
