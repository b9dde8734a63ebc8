"""`cache.encode`: new questions as a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from batchmill.columns.arrays import Columns
from batchmill.errors import InputError, counted
from batchmill.kind import KindContents
from batchmill.kinds.graph_qa.adjacency import GraphRules, prune
from batchmill.kinds.graph_qa.collation import plain_batch
from batchmill.kinds.graph_qa.framing import frame_graphs, frame_text
from batchmill.kinds.graph_qa.graph_file import graph_columns, parse_record
from batchmill.kinds.graph_qa.indexing import NO_LABEL, WITHHELD, Question, parse_question, text_columns
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.kinds.graph_qa.tokenizing import (
    Layout,
    tokenize,
)
from batchmill.loading.served import Batch
from batchmill.ops.devices import to_device


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """New questions as one batch, through the functions that a build uses.

    A row is a line of a statements file, plus `graphs`: one record for each choice. Its `id` defaults to its index.
    """
    recipe, info = contents.recipe, contents.manifest.info
    assert isinstance(recipe, GraphQARecipe)
    questions = [parse_question(row, default_id=index) for index, row in enumerate(rows)]
    choices = recipe.num_choices or questions[0].choice_count
    for index, (row, question) in enumerate(zip(rows, questions, strict=True)):
        if fault := question.fault or _count_fault(question, row.get("graphs"), choices, recipe.num_choices):
            raise InputError(f"rows[{index}]: {fault}")

    rules = GraphRules.of(recipe, info["num_relations"])
    graphs = _pruned_graphs(rows, rules)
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


def _count_fault(question: Question, graphs: object, choices: int, num_choices: int | None) -> str | None:
    has = f"has {counted(question.choice_count, 'choice')}"
    if num_choices and question.choice_count > num_choices:
        return f"{has}, more than `num_choices = {num_choices}`"
    if not num_choices and question.choice_count != choices:
        return f"{has} where earlier rows have {choices}; encode it apart, or build with `num_choices`"
    if not isinstance(graphs, list | tuple) or len(graphs) != question.choice_count:
        return f"{has}, so `graphs` should be a list of as many graph records"
    return None


def _pruned_graphs(rows: Sequence[Mapping[str, Any]], rules: GraphRules) -> Columns:
    """The graphs of all rows, in order. The first bad one is an error."""
    records, places = [], []
    for index, row in enumerate(rows):
        for choice, record in enumerate(row["graphs"]):
            records.append(parse_record(record))
            places.append((index, choice))
    graphs, faults = prune(graph_columns(records), rules)
    if faults:
        first_bad = min(faults)
        index, choice = places[first_bad]
        raise InputError(f"rows[{index}], graphs[{choice}]: {faults[first_bad]}")
    return graphs
