"""The notes that a build prints about a split, and about settings that have no effect or do not fit."""

from collections.abc import Iterator, Sequence

from batchmill.errors import counted, quoted
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.graph_qa.batching import BatchFacts
from batchmill.kinds.graph_qa.recipe import GraphQARecipe, Split
from batchmill.kinds.graph_qa.selection import SelectionFacts
from batchmill.kinds.graph_qa.subgraphs import GroundingFacts
from batchmill.kinds.graph_qa.tokenizing import TokenizerFacts


def split_notes(
    name: str,
    keys: Split,
    family: str,
    selected: SelectionFacts,
    parts: Sequence[BatchFacts],
    grounded: Sequence[GroundingFacts],
) -> Iterator[str]:
    split = f"split `{name}`"
    if selected.with_fact and family != "gpt":
        yield f"{split}: `fact1`, the gold fact, is in the text of {counted(selected.with_fact, 'question')}"
    if selected.unlabelled:
        yield f"{split}: no answerKey, so the label -100, for {counted(selected.unlabelled, 'question')}"
    if selected.only_answer is not None and selected.choices > 1:
        yield f"{split} has only one label, {selected.only_answer}: every answerKey names the same choice"
    if with_bos := sum(part.with_bos for part in parts):
        yield double_bos_note(name, with_bos)
    if odd_scores := sum(part.odd_scores for part in parts):
        yield f"{split}: NaN or infinity stands in {counted(odd_scores, 'node score')}"
    if empty := sum(part.without_concepts for part in grounded):
        yield f"{split}: no concept was found, so the graph is empty, for {counted(empty, 'choice')}"
    if unanswered := sum(part.without_answer for part in grounded):
        yield f"{split}: only the question's concepts were found for {counted(unanswered, 'choice')}"
    if keys.drop_ids and not selected.filtered_out:
        yield f"{split}: `drop_ids` leaves no question out"
    if selected.unknown_ids:
        unknown = counted(selected.unknown_ids, "listed id")
        yield f"{split}: no question has {unknown}, such as {quoted(selected.first_unknown_id)}"


def recipe_notes(recipe: GraphQARecipe, tokenizer: TokenizerFacts) -> Iterator[str]:
    reads_relations = recipe.kg == "umls" or (recipe.kg == "ddb" and recipe.triples)
    if recipe.score_model and all(split.graphs for split in recipe.splits.values()):
        yield "`score_model` scores only new questions, since every split has its own `graphs`"
    if recipe.relations and not reads_relations:
        yield f'`relations` is not used with `kg = "{recipe.kg}"`; set `kg = "umls"` for a graph of your own'
    if recipe.max_length > tokenizer.model_max_length:
        yield f"`max_length` is above the {tokenizer.model_max_length} tokens that the tokenizer's model takes"
