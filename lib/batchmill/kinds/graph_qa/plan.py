"""The plan of a graph_qa build: its stages, and the cache that is made of their results.

All splits share the stage `tokenizer`, and each has six more:

    index statements --> tokenize       the texts, as token ids
    index graphs     --> adjacency      the graphs, as nodes and edges
    select           --> batch          the split's questions, each joined with its tokens and graphs

Planning only declares stages. Each declaration gives a handle, through which later stages take the files and facts
that its shards will leave. So whatever depends on those is written as a function of `results`, and is called later.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from batchmill.cache.manifest import Source
from batchmill.errors import InputError, counted, quoted
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.graph_qa import adjacency, batching, graph_file, indexing, selection, tables, tokenizing
from batchmill.kinds.graph_qa.adjacency import GraphRules
from batchmill.kinds.graph_qa.recipe import KNOWN_RELATION_COUNTS, GraphQARecipe
from batchmill.kinds.graph_qa.tokenizing import TokenizerFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec, Stage
from batchmill.sources.inputs import Inputs, Span
from batchmill.sources.lines import listed_names
from batchmill.tokenizing import hub_tokenizer

SPAN_BYTES = 256 << 10  # how much of a statements file one shard reads, on average
LEAST_ROOM = 2  # one token of the question, and one of the choice


def plan(recipe: GraphQARecipe, inputs: Inputs) -> Plan:
    rules = GraphRules.of(recipe, _relation_count(recipe, inputs))
    tokenizer = _tokenizer_stage(recipe, inputs)
    splits = [_SplitStages(name, recipe, rules, inputs, tokenizer) for name in recipe.splits]

    # Every split's first stage, then every split's second, and so on, so that bad input is found before the long steps.
    rounds = zip(*(split.in_order() for split in splits), strict=True)
    stages = [tokenizer, *chain.from_iterable(rounds)]
    return handles.plan_of(stages, partial(_cache_spec, recipe, rules, tokenizer, splits))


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


class _SplitStages:
    """The stages of one split, and what the cache takes from them."""

    def __init__(
        self, name: str, recipe: GraphQARecipe, rules: GraphRules, inputs: Inputs, tokenizer: Handle[TokenizerFacts]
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
        graph_owner = next(owner for owner, split in recipe.splits.items() if split.graphs == self.split.graphs)

        # The next two have a shard for each span of lines. Raise a `version` whenever the stage's results change.
        self.statements = handles.each(
            f"index statements {text_owner}",
            "index",
            indexing.index_statements,
            span=handles.for_each(lambda _: self._spans()),
            version=2,
        )
        self.tokenize = handles.each(
            f"tokenize {text_owner}",
            "tokenize",
            tokenizing.tokenize_shard,
            tokenizer=tokenizer.only_blob(hub_tokenizer.BACKEND_FILE),
            split_special_tokens=tokenizer.only_fact(lambda facts: facts.split_special_tokens),
            family=tokenizer.only_fact(lambda facts: facts.layout.family),
            stems=self.statements.each_blob(indexing.STEMS),
            choices=self.statements.each_blob(indexing.CHOICES),
            pad_to=recipe.num_choices or 0,
            libraries=["tokenizers"],
        )

        # Pickles cannot be split, so one shard reads the file and cuts it into chunks. Each chunk then gets a shard.
        self.graphs = handles.each(
            f"index graphs {graph_owner}",
            "index",
            graph_file.index_graphs,
            file=handles.later(lambda _: inputs.file(self.split.graphs)),
        )
        self.adjacency = handles.each(
            f"adjacency {graph_owner}",
            "adjacency",
            adjacency.adjacency_shard,
            graphs=handles.for_each(lambda results: self.graphs.only(results).numbered(graph_file.CHUNK), self.graphs),
            rules=rules,
        )

        # One shard chooses the split's questions and cuts them into parts. Each part then gets a shard.
        self.select = handles.each(
            f"select {name}",
            "index",
            selection.select_shard,
            wanted=handles.later(lambda _: self._wanted()),
            questions=self.statements.all_blobs(indexing.QUESTIONS),
            graph_sizes=self.adjacency.all_blobs(adjacency.SIZES),
            graph_faults=self.adjacency.all_blobs(adjacency.FAULTS),
            graphs_if_unreadable=handles.later(self._graphs_if_unreadable, self.statements, self.adjacency),
            bytes_per_choice=selection.choice_bytes(recipe.max_length, recipe.max_node_num),
            version=2,
            check=self._check_selection,
        )
        self.batch = handles.listed(
            f"batch {name}",
            "batch",
            self._batch_shards,
            facts=batching.BatchFacts,
            needs=[tokenizer, self.tokenize, self.adjacency, self.select],
            version=2,
        )

    def in_order(self) -> list[Stage]:
        """`select` refuses bad input, so it comes before the texts are tokenized."""
        return [self.statements, self.graphs, self.adjacency, self.select, self.tokenize, self.batch]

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

    def _graphs_if_unreadable(self, results: Results) -> int:
        index = self.statements.finished(results)
        records = sum(chunk.rows for chunk in self.adjacency.blobs(results, adjacency.GRAPHS))
        return indexing.graphs_of_unreadable_line(self._spans(), index, self.split.graphs, records)

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        """A shard is given only the tokens and graphs that its part uses, so an edit elsewhere does not redo it."""
        tokenizer = self.tokenizer.only(results)
        tokens = self.tokenize.blobs(results, tokenizing.TOKENS)
        graphs = self.adjacency.blobs(results, adjacency.GRAPHS)
        selected = self.select.only(results)
        for questions, uses in zip(selected.numbered(selection.PART), selected.facts.parts, strict=True):
            yield partial(
                batching.batch_shard,
                selection=questions,
                tokens=[tokens[span] for span in uses.spans],
                graphs=[graphs[chunk] for chunk in uses.chunks],
                word_flags=tokenizer.blobs[tokenizing.WORD_FLAGS],
                layout=tokenizer.facts.layout,
                choices=selected.facts.choices,
                max_length=self.recipe.max_length,
                node_slots=self.rules.node_slots,
                forward_types=self.rules.forward_types,
            )

    # Kept and bad rows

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
        sources.append(Source(file=str(self.split.graphs), unit="record"))
        return self.select.located(results, name, [sources])

    # What the cache takes, once all stages are done

    def spec(self, results: Results) -> SplitSpec:
        family = self.tokenizer.facts(results).layout.family
        batch_keys = tables.batch_keys(self.recipe, family, self.select.facts(results).choices)
        return self._ledger(results).spec(batch_keys, self._located(results, ORIGINS))

    def notes(self, results: Results) -> Iterator[str]:
        family = self.tokenizer.facts(results).layout.family
        selected = self.select.facts(results)
        parts = self.batch.all_facts(results)
        split = f"split `{self.name}`"
        if selected.with_fact and family != "gpt":
            yield f"{split}: `fact1`, the gold fact, is in the text of {counted(selected.with_fact, 'question')}"
        if selected.unlabelled:
            yield f"{split}: no answerKey, so the label -100, for {counted(selected.unlabelled, 'question')}"
        if selected.only_answer is not None and selected.choices > 1:
            yield f"{split} has only one label, {selected.only_answer}: every answerKey names the same choice"
        if with_bos := sum(part.with_bos for part in parts):
            yield double_bos_note(self.name, with_bos)
        if odd_scores := sum(part.odd_scores for part in parts):
            yield f"{split}: NaN or infinity stands in {counted(odd_scores, 'node score')}"
        if self.split.drop_ids and not selected.filtered_out:
            yield f"{split}: `drop_ids` leaves no question out"
        if selected.unknown_ids:
            unknown = counted(selected.unknown_ids, "listed id")
            yield f"{split}: no question has {unknown}, such as {quoted(selected.first_unknown_id)}"


def _cache_spec(
    recipe: GraphQARecipe,
    rules: GraphRules,
    tokenizer: Handle[TokenizerFacts],
    splits: Sequence[_SplitStages],
    results: Results,
) -> CacheSpec:
    saved = tokenizer.only(results)
    choices_by_split = {split.name: split.select.facts(results).choices for split in splits}
    notes = list(_recipe_notes(recipe, saved.facts))
    for split in splits:
        notes += split.notes(results)
    return CacheSpec(
        info=tables.cache_info(recipe, rules, saved.facts, choices_by_split),
        splits={split.name: split.spec(results) for split in splits},
        tables={split.name: split.batch.blobs(results, batching.SAMPLES) for split in splits},
        files=hub_tokenizer.saved_files(saved.blobs),
        notes=notes,
    )


def _recipe_notes(recipe: GraphQARecipe, tokenizer: TokenizerFacts) -> Iterator[str]:
    if recipe.relations and recipe.kg in KNOWN_RELATION_COUNTS:
        yield f'`relations` is not used with `kg = "{recipe.kg}"`; set `kg = "umls"` for a graph of your own'
    if recipe.max_length > tokenizer.model_max_length:
        yield f"`max_length` is above the {tokenizer.model_max_length} tokens that the tokenizer's model takes"
