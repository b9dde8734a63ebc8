"""The keys of a text recipe, and the forms that their values may take."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from batchmill.errors import BadRow, quoted
from batchmill.kinds.text.combinations import LENGTH_KEYS, WORD_ONLY_KEYS, check_combinations
from batchmill.kinds.text.conf import read_conf
from batchmill.kinds.text.names import PASSAGE
from batchmill.recipe import InputPath, Name, Recipe, Settings
from batchmill.recipe.file_keys import input_path
from batchmill.recipe.lengths import MAX_LENGTH, per_input
from batchmill.recipe.settings import check_sample_size
from batchmill.tabular.cells import cell_of
from batchmill.tabular.options import Reading, TableSplit, check_splits
from batchmill.tokenizing.hub_tokenizer import folder_or_hub_name
from batchmill.tokenizing.words import splitters

Task = Literal["classification", "multi_label", "regression", "tagging", "mrc", "lm"]

_WORD_TOKENIZERS = splitters.LIBRARIES.keys()


# Values that may be written in several ways, each brought to one form.


def _names(value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f"should be a name in quotes, or a list of them, not {quoted(value)}")
    return _distinct(names)


def _distinct(items: list[str]) -> list[str]:
    seen: set[str] = set()
    for item in items:
        if item in seen:
            raise ValueError(f"has {quoted(item)} twice")
        seen.add(item)
    return items


def _target(value: object) -> object:
    if not isinstance(value, dict):
        return _names(value)
    if value.keys() != {"start", "text"} or not all(isinstance(name, str) for name in value.values()):
        raise ValueError(
            'as a table should name just two columns, as in { start = "answer_start", text = "answer_text" }. '
            'An answer with an end is a list, such as ["start", "end", "answer"]'
        )
    start, text = _names([value["start"], value["text"]])
    return {"start": start, "text": text}


def _inputs(value: object) -> object:
    return value if isinstance(value, dict) else {name: name for name in _names(value)}


def _chars(value: object) -> object:
    return value if isinstance(value, bool) or value == [] else _names(value)


def _stopwords(value: object, info: ValidationInfo) -> object:
    return value if isinstance(value, bool) else input_path(value, info)


def _labels(value: Any) -> object:
    try:
        labels = cell_of(value, "labels") if isinstance(value, list) else None
    except BadRow:
        labels = None
    if not labels:
        raise ValueError(f"should be a list of labels, not {quoted(value)}")
    return _distinct([label.strip() for label in labels])


def _unlabelled(value: Any) -> object:
    try:
        values = cell_of(value if isinstance(value, list) else [value], "unlabelled")
    except BadRow:
        raise ValueError(f'should be a list of values, such as [-1, "?"], not {quoted(value)}') from None
    return [spelling.strip() for spelling in values or ()]


def _tokenizer(name: str, info: ValidationInfo) -> str:
    if name not in _WORD_TOKENIZERS and name.lower() in _WORD_TOKENIZERS:
        raise ValueError(f"is {quoted(name)}; did you mean `{name.lower()}`?")
    return name if name in _WORD_TOKENIZERS else folder_or_hub_name(name, info)


Names = Annotated[list[str], BeforeValidator(_names)]
Target = Annotated[list[str] | dict[str, str], BeforeValidator(_target)]
InputColumns = Annotated[dict[str, str], BeforeValidator(_inputs), Field(min_length=1)]
Chars = Annotated[bool | list[str], BeforeValidator(_chars)]
PerInput = Annotated[int | dict[str, int], BeforeValidator(per_input)]
Stopwords = Annotated[bool | Path, BeforeValidator(_stopwords)]
Labels = Annotated[list[str], BeforeValidator(_labels)]
Unlabelled = Annotated[list[str], BeforeValidator(_unlabelled)]
AnyTokenizer = Annotated[str, AfterValidator(_tokenizer)]


class Masking(Settings):
    mask_prob: float = Field(0.15, gt=0, le=1, description="The chance that a token is predicted.")
    whole_word: bool = Field(False, description="Predict all pieces of a word together.")


class TextRecipe(Reading, Recipe):
    config: InputPath | None = Field(None, description="A NeuronBlocks conf, which supplies the keys not given here.")
    task: Task = Field("classification", description="What the model predicts.")
    inputs: InputColumns = Field({"text": "text"}, description="The columns that the model reads.")
    target: Target = Field(["label"], description="The columns to predict; for mrc, [start, end] or {start, text}.")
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
    label_separator: str | None = Field(None, min_length=1, description="For multi_label: what parts a cell's labels.")
    vocab: InputPath | None = Field(None, description="Reuse a cache's vocab.json or NeuronBlocks' problem.pkl.")
    add_start_end: bool | None = Field(None, description="Wrap each input in <start> and <eos>.")
    max_length: PerInput | None = Field(None, description="Cut longer inputs to so many tokens.")
    fixed_length: PerInput | None = Field(None, description="Cut or pad to so many tokens.")
    min_length: int = Field(0, ge=0, le=MAX_LENGTH, description="Pad shorter inputs to so many tokens.")
    word_length: int | None = Field(None, ge=1, le=1024, description="Cut or pad each token to so many characters.")
    embeddings: InputPath | None = Field(None, description="Pretrained word vectors.")
    all_embedding_words: bool = Field(False, description="Add all their words to the vocabulary.")
    unanswerable: bool = Field(False, description="For mrc: keep questions without an answer.")
    stride: int | None = Field(None, ge=0, le=MAX_LENGTH, description="Make windows that share so many tokens.")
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
        is_from_manifest = info.context is None  # and so has the conf's keys already
        if is_from_manifest or not isinstance(keys.get("config"), str) or not keys["config"]:
            return keys
        supplied = read_conf(input_path(keys["config"], info)).keys
        tokenizer = keys.get("tokenizer", "words")
        if isinstance(tokenizer, str) and tokenizer not in _WORD_TOKENIZERS:
            about_words = (*WORD_ONLY_KEYS, *LENGTH_KEYS)
            supplied = {key: value for key, value in supplied.items() if key not in about_words}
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
        """Whether the tokenizer is a Hugging Face one, and not a word tokenizer."""
        return self.tokenizer not in _WORD_TOKENIZERS

    @property
    def splitter(self) -> str:
        """The word tokenizer in effect. Tags and features are given for the text's own words."""
        return "space" if self.task == "tagging" or self.features else self.tokenizer

    @property
    def drops_stopwords(self) -> bool:
        return bool(self.stopwords) and not (self.task in ("tagging", "mrc") or self.features or self.bpe)

    @property
    def targets(self) -> list[str]:
        if isinstance(self.target, dict):
            return list(self.target.values())
        return [] if self.task == "lm" else self.target

    @property
    def answer_by_text(self) -> bool:
        """Whether an mrc answer is a start and a text, with no column for its end."""
        return isinstance(self.target, dict)

    @property
    def target_may_be_empty(self) -> bool:
        """Whether an empty cell is a target like any other."""
        return self.unanswerable or (self.task == "multi_label" and not self.has_label_columns)

    @property
    def may_lack_answer(self) -> bool:
        """Whether an mrc sample may point at its first token, for want of an answer in its passage or its window."""
        return self.task == "mrc" and (self.unanswerable or self.stride is not None)

    @property
    def has_labels(self) -> bool:
        return self.task in ("classification", "multi_label", "tagging")

    @property
    def has_label_columns(self) -> bool:
        """Whether each target is a column of 0 and 1, whose name is a label."""
        return self.task == "multi_label" and len(self.target) > 1

    @property
    def listed_labels(self) -> list[str] | None:
        """The labels by id, if the recipe settles them."""
        return self.targets if self.has_label_columns else self.labels

    @property
    def wraps(self) -> bool:
        """Whether each input stands between <start> and <eos>."""
        if self.from_hub:
            return False
        if self.task == "mrc":  # a question without an answer points at <start>
            return self.unanswerable
        return self.task != "tagging" if self.add_start_end is None else self.add_start_end

    @property
    def unit(self) -> str:
        return "bpe" if self.bpe else "word"

    @property
    def char_inputs(self) -> list[str]:
        if isinstance(self.chars, bool):
            return list(self.inputs) if self.chars else []
        return [name for name in self.inputs if name in self.chars]

    @property
    def passage_input(self) -> int | None:
        """For mrc, the passage's position among the inputs."""
        return list(self.inputs).index(PASSAGE) if self.task == "mrc" else None

    @property
    def has_crf_labels(self) -> bool:
        """Whether <pad>, <start> and <eos> are among the tags, as a CRF needs them."""
        return self.task == "tagging" and not self.from_hub
