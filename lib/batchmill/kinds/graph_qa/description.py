"""What a graph_qa cache says of itself: its info, its batch keys, and notes for whoever builds it."""

from collections.abc import Iterator, Mapping
from typing import Any

from batchmill.errors import counted, quoted
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.graph_qa.adjacency import GraphRules
from batchmill.kinds.graph_qa.recipe import KNOWN_RELATION_COUNTS, GraphQARecipe
from batchmill.pipeline.stage import Facts


def info(recipe: GraphQARecipe, rules: GraphRules, tokenizer: Facts, selected: Mapping[str, Facts]) -> dict[str, Any]:
    """All that collation reads besides the tables, since the digest covers it."""
    return {
        "tokenizer_family": tokenizer["layout"]["family"],
        "vocab_size": tokenizer["vocab_size"],
        "mask_token_id": tokenizer["layout"]["special_ids"].get("mask"),
        "max_length": recipe.max_length,
        "max_node_num": recipe.max_node_num,
        "num_relations": rules.relations,
        "num_edge_types": 2 * rules.forward_types,
        "num_choices": {name: facts["choices"] for name, facts in selected.items()},
        "has_choice_mask": recipe.num_choices is not None,
    }


def batch_keys(recipe: GraphQARecipe, family: str, choices: int) -> dict[str, str]:
    each = f"[B, {choices}]"
    tokens, nodes = f"[B, {choices}, {recipe.max_length}]", f"[B, {choices}, {recipe.max_node_num}]"
    if family == "gpt":
        text = {"mc_token_ids": f"int64 {each}", "lm_labels": f"int64 {tokens}"}
    else:
        text = {"input_mask": f"int64 {tokens}", "segment_ids": f"int64 {tokens}", "output_mask": f"bool {tokens}"}
    return {
        "qids": "str [B]",
        "labels": "int64 [B]",
        **({"choice_mask": f"bool {each}"} if recipe.num_choices else {}),
        "input_ids": f"int64 {tokens}",
        **text,
        "concept_ids": f"int64 {nodes}",
        "node_type_ids": f"int64 {nodes}",
        "node_scores": f"float32 {nodes[:-1]}, 1]",
        "adj_lengths": f"int64 {each}",
        "special_nodes_mask": f"bool {nodes}",
        "edge_index": "int64 [2, E]",
        "edge_type": "int64 [E]",
        "edge_offsets": f"int64 [B*{choices}+1]",
    }


def notes(recipe: GraphQARecipe, tokenizer: Facts, selected: Mapping[str, Facts]) -> Iterator[str]:
    if recipe.relations and recipe.kg in KNOWN_RELATION_COUNTS:
        yield f'`relations` is not used with `kg = "{recipe.kg}"`; set `kg = "umls"` for a graph of your own'
    if recipe.max_length > tokenizer["model_max_length"]:
        yield f"`max_length` is above the {tokenizer['model_max_length']} tokens that the tokenizer's model takes"
    for name, facts in selected.items():
        if facts["with_fact"] and tokenizer["layout"]["family"] != "gpt":
            yield f"split `{name}`: `fact1`, the gold fact, is in the text of {counted(facts['with_fact'], 'question')}"
        if facts["unlabelled"]:
            yield f"split `{name}`: no answerKey, so the label -100, for {counted(facts['unlabelled'], 'question')}"
        if facts["only_answer"] is not None and facts["choices"] > 1:
            yield f"split `{name}` has only one label, {facts['only_answer']}: every answerKey names the same choice"
        if facts["with_bos"]:
            yield double_bos_note(name, facts["with_bos"])
        if facts["odd_scores"]:
            yield f"split `{name}`: NaN or infinity stands in {counted(facts['odd_scores'], 'node score')}"
        if recipe.splits[name].drop_ids and not facts["filtered_out"]:
            yield f"split `{name}`: `drop_ids` leaves no question out"
        if facts["unknown_ids"]:
            listed = counted(facts["unknown_ids"], "listed id")
            yield f"split `{name}`: no question has {listed}, such as {quoted(facts['first_unknown_id'])}"
