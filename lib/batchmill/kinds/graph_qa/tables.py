"""What building and loading share: the cache's `info`, its shared tables, and the keys of its batches."""

from typing import Any

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Columns
from batchmill.columns.parts import view_part
from batchmill.kinds.graph_qa.adjacency import GraphRules
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.kinds.graph_qa.tokenizing import TokenizerFacts

# These have one part, with a row for each concept. No split has a slash in its name.
CONCEPTS_TABLE, GRAPH_TABLE, LEMMAS_TABLE = "shared/concepts", "shared/graph", "shared/lemmas"


def nodes_table(split: str) -> str:
    """It has a row for each choice of a split whose graphs were made from triples."""
    return f"shared/nodes/{split}"


def viewed(contents: Contents, table: str) -> Columns:
    """A table of one part, without a copy."""
    (part,) = contents.manifest.tables[table]
    return view_part(contents.data_of(part), part.rows)


def cache_info(
    recipe: GraphQARecipe, rules: GraphRules, tokenizer: TokenizerFacts, choices_by_split: dict[str, int]
) -> dict[str, Any]:
    """`cache.info`. Whatever collation reads besides the tables belongs here, where the cache's digest covers it."""
    return {
        "tokenizer_family": tokenizer.layout.family,
        "vocab_size": tokenizer.vocab_size,
        "mask_token_id": tokenizer.layout.special_ids.get("mask"),
        "max_length": recipe.max_length,
        "max_node_num": recipe.max_node_num,
        "num_relations": rules.relations,
        "num_edge_types": 2 * rules.forward_types,
        "num_choices": choices_by_split,
        "has_choice_mask": recipe.num_choices is not None,
    }


def batch_keys(recipe: GraphQARecipe, family: str, choices: int) -> dict[str, str]:
    """The dtype and shape of each key of a batch without augmentation."""
    per_choice = f"B, {choices}"
    per_token = f"{per_choice}, {recipe.max_length}"
    per_node = f"{per_choice}, {recipe.max_node_num}"

    keys = {"qids": "str [B]", "labels": "int64 [B]"}
    if recipe.num_choices:
        keys["choice_mask"] = f"bool [{per_choice}]"
    keys["input_ids"] = f"int64 [{per_token}]"
    if family == "gpt":
        keys["mc_token_ids"] = f"int64 [{per_choice}]"
        keys["lm_labels"] = f"int64 [{per_token}]"
    else:
        keys["input_mask"] = f"int64 [{per_token}]"
        keys["segment_ids"] = f"int64 [{per_token}]"
        keys["output_mask"] = f"bool [{per_token}]"
    return keys | {
        "concept_ids": f"int64 [{per_node}]",
        "node_type_ids": f"int64 [{per_node}]",
        "node_scores": f"float32 [{per_node}, 1]",
        "adj_lengths": f"int64 [{per_choice}]",
        "special_nodes_mask": f"bool [{per_node}]",
        "edge_index": "int64 [2, E]",
        "edge_type": "int64 [E]",
        "edge_offsets": f"int64 [B*{choices}+1]",
    }
