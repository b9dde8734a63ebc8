"""The keys of a graph_qa recipe. Most have the names of DRAGON's flags."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from batchmill.recipe import InputPath, Name, Recipe, Settings, Share
from batchmill.recipe.settings import check_sample_size
from batchmill.tokenizing.hub_tokenizer import TokenizerName

KNOWN_RELATION_COUNTS = {"cpnet": 17, "ddb": 15}
MAX_WIDTH = 65_536
MAX_QUESTION_VALUES = 1 << 20  # lower than for other kinds, since the padding is stored


class Split(Settings):
    statements: InputPath = Field(description="JSON Lines, one question a line.")
    graphs: InputPath | None = Field(None, description="Pickles, one record for each choice; else made from `triples`.")
    grounded: InputPath | None = Field(
        None, description="In place of grounding: `qc` and `ac`, a line for each choice."
    )
    keep_ids: InputPath | None = Field(None, description="Keep only the questions with these ids, one a line.")
    drop_ids: InputPath | None = Field(None, description="Keep all but the questions with these ids.")
    limit: int | None = Field(None, ge=1, lt=2**63, description="Keep the first so many questions.")
    subsample: float = Field(1.0, gt=0, le=1, description="Without `limit`, keep this share, from the start.")

    @model_validator(mode="after")
    def _at_most_one_id_filter(self) -> Self:
        if self.keep_ids and self.drop_ids:
            raise ValueError("has both `keep_ids` and `drop_ids`; give one of them")
        return self

    @model_validator(mode="after")
    def _one_source_of_graphs(self) -> Self:
        if self.graphs and self.grounded:
            raise ValueError("has both `graphs` and `grounded`; `grounded` is for graphs that are made from `triples`")
        return self


class Augment(Settings):
    mask_prob: Share = Field(0.15, description="The share of tokens to predict; 0 turns masking off.")
    span_mask: bool = Field(False, description="Mask spans instead of single words.")
    link_drop_probability: Share = Field(0.15, description="The share of edges to predict.")
    link_drop_max_count: int = Field(100, ge=0, lt=2**31, description="The most edges to predict in a graph.")
    link_drop_probability_in_which_keep: Share = Field(0.1, description="The share of those that stay in the input.")
    link_negative_sample_size: int = Field(64, ge=0, le=MAX_WIDTH, description="Negative nodes for each of them.")


class GraphQARecipe(Recipe):
    tokenizer: TokenizerName = Field("FacebookAI/roberta-large", description="A folder, or a name on the Hub.")
    max_length: int = Field(100, ge=5, le=MAX_WIDTH, description="Tokens for each choice, special ones included.")
    max_node_num: int = Field(200, ge=1, le=MAX_WIDTH, description="Node slots, the context node included.")
    kg: Literal["cpnet", "ddb", "umls"] = Field("cpnet", description="Sets the number of relations.")
    relations: InputPath | None = Field(None, description="For `umls`, or any other graph: one relation a line.")
    triples: InputPath | None = Field(None, description="ConceptNet's file, or a table of `head`, `relation`, `tail`.")
    concepts: InputPath | None = Field(None, description="One name a line, which fixes the concepts' ids.")
    score_model: TokenizerName | None = Field(None, description="A masked language model that scores the nodes.")
    cxt_node_connects_all: bool = Field(False, description="Link the context node to every node.")
    kg_only_use_qa_nodes: bool = Field(False, description="Keep only question and answer concepts.")
    max_num_relation: int = Field(-1, ge=-1, lt=2**31, description="If above 0, keep only the edge types below it.")
    num_choices: int | None = Field(None, ge=1, le=1024, description="Pad questions to this many choices.")
    splits: dict[Name, Split] = Field(min_length=1)
    augment: Augment = Augment()

    @model_validator(mode="before")
    @classmethod
    def _own_relations_mean_own_graph(cls, keys: Any) -> Any:
        has_own_graph = isinstance(keys, dict) and keys.get("triples") and keys.get("relations")
        return {"kg": "umls", **keys} if has_own_graph else keys

    @model_validator(mode="after")
    def _graphs_have_a_source(self) -> Self:
        if self.triples:
            if self.kg == "ddb" and not self.relations:
                raise ValueError('`triples` with `kg = "ddb"` needs `relations`, a file with one relation a line')
            return self
        for name, split in self.splits.items():
            if not split.graphs:
                raise ValueError(f"split `{name}` needs `graphs`, or the recipe needs `triples` to make them from")
        if self.score_model:
            raise ValueError("`score_model` scores the graphs that are made from `triples`, so it needs that key")
        return self

    @model_validator(mode="after")
    def _samples_fit(self) -> Self:
        for key in ("max_length", "max_node_num"):
            check_sample_size({"num_choices": self.num_choices or 1, key: getattr(self, key)}, MAX_QUESTION_VALUES)
        return self

    @model_validator(mode="after")
    def _relations_are_known(self) -> Self:
        if self.kg not in KNOWN_RELATION_COUNTS and not self.relations:
            raise ValueError(f'`kg = "{self.kg}"` needs `relations`, a file with one relation a line')
        return self
