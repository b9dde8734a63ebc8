"""The two ways in which a split gets its graphs, each with the stages that `select` needs.

    from a file:    index graphs --> adjacency --> select
    from triples:   ground --> subgraphs --> select --> nodes --> score --> adjacency

Stages before `select` are named for their `owner`, the first split with the same files.
"""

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
from batchmill.kinds.graph_qa.selection import PART, SelectionFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle, Later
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
    """The scores and edges of one split's graphs, with a shard for each of its parts."""

    def __init__(
        self, name: str, found: FoundNodes, select: Handle[SelectionFacts], shared: KnowledgeStages, rules: GraphRules
    ) -> None:
        def chunks_by_part(results: Results) -> list[list[Blob]]:
            chunks = found.chunks(results, subgraphs.NODES)
            return [[chunks[chunk] for chunk in part.chunks] for part in select.facts(results).parts]

        self.gather = handles.each(
            f"nodes {name}",
            "index",
            subgraphs.gather_nodes,
            selections=handles.later(lambda results: _numbered(select, results, PART), select),
            chunks=handles.later(chunks_by_part, found.subgraphs, select),
        )
        self.stages: list[Stage] = [self.gather]
        self.nodes = self.each_part(subgraphs.NODES)  # of each part, in their final order
        if shared.has_scores:
            score = handles.each(
                f"score {name}",
                "features",
                score_model.score_nodes,
                nodes=self.nodes,
                concepts=shared.graph.only_blob(knowledge.CONCEPTS),
                model=handles.later(lambda _: shared.model_files),
                libraries=score_model.LIBRARIES,
                on_gpu=True,
            )
            self.stages.append(score)
            self.nodes = score.each_blob(subgraphs.NODES)
        self.adjacency = handles.each(
            f"adjacency {name}",
            "adjacency",
            subgraphs.link_nodes,
            nodes=self.nodes,
            graph=shared.graph.only_blob(knowledge.GRAPH),
            rules=rules,
        )
        self.stages.append(self.adjacency)

    def each_part(self, name: str) -> Later:
        """One shard for each part's blob of this name."""
        return handles.for_each(lambda results: _numbered(self.gather, results, name), self.gather)
