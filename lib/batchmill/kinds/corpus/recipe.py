"""The keys of a corpus recipe."""

from typing import Self

from pydantic import Field, model_validator

from batchmill.cache.windows import MAX_LENGTH
from batchmill.tabular.options import TableRecipe
from batchmill.tokenizing.hub_tokenizer import TokenizerName

IDS = "ids"  # the one stored column


class CorpusRecipe(TableRecipe):
    tokenizer: TokenizerName = Field(description="A Hugging Face tokenizer: a folder, or a name on the Hub.")
    inputs: str = Field("text", min_length=1, description="The column that holds the documents.")
    length: int = Field(
        1024, ge=1, le=MAX_LENGTH, description="The loader's default window, in tokens. Changing it rebuilds nothing."
    )

    @model_validator(mode="after")
    def _carries_nothing(self) -> Self:
        if self.carry or any(split.carry for split in self.splits.values()):
            raise ValueError("`carry` needs a sample to be one row, and a window holds parts of several. Remove it.")
        return self
