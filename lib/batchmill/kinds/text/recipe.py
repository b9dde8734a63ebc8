"""The keys of a text recipe."""

from typing import Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from batchmill.kinds.text.combinations import HUB_REFUSES, check_combinations
from batchmill.kinds.text.conf import read_conf
from batchmill.kinds.text.values import (
    MAX_LENGTH,
    AnyTokenizer,
    Chars,
    InputColumns,
    Labels,
    Names,
    PerInput,
    Stopwords,
    Unlabelled,
)
from batchmill.recipe import InputPath, Name, Recipe, Settings
from batchmill.recipe.file_keys import input_path
from batchmill.recipe.settings import check_sample_size
from batchmill.tabular.options import Reading, TableSplit, check_splits
from batchmill.tokenizing.words.splitters import LIBRARIES

Task = Literal["classification", "regression", "tagging", "mrc", "lm"]
PASSAGE = "passage"
TRAIN, PREDICT = "train", "predict"  # the splits whose names have a meaning


class Masking(Settings):
    mask_prob: float = Field(0.15, gt=0, le=1, description="The chance that a token is predicted.")
    whole_word: bool = Field(False, description="Predict all pieces of a word together.")


class TextRecipe(Reading, Recipe):
    config: InputPath | None = Field(None, description="A NeuronBlocks conf, which supplies the keys not given here.")
    task: Task = Field("classification", description="What the model predicts.")
    inputs: InputColumns = Field({"text": "text"}, description="The columns that the model reads.")
    target: Names = Field(["label"], description="The columns to predict; for mrc, start, end and perhaps the answer.")
    tokenizer: AnyTokenizer = Field("words", description="words, nltk, jieba, space, or a Hugging Face folder or name.")
    lowercase: bool = Field(False, description="Lower the inputs' letter case.")
    fix_unicode: bool = Field(False, description="Repair the inputs with ftfy.")
    fix_width: bool = Field(False, description="Turn full-width forms into ASCII.")
    stopwords: Stopwords = Field(False, description="Drop NLTK's English stop words, or those of a file.")
    chars: Chars = Field(False, description="Also give character ids, for all inputs or for those listed.")
    features: dict[str, dict[str, str]] = Field({}, description="Columns with an item a token, by feature and input.")
    bpe: InputPath | None = Field(None, description="A merges file: give pieces in place of words.")
    min_count: int = Field(1, ge=0, lt=2**63, description="Cells that must hold a word for it to get an id.")
    max_vocab: int = Field(800_000, ge=1, lt=2**31, description="The most words, besides the four special ones.")
    vocab_splits: Names | None = Field(None, description="The splits that are counted.")
    labels: Labels | None = Field(None, description="The labels, in the order of their ids.")
    unlabelled: Unlabelled = Field([], description="Values of the target that mean that a row has no label.")
    label_order: Literal["sorted", "frequency"] = Field("sorted", description="The order without `labels`.")
    vocab: InputPath | None = Field(None, description="Reuse a cache's vocab.json or NeuronBlocks' problem.pkl.")
    add_start_end: bool | None = Field(None, description="Wrap each input in <start> and <eos>.")
    max_length: PerInput | None = Field(None, description="Cut longer inputs to so many tokens.")
    fixed_length: PerInput | None = Field(None, description="Cut or pad to so many tokens.")
    min_length: int = Field(0, ge=0, le=MAX_LENGTH, description="Pad shorter inputs to so many tokens.")
    word_length: int | None = Field(None, ge=1, le=1024, description="Cut or pad each token to so many characters.")
    embeddings: InputPath | None = Field(None, description="Pretrained word vectors.")
    all_embedding_words: bool = Field(False, description="Add all their words to the vocabulary.")
    objective: Literal["masked", "causal"] | None = Field(None, description="For lm; masked if there is a mask token.")
    pack: bool = Field(False, description="For causal lm: fill each row with whole documents.")
    eos: bool = Field(False, description="For causal lm: end each document with the end token.")
    splits: dict[Name, TableSplit] = Field(min_length=1)
    augment: SerializeAsAny[Masking | Settings] = Field({}, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _only_masking_draws(cls, keys: dict[str, Any]) -> dict[str, Any]:
        if keys.get("task") == "lm" and keys.get("objective") != "causal":
            return keys
        if keys.get("augment"):
            raise ValueError('`augment` takes no keys: only `task = "lm"` with the masked objective draws anything')
        return keys | {"augment": Settings()}

    @model_validator(mode="before")
    @classmethod
    def _with_conf(cls, keys: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if info.context is None or not isinstance(keys.get("config"), str) or not keys["config"]:
            return keys
        supplied = read_conf(input_path(keys["config"], info)).keys
        if isinstance(name := keys.get("tokenizer", "words"), str) and name not in LIBRARIES:
            supplied = {
                key: value for key, value in supplied.items() if key not in (*HUB_REFUSES, "max_length", "fixed_length")
            }
        merged = supplied | keys
        if merged["tokenizer"] == "jieba" and "stopwords" not in keys and supplied["stopwords"]:
            raise ValueError("the conf has `remove_stopwords` with jieba, so set `stopwords` to a file of Chinese ones")
        return merged

    @field_validator("augment", mode="before")
    @classmethod
    def _as_masking(cls, keys: object) -> Settings:
        """Left to the union, a fault would be reported once for each member."""
        return keys if isinstance(keys, Settings) else Masking.model_validate(keys)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        check_splits(self.splits, self)
        check_combinations(self)
        for key, lengths in (("fixed_length", self.fixed_length or 0), ("min_length", self.min_length)):
            longest = max(lengths.values(), default=0) if isinstance(lengths, dict) else lengths
            check_sample_size({key: longest, "word_length": self.word_length or 1})
        return self

    @property
    def from_hub(self) -> bool:
        return self.tokenizer not in LIBRARIES

    @property
    def splitter(self) -> str:
        """The word tokenizer in effect. Tags and features are given for the text's own words."""
        return "space" if self.task == "tagging" or self.features else self.tokenizer

    @property
    def drops_stopwords(self) -> bool:
        return bool(self.stopwords) and not (self.task in ("tagging", "mrc") or self.features or self.bpe)

    @property
    def targets(self) -> list[str]:
        return [] if self.task == "lm" else self.target

    @property
    def has_labels(self) -> bool:
        return self.task in ("classification", "tagging")

    @property
    def wraps(self) -> bool:
        wanted = self.task != "tagging" if self.add_start_end is None else self.add_start_end
        return wanted and self.task != "mrc" and not self.from_hub

    @property
    def unit(self) -> str:
        return "bpe" if self.bpe else "word"

    @property
    def char_inputs(self) -> list[str]:
        return [name for name in self.inputs if self.chars is True or name in (self.chars or ())]
