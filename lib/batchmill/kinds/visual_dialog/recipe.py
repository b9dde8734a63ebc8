"""The keys of a visual_dialog recipe. They have the names and defaults of visdial-rl's flags."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from batchmill.errors import quoted, suggest
from batchmill.recipe import InputPath, Name, Recipe, Settings
from batchmill.recipe.file_keys import Folder
from batchmill.tokenizing.hub_tokenizer import TokenizerName

MAX_WIDTH = 1024  # tokens of a text, and options of a round
COUNTING_KEYS = ("word_count_threshold", "vocab_splits", "count_captions")  # without effect if `vocab` is given
RAW_KEYS = ("tokenizer", *COUNTING_KEYS, "max_ques_len", "max_ans_len", "max_cap_len")  # refused with HDF5

Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]


def _row_range(rows: list[int]) -> list[int]:
    if len(rows) != 2 or not 0 <= rows[0] < rows[1] < 2**63:
        raise ValueError("should be [start, stop], two positions from 0 with start before stop, which is left out")
    return rows


class Split(Settings):
    dialogs: InputPath = Field(description="Raw JSON, or preprocessed HDF5 with this split's tables.")
    features: InputPath | None = Field(None, description="HDF5 with the images' features.")
    images: Folder | None = Field(None, description="In place of `features`: photos with the image ids in their names.")
    dense: InputPath | None = Field(None, description="Dense annotations.")
    rows: Annotated[list[int], AfterValidator(_row_range)] | None = Field(None, description="Raw: [start, stop).")

    @model_validator(mode="after")
    def _one_source_of_features(self) -> Self:
        if self.features and self.images:
            raise ValueError("has both `features` and `images`; keep one")
        return self


class VisualDialogRecipe(Recipe):
    vocab: InputPath | None = Field(None, description="A params JSON whose words to use; HDF5 needs one.")
    tokenizer: Literal["nltk", "words"] = Field("nltk", description="Raw: `words` needs no NLTK data.")
    word_count_threshold: int = Field(5, ge=0, lt=2**63, description="Raw: the least count of a word.")
    vocab_splits: list[str] | None = Field(None, min_length=1, description="Raw: the splits whose words are counted.")
    count_captions: bool = Field(False, description="Raw: count the words of captions too.")
    max_ques_len: Width = Field(20, description="Raw: tokens kept of a question.")
    max_ans_len: Width = Field(20, description="Raw: tokens kept of an answer or option.")
    max_cap_len: Width = Field(40, description="Raw: tokens kept of a caption.")
    feature_model: TokenizerName | None = Field(
        None, description="The vision model for `images`: a Hub name or a folder."
    )
    img_norm: bool = Field(True, description="Divide each feature row by its L2 norm.")
    use_question: bool = Field(True, description="Serve the questions.")
    use_answer: bool = Field(True, description="Serve the answers.")
    use_options: bool = Field(True, description="Serve the candidate answers.")
    use_history: bool = Field(True, description="Serve the caption.")
    use_im: bool = Field(True, description="Serve the features.")
    splits: dict[Name, Split] = Field(min_length=1)

    @model_validator(mode="after")
    def _counts_known_splits(self) -> Self:
        for name in self.vocab_splits or ():
            if name not in self.splits:
                raise ValueError(
                    f"`vocab_splits` names {quoted(name)}, which is no split; {suggest(name, self.splits)}"
                )
        if self.vocab_splits and len(set(self.vocab_splits)) < len(self.vocab_splits):
            raise ValueError("`vocab_splits` names a split twice")
        return self

    @model_validator(mode="after")
    def _photos_have_a_model(self) -> Self:
        has_photos = any(split.images for split in self.splits.values())
        if has_photos and not self.feature_model:
            raise ValueError('`images` needs a `feature_model`, such as "microsoft/resnet-50"')
        if self.feature_model and not has_photos:
            raise ValueError("`feature_model` needs a split with `images`, a folder of photos")
        return self
