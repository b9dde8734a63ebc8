"""The plan of a graph_qa build: its stages, and the cache that is made of their results.

All splits share the stage `tokenizer`, and each has six more:

    index statements --> tokenize       the texts, as token ids
    index graphs     --> adjacency      the graphs, as nodes and edges
    select           --> batch          the split's questions, each joined with its tokens and graphs

With `triples`, the stages of `knowledge_plan` come first, and those of `graph_plans` stand in for the second line.

Planning only declares stages. Each declaration gives a handle, through which later stages take the files and facts
that its shards will leave. So whatever depends on those is written as a function of `results`, and is called later.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.cache.origins import TEXT_HASH
from batchmill.errors import InputError
from batchmill.kinds.graph_qa import adjacency, batching, indexing, knowledge, selection, tables, tokenizing
from batchmill.kinds.graph_qa.adjacency import GraphRules
from batchmill.kinds.graph_qa.graph_plans import FoundNodes, MadeGraphs, ReadGraphs
from batchmill.kinds.graph_qa.knowledge_plan import KnowledgeStages
from batchmill.kinds.graph_qa.notes import recipe_notes, split_notes
from batchmill.kinds.graph_qa.recipe import KNOWN_RELATION_COUNTS, GraphQARecipe, Split
from batchmill.kinds.graph_qa.tokenizing import TokenizerFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle, Later
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Inputs, Span
from batchmill.sources.lines import listed_names
from batchmill.tokenizing import hub_tokenizer

SPAN_BYTES = 256 << 10  # how much of a statements file one shard reads, on average
# Made graphs are cut into parts as if a choice had at least this size, so that usual changes of `max_length` and
# `max_node_num` keep the parts, and with them the scores.
LEAST_CHOICE_BYTES = selection.choice_bytes(max_length=512, node_slots=500)
LEAST_ROOM = 2  # one token of the question, and one of the choice


def plan(recipe: GraphQARecipe, inputs: Inputs) -> Plan:
    rules = GraphRules.of(recipe, _relation_count(recipe, inputs))
    tokenizer = _tokenizer_stage(recipe, inputs)
    shared = KnowledgeStages(recipe, recipe.triples, inputs) if recipe.triples else None
    names = shared.graph if shared else _names_stage(recipe, inputs)
    splits = [_SplitStages(name, recipe, rules, inputs, tokenizer, shared) for name in recipe.splits]

    # Every split's first stage, then every split's second, and so on, so that bad input is found before the long steps.
    stages: list[Stage] = [tokenizer, *(shared.stages if shared else []), *([names] if names else [])]
    for stages_by_split in ([split.until_select for split in splits], [split.after_select for split in splits]):
        stages += filter(None, chain.from_iterable(zip_longest(*stages_by_split)))
    return handles.plan_of(stages, partial(_cache_spec, recipe, rules, tokenizer, shared, names, splits))


def _names_stage(recipe: GraphQARecipe, inputs: Inputs) -> Handle[object] | None:
    """Without triples, `concepts` only names the ids of the graph files."""
    path = recipe.concepts
    if not path:
        return None
    return handles.each(
        "concepts", "vocab", knowledge.name_concepts, concepts=handles.later(lambda _: inputs.file(path))
    )


def _relation_count(recipe: GraphQARecipe, inputs: Inputs) -> int:
    if recipe.kg in KNOWN_RELATION_COUNTS or not recipe.relations:
        return KNOWN_RELATION_COUNTS[recipe.kg]
    names = listed_names(recipe.relations, inputs.file(recipe.relations).read())
    if not names:
        raise InputError(f"{recipe.relations} is empty. `relations` should list one relation a line.")
    return len(names)


def _tokenizer_stage(recipe: GraphQARecipe, inputs: Inputs) -> Handle[TokenizerFacts]:
    def check_room(results: Results) -> None:
        least = tokenizer.facts(results).layout.special_token_count + LEAST_ROOM
        if recipe.max_length < least:
            raise InputError(f"`max_length` should be at least {least}, to hold both texts and the special tokens")

    tokenizer = handles.each(
        "tokenizer",
        "tokenize",
        tokenizing.save_tokenizer,
        files=handles.later(lambda _: hub_tokenizer.source_files(recipe.tokenizer, inputs)),
        libraries=hub_tokenizer.LIBRARIES,
        check=check_room,
    )
    return tokenizer


def _files_of_graphs(split: Split) -> list[Path | None]:
    return [split.graphs] if split.graphs else [split.statements, split.grounded]


class _SplitStages:
    """The stages of one split, and what the cache takes from them."""

    def __init__(
        self,
        name: str,
        recipe: GraphQARecipe,
        rules: GraphRules,
        inputs: Inputs,
        tokenizer: Handle[TokenizerFacts],
        shared: KnowledgeStages | None,
    ) -> None:
        self.name = name
        self.recipe = recipe
        self.split = recipe.splits[name]
        self.rules = rules
        self.inputs = inputs
        self.tokenizer = tokenizer

        # A file's stages are named for the first split that reads it. Stages of one name run once, so splits that
        # share a file share the work on it.
        text_owner = next(owner for owner, split in recipe.splits.items() if split.statements == self.split.statements)
        own_files = _files_of_graphs(self.split)
        graph_owner = next(owner for owner, split in recipe.splits.items() if _files_of_graphs(split) == own_files)

        # This has a shard for each span of lines. Raise a `version` whenever the stage's results change.
        self.statements = handles.each(
            f"index statements {text_owner}",
            "index",
            indexing.index_statements,
            span=handles.for_each(lambda _: self._spans()),
            version=3,
            check=self._check_has_questions,
        )
        self.graphs: ReadGraphs | FoundNodes
        if self.split.graphs:
            self.graphs = ReadGraphs(graph_owner, self.split.graphs, rules, inputs)
        else:
            assert shared  # the recipe has checked that
            self.graphs = FoundNodes(graph_owner, self.split, self.statements, shared, inputs)

        # One shard chooses the split's questions and cuts them into parts. Each part then gets a shard.
        self.select = handles.listed(
            f"select {name}",
            "index",
            self._select_shards,
            facts=selection.SelectionFacts,
            needs=[self.statements, self.graphs.stages[-1]],
            version=3,
            check=self._check_selection,
        )

        self.made: MadeGraphs | None = None
        if isinstance(self.graphs, ReadGraphs):
            self.adjacency = self.graphs.adjacency
            self.tokenize = self._tokenize_stage(f"tokenize {text_owner}", self.statements.each_blob)
        else:
            assert shared
            self.made = MadeGraphs(name, self.graphs, self.select, shared, rules)
            self.adjacency = self.made.adjacency
            self.tokenize = self._tokenize_stage(f"tokenize parts {name}", self.made.each_part)
        self.batch = handles.listed(
            f"batch {name}",
            "batch",
            self._batch_shards,
            facts=batching.BatchFacts,
            needs=[tokenizer, self.tokenize, self.adjacency, self.select, *([self.made.gather] if self.made else [])],
            version=2,
        )

        # `select` refuses bad input, so it comes before the nodes are scored and the texts are tokenized.
        self.until_select: list[Stage] = [self.statements, *self.graphs.stages, self.select]
        self.after_select: list[Stage] = [*(self.made.stages if self.made else []), self.tokenize, self.batch]

    def _tokenize_stage(self, name: str, each_blob: Callable[[str], Later]) -> Handle[object]:
        return handles.each(
            name,
            "tokenize",
            tokenizing.tokenize_shard,
            tokenizer=self.tokenizer.only_blob(hub_tokenizer.BACKEND_FILE),
            split_special_tokens=self.tokenizer.only_fact(lambda facts: facts.split_special_tokens),
            family=self.tokenizer.only_fact(lambda facts: facts.layout.family),
            stems=each_blob(indexing.STEMS),
            choices=each_blob(indexing.CHOICES),
            pad_to=self.recipe.num_choices or 0,
            libraries=["tokenizers"],
        )

    # The arguments of shards

    def _spans(self) -> list[Span]:
        return self.inputs.spans(self.split.statements, SPAN_BYTES)

    def _wanted(self) -> selection.Wanted:
        id_file = self.split.keep_ids or self.split.drop_ids
        return selection.Wanted(
            ids=self.inputs.file(id_file) if id_file else None,
            drop_ids=bool(self.split.drop_ids),
            limit=self.split.limit,
            subsample=self.split.subsample,
            num_choices=self.recipe.num_choices,
            is_train=self.name == "train",
        )

    def _select_shards(self, results: Results) -> Iterator[Shard]:
        choice_bytes = selection.choice_bytes(self.recipe.max_length, self.recipe.max_node_num)
        if isinstance(self.graphs, ReadGraphs):
            sizes = self.graphs.adjacency.blobs(results, adjacency.SIZES)
            faults = self.graphs.adjacency.blobs(results, adjacency.FAULTS)
            index = self.statements.finished(results)
            records = sum(chunk.rows for chunk in sizes)
            if_unreadable = indexing.graphs_of_unreadable_line(self._spans(), index, self.graphs.path, records)
        else:
            sizes, faults, if_unreadable = self.graphs.chunks(results, adjacency.SIZES), [], None
            choice_bytes = max(choice_bytes, LEAST_CHOICE_BYTES)
        yield partial(
            selection.select_shard,
            wanted=self._wanted(),
            questions=self.statements.blobs(results, indexing.QUESTIONS),
            text_hashes=self.statements.blobs(results, TEXT_HASH),
            graph_sizes=sizes,
            graph_faults=faults,
            graphs_if_unreadable=if_unreadable,
            bytes_per_choice=choice_bytes,
        )

    def _parts(self, results: Results) -> Iterator[tuple[Blob, selection.PartInputs]]:
        """Each part's questions, and the blobs of tokens and graphs that it uses."""
        if self.made:
            for number, questions in enumerate(self.made.gather.only(results).numbered(selection.PART)):
                yield questions, selection.PartInputs(spans=[number], chunks=[number])
        else:
            selected = self.select.only(results)
            yield from zip(selected.numbered(selection.PART), selected.facts.parts, strict=True)

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        """A shard is given only the tokens and graphs that its part uses, so an edit elsewhere does not redo it."""
        tokenizer = self.tokenizer.only(results)
        tokens = self.tokenize.blobs(results, tokenizing.TOKENS)
        graphs = self.adjacency.blobs(results, adjacency.GRAPHS)
        choices = self.select.facts(results).choices
        for questions, uses in self._parts(results):
            yield partial(
                batching.batch_shard,
                selection=questions,
                tokens=[tokens[span] for span in uses.spans],
                graphs=[graphs[chunk] for chunk in uses.chunks],
                word_flags=tokenizer.blobs[tokenizing.WORD_FLAGS],
                layout=tokenizer.facts.layout,
                choices=choices,
                max_length=self.recipe.max_length,
                node_slots=self.rules.node_slots,
                forward_types=self.rules.forward_types,
            )

    # Kept and bad rows

    def _check_has_questions(self, results: Results) -> None:
        if not any(part.rows for part in self.statements.blobs(results, indexing.QUESTIONS)):
            raise InputError(f"{self.split.statements} holds no questions. It should have one JSON object a line.")

    def _check_selection(self, results: Results) -> None:
        filters = self.split.model_dump(include={"keep_ids", "drop_ids", "subsample"}, exclude_defaults=True)
        suspects = " and ".join(f"`{key}` ({value})" for key, value in filters.items())
        if_empty = f"has no questions left of {self.split.statements}. Check {suspects}."
        self._ledger(results).check(self.recipe.max_bad_rows, if_empty=if_empty)

    def _ledger(self, results: Results) -> SplitLedger:
        return SplitLedger(self.name, self.select.facts(results).samples, self._located(results, REJECTS))

    def _located(self, results: Results, name: str) -> list[LocatedBlob]:
        """`select_shard` numbers its sources in this order: the spans of the statements, then the graph file."""
        sources = [Source(file=str(span.path), offset=span.lines_before) for span in self._spans()]
        if self.split.graphs:
            sources.append(Source(file=str(self.split.graphs), unit="record"))
        return self.select.located(results, name, [sources])

    # What the cache takes, once all stages are done

    def spec(self, results: Results) -> SplitSpec:
        family = self.tokenizer.facts(results).layout.family
        batch_keys = tables.batch_keys(self.recipe, family, self.select.facts(results).choices)
        return self._ledger(results).spec(batch_keys, self._located(results, ORIGINS))

    def tables(self, results: Results) -> dict[str, Sequence[Blob]]:
        own: dict[str, Sequence[Blob]] = {self.name: self.batch.blobs(results, batching.SAMPLES)}
        if self.made:
            own[tables.nodes_table(self.name)] = self.made.nodes.value(results)
        return own

    def notes(self, results: Results) -> Iterator[str]:
        family = self.tokenizer.facts(results).layout.family
        grounded = self.made.gather.all_facts(results) if self.made else []
        parts = self.batch.all_facts(results)
        return split_notes(self.name, self.split, family, self.select.facts(results), parts, grounded)


def _cache_spec(
    recipe: GraphQARecipe,
    rules: GraphRules,
    tokenizer: Handle[TokenizerFacts],
    shared: KnowledgeStages | None,
    names: Handle[object] | None,
    splits: Sequence[_SplitStages],
    results: Results,
) -> CacheSpec:
    saved = tokenizer.only(results)
    choices_by_split = {split.name: split.select.facts(results).choices for split in splits}
    notes = list(recipe_notes(recipe, saved.facts))
    info = tables.cache_info(recipe, rules, saved.facts, choices_by_split)
    files = hub_tokenizer.saved_files(saved.blobs)
    all_tables: dict[str, Sequence[Blob]] = {}
    for split in splits:
        notes += split.notes(results)
        all_tables |= split.tables(results)
    if names:
        all_tables[tables.CONCEPTS_TABLE] = names.blobs(results, knowledge.CONCEPTS)
        files[VOCAB_FILE] = names.blob(results, VOCAB_FILE)
    if shared:
        notes += shared.notes(results)
        all_tables |= shared.tables(results)
        info |= shared.info(results)
    return CacheSpec(info, {split.name: split.spec(results) for split in splits}, all_tables, files, notes)
