"""The stages of a graph_qa build. A file that several splits name is indexed and converted once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from batchmill.cache.manifest import Source
from batchmill.errors import InputError
from batchmill.kinds.graph_qa.adjacency import GraphRules, adjacency_shard
from batchmill.kinds.graph_qa.batch_step import batch_shard
from batchmill.kinds.graph_qa.description import batch_keys, info, notes
from batchmill.kinds.graph_qa.graph_file import index_graphs
from batchmill.kinds.graph_qa.pairing import graphs_of_unreadable_line
from batchmill.kinds.graph_qa.recipe import KNOWN_RELATION_COUNTS, GraphQARecipe, Split
from batchmill.kinds.graph_qa.selection import Wanted, select_shard
from batchmill.kinds.graph_qa.statements import index_statements
from batchmill.kinds.graph_qa.tokens import Layout, save_tokenizer, tokenize_shard
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import CacheSpec, Facts, LocatedBlob, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import blobs_named
from batchmill.sources.inputs import Inputs, Span
from batchmill.sources.lines import listed_names
from batchmill.tokenizing import hub_tokenizer

SPAN_BYTES = 256 << 10
TOKENIZER = "tokenizer"


def plan(recipe: GraphQARecipe, inputs: Inputs) -> Plan:
    rules = GraphRules.of(recipe, _relation_count(recipe, inputs))
    splits = [_SplitStages(name, recipe, rules, inputs) for name in recipe.splits]

    def tokenizer_shards(_: Results) -> list[Shard]:
        return [partial(save_tokenizer, files=hub_tokenizer.source_files(recipe.tokenizer, inputs))]

    def check_room(results: Results) -> None:
        if (room := _layout(results).room(recipe.max_length)) < 2:
            least = recipe.max_length - room + 2
            raise InputError(f"`max_length` should be at least {least}, to hold both texts and the special tokens")

    def draft(results: Results) -> CacheSpec:
        tokenizer = results[TOKENIZER][0]
        selected = {split.name: split.facts(results) for split in splits}
        return CacheSpec(
            info=info(recipe, rules, tokenizer.facts, selected),
            splits={split.name: split.draft(results) for split in splits},
            tables={split.name: blobs_named(results[split.batch], "samples") for split in splits},
            files=hub_tokenizer.saved_files(tokenizer.blobs),
            notes=list(notes(recipe, tokenizer.facts, selected)),
        )

    first = Stage(TOKENIZER, "tokenize", tokenizer_shards, libraries=hub_tokenizer.LIBRARIES, check=check_room)
    # Stage by stage across the splits, so that bad input in any of them is found before the long steps.
    by_name = {stage.name: stage for peers in zip(*(s.stages() for s in splits), strict=True) for stage in peers}
    return Plan([first, *by_name.values()], draft)


def _relation_count(recipe: GraphQARecipe, inputs: Inputs) -> int:
    if recipe.kg in KNOWN_RELATION_COUNTS or not recipe.relations:
        return KNOWN_RELATION_COUNTS[recipe.kg]
    if not (names := listed_names(recipe.relations, inputs.file(recipe.relations).read())):
        raise InputError(f"{recipe.relations} is empty. `relations` should list one relation a line.")
    return len(names)


def _layout(results: Results) -> Layout:
    return Layout(**results[TOKENIZER][0].facts["layout"])


@dataclass
class _SplitStages:
    """One split's stages. Those of a shared file are named for the first split that has it."""

    name: str
    recipe: GraphQARecipe
    rules: GraphRules
    inputs: Inputs

    def __post_init__(self) -> None:
        self.split: Split = self.recipe.splits[self.name]
        text_owner = next(n for n, other in self.recipe.splits.items() if other.statements == self.split.statements)
        graph_owner = next(n for n, other in self.recipe.splits.items() if other.graphs == self.split.graphs)
        self.statements, self.tokenize = f"index statements {text_owner}", f"tokenize {text_owner}"
        self.graphs, self.adjacency = f"index graphs {graph_owner}", f"adjacency {graph_owner}"
        self.select, self.batch = f"select {self.name}", f"batch {self.name}"

    def stages(self) -> list[Stage]:
        return [
            Stage(
                self.statements,
                "index",
                lambda _: [partial(index_statements, span=s) for s in self._spans()],
                version=2,
            ),
            Stage(self.graphs, "index", lambda _: [partial(index_graphs, file=self.inputs.file(self.split.graphs))]),
            Stage(self.adjacency, "adjacency", self._adjacency_shards, [self.graphs]),
            Stage(
                self.select,
                "index",
                self._select_shards,
                [self.statements, self.adjacency],
                version=2,
                check=self._check,
            ),
            Stage(
                self.tokenize, "tokenize", self._tokenize_shards, [TOKENIZER, self.statements], libraries=["tokenizers"]
            ),
            Stage(
                self.batch,
                "batch",
                self._batch_shards,
                [TOKENIZER, self.tokenize, self.adjacency, self.select],
                version=2,
            ),
        ]

    def facts(self, results: Results) -> Facts:
        totals = {key: sum(receipt.facts[key] for receipt in results[self.batch]) for key in ("odd_scores", "with_bos")}
        return results[self.select][0].facts | totals

    def draft(self, results: Results) -> SplitSpec:
        facts = results[self.select][0].facts
        keys = batch_keys(self.recipe, _layout(results).family, facts["choices"])
        return SplitSpec(facts["samples"], keys, self._located(results, "origins"), self._located(results, "rejects"))

    def _spans(self) -> list[Span]:
        return self.inputs.spans(self.split.statements, SPAN_BYTES)

    def _located(self, results: Results, part: str) -> list[LocatedBlob]:
        sources = [Source(file=str(span.path), offset=span.lines_before) for span in self._spans()]
        sources.append(Source(file=str(self.split.graphs), unit="record"))
        return [LocatedBlob(results[self.select][0].blobs[part], sources)]

    def _adjacency_shards(self, results: Results) -> list[Shard]:
        return [partial(adjacency_shard, graphs=b, rules=self.rules) for b in results[self.graphs][0].blobs.values()]

    def _select_shards(self, results: Results) -> Iterator[Shard]:
        split, index, chunks = self.split, results[self.statements], results[self.adjacency]
        records = sum(chunk.blobs["graphs"].rows for chunk in chunks)
        ids = self.inputs.file(path) if (path := split.keep_ids or split.drop_ids) else None
        is_train = self.name == "train"
        yield partial(
            select_shard,
            questions=[receipt.blobs["questions"] for receipt in index],
            graph_sizes=[chunk.blobs["sizes"] for chunk in chunks],
            graph_faults=[chunk.blobs["faults"] for chunk in chunks],
            graphs_if_unreadable=graphs_of_unreadable_line(self._spans(), index, split.graphs, records),
            wanted=Wanted(ids, bool(split.drop_ids), split.limit, split.subsample, self.recipe.num_choices, is_train),
            bytes_per_choice=3 * self.recipe.max_length + 9 * self.recipe.max_node_num,
        )

    def _check(self, results: Results) -> None:
        samples = results[self.select][0].facts["samples"]
        check_bad_rows(self.name, samples, self._located(results, "rejects"), self.recipe.max_bad_rows)
        if not samples:
            given = self.split.model_dump(include={"keep_ids", "drop_ids", "subsample"}, exclude_defaults=True)
            keys = " and ".join(f"`{key}` ({value})" for key, value in given.items())
            raise InputError(f"split `{self.name}` has no questions left of {self.split.statements}. Check {keys}.")

    def _tokenize_shards(self, results: Results) -> Iterator[Shard]:
        tokenizer = results[TOKENIZER][0]
        for receipt in results[self.statements]:
            yield partial(
                tokenize_shard,
                stems=receipt.blobs["stems"],
                choices=receipt.blobs["choices"],
                tokenizer=tokenizer.blobs[hub_tokenizer.BACKEND_FILE],
                split_special_tokens=tokenizer.facts["split_special_tokens"],
                family=_layout(results).family,
                pad_to=self.recipe.num_choices or 0,
            )

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        selected = results[self.select][0]
        for number, part in enumerate(selected.facts["parts"]):
            yield partial(
                batch_shard,
                selection=selected.blobs[f"part {number}"],
                tokens=[results[self.tokenize][span].blobs["tokens"] for span in part["spans"]],
                graphs=[results[self.adjacency][chunk].blobs["graphs"] for chunk in part["chunks"]],
                word_flags=results[TOKENIZER][0].blobs["word_flags"],
                layout=_layout(results),
                choices=selected.facts["choices"],
                max_length=self.recipe.max_length,
                node_slots=self.rules.node_slots,
                forward_types=self.rules.forward_types,
            )
