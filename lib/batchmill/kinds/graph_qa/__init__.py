"""Multiple-choice questions with a knowledge-graph subgraph for each choice. See docs/graph_qa.md.

Start at `plan`, which declares a build from the shards in `indexing`, `graph_file`, `tokenizing`, `adjacency`,
`selection` and `batching`, and prints `notes`. `raw_graphs` checks a graph's record, `framing` is the arithmetic of
`batching`, and `tables` describes the cache's `info` and batch keys. `collation` and `edges` turn the stored rows into
batches, `prediction` encodes new questions, `inspection` serves reports, `guessing` answers `batchmill init`, and
`upstream` gives batches in DRAGON's form.

With `triples`, the graphs are made here. `knowledge_plan` reads them through `conceptnet`, `triples` and `knowledge`.
`graph_plans` then finds each choice's concepts (`grounding` and `words`, or `grounded_file`), its subgraph (`subgraphs`
and `extraction`) and its scores (`score_model` and `scoring`). `records` and `export` give them DRAGON's form.

The kind may use `batchmill.kind` and the layers below it, but no other kind. Importing `plan` must not load torch.
"""

from batchmill.kinds.graph_qa import upstream

__all__ = ["upstream"]
