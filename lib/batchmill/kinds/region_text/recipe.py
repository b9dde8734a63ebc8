"""The keys of a region_text recipe. Most have the names of Oscar's flags."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from batchmill.recipe import Folder, InputPath, Name, Recipe, Settings, Share
from batchmill.recipe.settings import check_sample_size
from batchmill.tokenizing.hub_tokenizer import TokenizerName

MAX_WIDTH = 65_536
WRONG_SHARE = 0.5  # of the augmented samples get a wrong text, either a or b


def _chunk_range(chunks: list[int]) -> list[int]:
    if len(chunks) != 2 or chunks[0] < 0 or chunks[1] >= 2**63:
        raise ValueError("should be [start, end], two chunk numbers from 0; the end is left out")
    if chunks[0] > chunks[1]:
        raise ValueError(f"is {chunks}, whose start is after the end")
    return chunks


class Split(Settings):
    yaml: InputPath = Field(description="The corpus YAML.")
    data_dir: Folder | None = Field(None, description="Where feature paths start.")
    chunks: Annotated[list[int], AfterValidator(_chunk_range)] | None = Field(None, description="[start, end) to keep.")


class Augment(Settings):
    texta_false_prob: float = Field(0.25, ge=0, le=0.5, description="The share of samples given a wrong text a.")
    textb_sample_mode: int = Field(1, ge=0, le=2, description="A wrong b is: 0 any text, 1 a text b, 2 an answer.")
    mask_loss_for_unmatched: bool = Field(True, description="Mask a text b from another picture too.")
    mask_prob: Share = Field(0.15, description="The chance that a token is predicted.")

    def contrast_classes(self, use_b: bool) -> int:
        """How many values `is_next` has: one for a true pair, and one for each text that may be wrong."""
        only_a_is_wrong = self.texta_false_prob == WRONG_SHARE
        only_b_is_wrong = use_b and self.texta_false_prob == 0
        return 2 if only_a_is_wrong or only_b_is_wrong else 3


class RegionTextRecipe(Recipe):
    tokenizer: TokenizerName = Field("google-bert/bert-base-uncased", description="BERT's: a folder or a Hub name.")
    max_length: int = Field(35, ge=5, le=MAX_WIDTH, description="Text positions, special tokens included.")
    max_img_seq_length: int = Field(50, ge=0, le=MAX_WIDTH, description="Boxes kept for a picture.")
    img_feature_dim: int = Field(2054, ge=1, le=MAX_WIDTH, description="Values for each box.")
    use_b: bool = Field(True, description="Give text b: the picture's tags, or the answer.")
    use_gtlabels: bool = Field(True, description="Prefer `gt_objects` to `objects`.")
    feature_dtype: Literal["float32", "float16"] = Field("float32", description="How features are stored.")
    splits: dict[Name, Split] = Field(min_length=1)
    augment: Augment = Augment()

    @model_validator(mode="after")
    def _samples_fit(self) -> Self:
        check_sample_size({"max_img_seq_length": self.max_img_seq_length, "img_feature_dim": self.img_feature_dim})
        return self
