"""`cache.encode`: new questions as a batch."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import torch

from batchmill.columns.arrays import Columns
from batchmill.errors import InputError, counted
from batchmill.kind import KindContents
from batchmill.kinds.graph_qa import score_model, scoring, tables
from batchmill.kinds.graph_qa.adjacency import GraphRules, prune
from batchmill.kinds.graph_qa.collation import plain_batch
from batchmill.kinds.graph_qa.extraction import KnowledgeGraph
from batchmill.kinds.graph_qa.framing import frame_graphs, frame_text
from batchmill.kinds.graph_qa.grounding import ground
from batchmill.kinds.graph_qa.indexing import NO_LABEL, WITHHELD, Question, parse_question, text_columns
from batchmill.kinds.graph_qa.raw_graphs import graph_columns, parse_record
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.kinds.graph_qa.records import GraphRecord, records_of
from batchmill.kinds.graph_qa.subgraphs import with_all_nodes
from batchmill.kinds.graph_qa.tokenizing import Layout, tokenize
from batchmill.loading.served import Batch
from batchmill.ops.devices import to_device


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """New questions as one batch, through the functions that a build uses.

    A row is a line of a statements file, plus `graphs`: one record for each choice. Its `id` defaults to its index.
    A cache that was built from triples makes the graphs of a row that has none.
    """
    recipe, info = contents.recipe, contents.manifest.info
    assert isinstance(recipe, GraphQARecipe)
    questions = [parse_question(row, default_id=index) for index, row in enumerate(rows)]
    choices = recipe.num_choices or questions[0].choice_count
    for index, question in enumerate(questions):
        if fault := question.fault or _count_fault(question, choices, recipe.num_choices):
            raise InputError(f"rows[{index}]: {fault}")

    rules = GraphRules.of(recipe, info["num_relations"])
    graphs = _pruned_graphs(_records_by_row(contents, recipe, rows, questions, device), rules)
    layout = Layout.of(contents.tokenizer)
    texts = text_columns(questions)
    tokens = tokenize(texts.stems, texts.choices, contents.tokenizer_backend(), layout.family, pad_to=choices)

    real_choices = torch.tensor([question.choice_count for question in questions], device=device)
    labels = [NO_LABEL if question.label == WITHHELD else question.label for question in questions]
    framed = {
        "qids": [question.id for question in questions],
        "labels": torch.tensor(labels, device=device),
        **frame_text(to_device(tokens, device), choices, layout, recipe.max_length),
        **frame_graphs(to_device(graphs, device), real_choices, choices, rules.node_slots, rules.forward_types),
    }
    return plain_batch(framed, info)


def _count_fault(question: Question, choices: int, num_choices: int | None) -> str | None:
    has = f"has {counted(question.choice_count, 'choice')}"
    if num_choices and question.choice_count > num_choices:
        return f"{has}, more than `num_choices = {num_choices}`"
    if not num_choices and question.choice_count != choices:
        return f"{has} where earlier rows have {choices}; encode it apart, or build with `num_choices`"
    return None


def _records_by_row(
    contents: KindContents,
    recipe: GraphQARecipe,
    rows: Sequence[Mapping[str, Any]],
    questions: Sequence[Question],
    device: torch.device,
) -> list[Sequence[object]]:
    given = [row.get("graphs") for row in rows]
    lacking = [question for question, graphs in zip(questions, given, strict=True) if graphs is None]
    made = _made_records(contents, recipe, lacking, device)
    records: list[Sequence[object]] = []
    for index, (question, graphs) in enumerate(zip(questions, given, strict=True)):
        if graphs is None and recipe.triples:
            graphs = list(islice(made, question.choice_count))
        if not isinstance(graphs, list | tuple) or len(graphs) != question.choice_count:
            has = f"has {counted(question.choice_count, 'choice')}"
            raise InputError(f"rows[{index}]: {has}, so `graphs` should be a list of as many graph records")
        records.append(graphs)
    return records


def _made_records(
    contents: KindContents, recipe: GraphQARecipe, questions: Sequence[Question], device: torch.device
) -> Iterator[GraphRecord]:
    """A record for each choice. Nothing is done until the first is asked for."""
    names = tables.viewed(contents, tables.CONCEPTS_TABLE)["name"]
    lemmas = tables.viewed(contents, tables.LEMMAS_TABLE)["lemmas"]
    knowledge = KnowledgeGraph(tables.viewed(contents, tables.GRAPH_TABLE))
    nodes = with_all_nodes(ground(text_columns(questions), names, lemmas), knowledge)
    if recipe.score_model:
        commit = contents.manifest.lineage.hub_commits.get(recipe.score_model)
        digest = contents.manifest.info["score_model_digest"]
        folder = score_model.checked_folder(recipe.score_model, commit, digest)
        nodes = scoring.ranked(nodes, names, scoring.load_scorer(folder, digest, device))
    yield from records_of(nodes, knowledge, contents.manifest.info["num_relations"])


def _pruned_graphs(rows: Sequence[Sequence[object]], rules: GraphRules) -> Columns:
    """The graphs of all rows, in order. The first bad one is an error."""
    records, places = [], []
    for index, row in enumerate(rows):
        for choice, record in enumerate(row):
            records.append(parse_record(record))
            places.append((index, choice))
    graphs, faults = prune(graph_columns(records), rules)
    if faults:
        first_bad = min(faults)
        index, choice = places[first_bad]
        raise InputError(f"rows[{index}], graphs[{choice}]: {faults[first_bad]}")
    return graphs
