"""Multiple-choice questions with a knowledge-graph subgraph for each choice. See docs/graph_qa.md."""

from batchmill.kinds.graph_qa import upstream

__all__ = ["upstream"]
