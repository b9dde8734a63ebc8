"""The keys of a text_pairs recipe, and which of them go together."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from batchmill.errors import quoted, suggest
from batchmill.recipe.lengths import MAX_LENGTH, per_input
from batchmill.tabular.cells import name_key
from batchmill.tabular.options import TableRecipe
from batchmill.tokenizing.hub_tokenizer import TokenizerName

_SEQ2SEQ_KEYS = ("max_target_length", "source_language", "target_language")


def _inputs(value: object) -> object:
    if isinstance(value, dict):
        return value
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f"should be a column's name in quotes, a list of them, or a table, not {quoted(value)}")
    if len(set(names)) < len(names):
        raise ValueError("names a column twice")
    return {name: name for name in names}


def _prefixes(value: object) -> object:
    texts = value.values() if isinstance(value, dict) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"should be a text in quotes, or a table of them by input, not {quoted(value)}")
    return value


class TextPairsRecipe(TableRecipe):
    task: Literal["seq2seq", "embedding"] = Field("seq2seq", description="What the model learns.")
    tokenizer: TokenizerName = Field(description="A name on the Hugging Face Hub, or a folder.")
    inputs: Annotated[dict[str, str], BeforeValidator(_inputs)] = Field(
        {"source": "source"}, description="The source's column; for embedding, two or more, or a table of them by name."
    )
    target: str | None = Field(
        None, min_length=1, description="The column of the text to write, `target` unless given; or of a score."
    )
    prefix: Annotated[str | dict[str, str], BeforeValidator(_prefixes)] = Field(
        "", description="Put before each input as it is; or a table by input."
    )
    max_length: Annotated[int | dict[str, int], BeforeValidator(per_input)] | None = Field(
        None, description="Tokens of an input, special ones included, or a table by input; else the model's limit."
    )
    max_target_length: int | None = Field(
        None, ge=1, le=MAX_LENGTH, description="seq2seq: tokens of the target; else as for the source."
    )
    source_language: str | None = Field(None, description="seq2seq: the tokenizer's code, such as `eng_Latn`.")
    target_language: str | None = Field(None, description="seq2seq: the tokenizer's code, such as `deu_Latn`.")

    @property
    def target_column(self) -> str | None:
        return self.target or ("target" if self.task == "seq2seq" else None)

    def prefix_of(self, name: str) -> str:
        return self.prefix.get(name, "") if isinstance(self.prefix, dict) else self.prefix

    def max_length_of(self, name: str) -> int | None:
        return self.max_length.get(name) if isinstance(self.max_length, dict) else self.max_length

    @model_validator(mode="after")
    def _keys_fit_the_task(self) -> Self:
        if self.task == "seq2seq":
            if len(self.inputs) != 1:
                raise ValueError('seq2seq reads one column. Name one in `inputs`, or set `task = "embedding"`')
        elif len(self.inputs) < 2:
            raise ValueError('embedding needs two or more `inputs`, such as ["anchor", "positive"]')
        elif given := [key for key in _SEQ2SEQ_KEYS if getattr(self, key) is not None]:
            raise ValueError(f"`{given[0]}` is only for seq2seq; remove it")
        if name_key(self.target_column or "") in map(name_key, self.inputs.values()):
            raise ValueError(f"the column {quoted(self.target_column)} is both an input and the `target`")
        return self

    @model_validator(mode="after")
    def _tables_name_inputs(self) -> Self:
        for key, value in (("prefix", self.prefix), ("max_length", self.max_length)):
            for name in value if isinstance(value, dict) else ():
                if name not in self.inputs:
                    raise ValueError(f"`{key}` has {quoted(name)}, which is no input; {suggest(name, self.inputs)}")
        return self
