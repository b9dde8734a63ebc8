"""The stages that all splits share in a recipe with `triples`.

    index triples --> knowledge graph --> lemmas

A table passes through `read triples` first.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.errors import InputError
from batchmill.kinds.graph_qa import conceptnet, grounding, knowledge, score_model, tables, triples
from batchmill.kinds.graph_qa.recipe import KNOWN_RELATION_COUNTS, GraphQARecipe
from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.stage import Aside, Results, Shard, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import listed
from batchmill.tabular.options import Reading
from batchmill.tabular.reader import Needs, TableFile
from batchmill.tabular.reading_step import ReadingStep

LAYOUTS = (
    "`triples` should be ConceptNet's assertions, conceptnet.en.csv, "
    "or a table with the columns `head`, `relation` and `tail`."
)


class KnowledgeStages:
    def __init__(self, recipe: GraphQARecipe, path: Path, inputs: Inputs) -> None:
        self._recipe = recipe
        self._path = path
        self._inputs = inputs
        self.has_scores = bool(recipe.score_model)
        self._layout = conceptnet.layout_of(path)
        self._table = None if self._layout else self._reading_step()
        reading = [self._table.stage] if self._table else []
        self._index = handles.listed("index triples", "index", self._index_shards, facts=NoFacts, needs=reading)
        self.graph = handles.each(
            "knowledge graph",
            "vocab",
            knowledge.join_triples,
            parts=handles.later(self._parts, self._index),
            sources=handles.later(lambda results: Aside(self._sources(results)), *reading, self._index),
            concepts=handles.later(lambda _: inputs.file(recipe.concepts) if recipe.concepts else None),
            relations=self._relations(),
            is_cpnet=recipe.kg == "cpnet",
        )
        self.lemmas = handles.each(
            "lemmas",
            "vocab",
            grounding.lemmatize_concepts,
            concepts=self.graph.only_blob(knowledge.CONCEPTS),
            libraries=grounding.LIBRARIES,
        )
        self.stages: list[Stage] = [*reading, self._index, self.graph, self.lemmas]

    @cached_property
    def model_files(self) -> dict[str, InputFile]:
        """Those of `score_model`. They are fetched when a stage first asks for them."""
        return score_model.model_files(self._recipe.score_model, self._inputs) if self._recipe.score_model else {}

    def _relations(self) -> list[str]:
        if self._recipe.kg == "cpnet" or not self._recipe.relations:
            return list(conceptnet.RELATIONS)
        names = knowledge.names_by_id(self._inputs.file(self._recipe.relations), "relations")
        expected = KNOWN_RELATION_COUNTS.get(self._recipe.kg, len(names))
        if len(names) != expected:
            raise InputError(
                f'{self._recipe.relations} lists {len(names)} relations, but `kg = "{self._recipe.kg}"` has '
                f'{expected}. Set `kg = "umls"` for a graph of your own.'
            )
        return names

    def _reading_step(self) -> ReadingStep:
        columns = list(triples.COLUMNS)
        needs = Needs(columns, optional=(), identity=columns, layout=LAYOUTS)
        table = TableFile(self._path, Reading(), needs, columns, Asked(columns), self._inputs)
        return ReadingStep("read triples", [table], self._check_columns)

    def _check_columns(self, results: Results) -> None:
        all_facts = [facts for _, facts in self._table.facts(results)] if self._table else []
        names = next((facts.names for facts in all_facts if facts.names), None)
        present = {column for facts in all_facts for column in facts.present}
        if names and (missing := [column for column in triples.COLUMNS if column not in present]):
            raise InputError(f"{self._path} has no column `{missing[0]}`; it has {listed(names)}. {LAYOUTS}")

    def _index_shards(self, results: Results) -> Iterator[Shard]:
        if self._table:
            for chunk in self._table.chunks(results):
                yield partial(triples.index_table, chunk=chunk.blob, source=Aside(chunk.source))
        elif self._layout:
            yield partial(triples.index_conceptnet, file=self._inputs.file(self._path), layout=self._layout)

    def _parts(self, results: Results) -> list[Blob]:
        parts = [part for done in self._index.finished(results) for part in done.numbered(triples.TRIPLES)]
        if not parts:
            which = " between two English concepts" if self._layout else ""
            raise InputError(f"{self._path} holds no triples{which}. {LAYOUTS}")
        return parts

    def _sources(self, results: Results) -> list[Source]:
        """Where each of the parts lies."""
        if self._table:
            return [chunk.source for chunk in self._table.chunks(results)]
        return [Source(file=str(self._path))] * len(self._parts(results))

    # What the cache takes

    def tables(self, results: Results) -> dict[str, Sequence[Blob]]:
        return {
            tables.GRAPH_TABLE: self.graph.blobs(results, knowledge.GRAPH),
            tables.LEMMAS_TABLE: self.lemmas.blobs(results, grounding.LEMMAS),
        }

    def info(self, results: Results) -> dict[str, object]:
        facts = self.graph.facts(results)
        return {
            "num_concepts": facts.concepts,
            "num_triples": facts.triples,
            "score_model_digest": score_model.model_digest(self.model_files) if self.model_files else None,
        }

    def notes(self, results: Results) -> list[str]:
        return self._table.notes(results) if self._table else []
