"""New questions to a batch, through the functions that a build uses."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from batchmill.errors import InputError, counted
from batchmill.kind import KindContents
from batchmill.kinds.graph_qa.adjacency import GraphRules, prune
from batchmill.kinds.graph_qa.collation import plain_batch
from batchmill.kinds.graph_qa.graphs import graph_columns
from batchmill.kinds.graph_qa.packing import pack_graphs, pack_text
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.kinds.graph_qa.records import parse_record
from batchmill.kinds.graph_qa.statements import NO_LABEL, WITHHELD, Question, parse_question, text_columns
from batchmill.kinds.graph_qa.tokens import Layout, tokenize
from batchmill.loading.request import Batch
from batchmill.ops.devices import to_device


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """A row is a line of a statements file, plus `graphs`: one record for each choice. `id` defaults to its index."""
    recipe, info = contents.recipe, contents.manifest.info
    assert isinstance(recipe, GraphQARecipe)
    questions = [parse_question(row, default_id=index) for index, row in enumerate(rows)]
    choices = recipe.num_choices or questions[0].choice_count
    for index, (row, question) in enumerate(zip(rows, questions, strict=True)):
        if fault := question.fault or _count_fault(question, row.get("graphs"), choices, recipe.num_choices):
            raise InputError(f"rows[{index}]: {fault}")

    rules = GraphRules.of(recipe, info["num_relations"])
    places = [(index, choice) for index, question in enumerate(questions) for choice in range(question.choice_count)]
    graphs, faults = prune(graph_columns([parse_record(rows[i]["graphs"][c]) for i, c in places]), rules)
    if faults:
        index, choice = places[min(faults)]
        raise InputError(f"rows[{index}], graphs[{choice}]: {faults[min(faults)]}")

    layout, texts = Layout.of(contents.tokenizer), text_columns(questions)
    tokens = tokenize(texts["stems"], texts["choices"], contents.tokenizer_backend(), layout.family, choices)
    real_choices = torch.tensor([question.choice_count for question in questions], device=device)
    labels = [NO_LABEL if question.label == WITHHELD else question.label for question in questions]
    packed = {
        "qids": [question.id for question in questions],
        "labels": torch.tensor(labels, device=device),
        **pack_text(to_device(tokens, device), choices, layout, recipe.max_length),
        **pack_graphs(to_device(graphs, device), real_choices, choices, rules.node_slots, rules.forward_types),
    }
    return plain_batch(packed, info)


def _count_fault(question: Question, graphs: object, choices: int, num_choices: int | None) -> str | None:
    has = f"has {counted(question.choice_count, 'choice')}"
    if num_choices and question.choice_count > num_choices:
        return f"{has}, more than `num_choices = {num_choices}`"
    if not num_choices and question.choice_count != choices:
        return f"{has} where earlier rows have {choices}; encode it apart, or build with `num_choices`"
    if not isinstance(graphs, list | tuple) or len(graphs) != question.choice_count:
        return f"{has}, so `graphs` should be a list of as many graph records"
    return None
