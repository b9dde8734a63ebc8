"""The two ways in which a split gets its graphs. Each has stages that `select` needs, and may have later ones.

    from a file:    index graphs --> adjacency --> select
    from triples:   ground --> subgraphs --> select --> score --> adjacency

Stages are named for their `owner`, the first split with the same files.
"""

from collections.abc import Sequence
from pathlib import Path

from batchmill.kinds.graph_qa import (
    adjacency,
    graph_file,
    grounded_file,
    grounding,
    indexing,
    knowledge,
    score_model,
    subgraphs,
)
from batchmill.kinds.graph_qa.adjacency import GraphRules
from batchmill.kinds.graph_qa.indexing import StatementFacts
from batchmill.kinds.graph_qa.knowledge_plan import KnowledgeStages
from batchmill.kinds.graph_qa.recipe import Split
from batchmill.kinds.graph_qa.selection import SelectionFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.stage import Aside, Results, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Inputs


class ReadGraphs:
    """Pickles cannot be split, so one shard reads the file and cuts it into chunks. Each chunk then gets a shard."""

    def __init__(self, owner: str, path: Path, rules: GraphRules, inputs: Inputs) -> None:
        self.path = path
        index = handles.each(
            f"index graphs {owner}",
            "index",
            graph_file.index_graphs,
            file=handles.later(lambda _: inputs.file(path)),
        )
        self.adjacency = handles.each(
            f"adjacency {owner}",
            "adjacency",
            adjacency.adjacency_shard,
            graphs=handles.for_each(lambda results: index.only(results).numbered(graph_file.CHUNK), index),
            rules=rules,
        )
        self.stages: list[Stage] = [index, self.adjacency]


class FoundNodes:
    """The nodes of the graphs of a whole statements file, in chunks."""

    def __init__(
        self, owner: str, split: Split, statements: Handle[StatementFacts], shared: KnowledgeStages, inputs: Inputs
    ) -> None:
        self.owner = owner
        concepts = shared.graph.only_blob(knowledge.CONCEPTS)
        if grounded := split.grounded:
            self._ground = handles.each(
                f"index grounded {owner}",
                "index",
                grounded_file.index_grounded,
                file=handles.later(lambda _: inputs.file(grounded)),
                statements=Aside(split.statements),
                questions=statements.all_blobs(indexing.QUESTIONS),
                stems=statements.all_blobs(indexing.STEMS),
                choices=statements.all_blobs(indexing.CHOICES),
                concepts=concepts,
            )
        else:
            self._ground = handles.each(
                f"ground {owner}",
                "tokenize",
                grounding.ground_shard,
                stems=statements.each_blob(indexing.STEMS),
                choices=statements.each_blob(indexing.CHOICES),
                concepts=concepts,
                lemmas=shared.lemmas.only_blob(grounding.LEMMAS),
                libraries=grounding.LIBRARIES,
            )
        self.subgraphs = handles.each(
            f"subgraphs {owner}",
            "adjacency",
            subgraphs.find_nodes,
            mentions=handles.for_each(
                lambda results: _numbered(self._ground, results, grounding.MENTIONS), self._ground
            ),
            graph=shared.graph.only_blob(knowledge.GRAPH),
        )
        self.stages: list[Stage] = [self._ground, self.subgraphs]

    def chunks(self, results: Results, name: str) -> list[Blob]:
        return _numbered(self.subgraphs, results, name)


def _numbered(stage: Handle[object], results: Results, name: str) -> list[Blob]:
    return [blob for done in stage.finished(results) for blob in done.numbered(name)]


class MadeGraphs:
    """The scores and edges of those chunks of nodes that some split has selected. `selections` are those splits'."""

    def __init__(
        self,
        found: FoundNodes,
        selections: Sequence[Handle[SelectionFacts]],
        shared: KnowledgeStages,
        rules: GraphRules,
        is_scored: bool,
    ) -> None:
        self._selections = selections
        self._found = found
        self._score = None
        nodes = handles.for_each(self._unscored, found.subgraphs, *selections)
        if is_scored:
            self._score = handles.each(
                f"score {found.owner}",
                "features",
                score_model.score_nodes,
                nodes=nodes,
                concepts=shared.graph.only_blob(knowledge.CONCEPTS),
                model=handles.later(lambda _: shared.model_files),
                libraries=score_model.LIBRARIES,
                on_gpu=True,
            )
            nodes = self._score.each_blob(subgraphs.NODES)
        self._adjacency = handles.each(
            f"adjacency {found.owner}",
            "adjacency",
            subgraphs.link_nodes,
            nodes=nodes,
            graph=shared.graph.only_blob(knowledge.GRAPH),
            rules=rules,
        )
        self.stages: list[Stage] = [self._score, self._adjacency] if self._score else [self._adjacency]
        self.needs: list[Stage] = [found.subgraphs, *selections, *self.stages]  # of the next two methods

    def nodes(self, results: Results) -> dict[int, Blob]:
        """By chunk."""
        blobs = self._score.blobs(results, subgraphs.NODES) if self._score else self._unscored(results)
        return dict(zip(self._used_chunks(results), blobs, strict=True))

    def graphs(self, results: Results) -> dict[int, Blob]:
        """By chunk."""
        return dict(zip(self._used_chunks(results), self._adjacency.blobs(results, adjacency.GRAPHS), strict=True))

    def _used_chunks(self, results: Results) -> list[int]:
        parts = [part for selection in self._selections for part in selection.facts(results).parts]
        return sorted({chunk for part in parts for chunk in part.chunks})

    def _unscored(self, results: Results) -> list[Blob]:
        chunks = self._found.chunks(results, subgraphs.NODES)
        return [chunks[chunk] for chunk in self._used_chunks(results)]
