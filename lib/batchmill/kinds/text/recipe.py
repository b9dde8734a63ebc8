"""The keys of a text recipe: the forms that their values may take, and which keys go together."""

from collections.abc import Iterable, Iterator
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

from batchmill.errors import BadRow, quoted, suggest
from batchmill.kinds.text.conf import read_conf
from batchmill.recipe import InputPath, Name, Recipe, Settings
from batchmill.recipe.file_keys import input_path
from batchmill.recipe.settings import check_sample_size
from batchmill.tabular.cells import cell_of
from batchmill.tabular.options import Reading, TableSplit, check_splits
from batchmill.tokenizing.hub_tokenizer import folder_or_hub_name
from batchmill.tokenizing.words import splitters

Task = Literal["classification", "multi_label", "regression", "tagging", "mrc", "lm"]
PASSAGE = "passage"  # the input of mrc that holds the answer
TRAIN, PREDICT = "train", "predict"  # the splits whose names have a meaning
MAX_LENGTH = 1 << 20
POSITION_KEYS = ("start_positions", "end_positions")  # of an mrc answer, in a batch
WINDOW_ROWS_KEY = "overflow_to_sample_mapping"  # from `encode` with `stride`, under the name that tokenizers give it

_WORD_TOKENIZERS = splitters.LIBRARIES.keys()
_WORD_ONLY_KEYS = (
    *("min_count", "max_vocab", "vocab_splits", "vocab", "chars", "features", "bpe", "stopwords"),
    *("embeddings", "all_embedding_words", "add_start_end", "min_length", "word_length"),
)
_LENGTH_KEYS = ("max_length", "fixed_length")
_BATCH_KEY_SUFFIXES = ("word", "bpe", "char", "length", "labels", "text", "offsets")  # as in `question.length`
_HUB_BATCH_KEYS = ("input_ids", "attention_mask", "token_type_ids", *POSITION_KEYS)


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


def _per_input(value: object) -> object:
    numbers = value.values() if isinstance(value, dict) else [value]
    if not all(type(number) is int and 1 <= number <= MAX_LENGTH for number in numbers):
        raise ValueError(f"should be a number from 1 to {MAX_LENGTH}, or a table of them by input, not {quoted(value)}")
    return value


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
PerInput = Annotated[int | dict[str, int], BeforeValidator(_per_input)]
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
            about_words = (*_WORD_ONLY_KEYS, *_LENGTH_KEYS)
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
        _check_combinations(self)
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


# Which keys go together. A key that could not take effect is an error, so that none is silently ignored.


def _check_combinations(recipe: TextRecipe) -> None:
    tokenizer_faults = _hub_faults(recipe) if recipe.from_hub else _word_faults(recipe)
    faults = [*_task_faults(recipe), *tokenizer_faults, *_unknown_names(recipe), *_batch_key_faults(recipe)]
    if faults:
        raise ValueError(faults[0])


def _given(recipe: TextRecipe, keys: Iterable[str]) -> list[str]:
    """Those of the keys that differ from their defaults."""
    return [key for key in keys if getattr(recipe, key) != type(recipe).model_fields[key].default]


def _task_faults(recipe: TextRecipe) -> Iterator[str]:
    unused = ["target"] if recipe.task == "lm" else ["objective", "pack", "eos"]
    if not recipe.has_labels:
        unused += ["labels", "unlabelled"]
    if recipe.task != "mrc":
        unused.append("unanswerable")
    if recipe.task not in ("mrc", "tagging"):
        unused.append("stride")
    if recipe.task != "multi_label":
        unused.append("label_separator")
    for key in _given(recipe, unused):
        yield f'`{key}` does not apply to `task = "{recipe.task}"`'
    if recipe.has_label_columns and not recipe.answer_by_text:
        for key in _given(recipe, ["labels", "label_order", "label_separator"]):
            yield f"`{key}` does not apply to several columns of 0 and 1: the labels are those of `target`, in order"
    if recipe.task == "mrc" and "passage" not in recipe.inputs:
        yield 'mrc needs an input named `passage`, such as `inputs = { question = "question", passage = "context" }`'
    if recipe.task == "mrc" and len(recipe.target) not in (2, 3):
        yield '`target` of mrc should name two or three columns, such as ["start", "end", "answer"]'
    if recipe.task != "mrc" and recipe.answer_by_text:
        yield '`target` with `start` and `text` is for `task = "mrc"`'
    if recipe.task == "lm" and not recipe.from_hub:
        yield '`task = "lm"` needs a Hugging Face `tokenizer`, such as "openai-community/gpt2"'
    if recipe.task == "lm" and len(recipe.inputs) > 1:
        yield '`task = "lm"` takes one input'
    if recipe.objective == "masked":
        for key in _given(recipe, ["pack", "eos"]):
            yield f'`{key}` is for `objective = "causal"`'
    if recipe.pack and any(split.over(recipe).carry for split in recipe.splits.values()):
        yield "`carry` does not go with `pack`, where a sample holds several rows"
    if listed_twice := set(recipe.labels or ()) & set(recipe.unlabelled):
        yield f"`labels` and `unlabelled` both have {quoted(min(listed_twice))}"
    if both := set(recipe.inputs.values()) & set(recipe.targets):
        yield f"the column `{min(both)}` is both an input and a target"


def _hub_faults(recipe: TextRecipe) -> Iterator[str]:
    for key in _given(recipe, _WORD_ONLY_KEYS):
        yield f"`{key}` does not apply to a Hugging Face tokenizer, which brings its own vocabulary and special tokens"
    if len(recipe.inputs) > 2:
        yield "a Hugging Face tokenizer takes one input or a pair; `inputs` has more"
    if recipe.stride is not None and recipe.task == "tagging" and len(recipe.inputs) > 1:
        yield "`stride` takes one input for tagging"
    for key in _LENGTH_KEYS:
        if isinstance(getattr(recipe, key), dict):
            yield f"`{key}` is one number with a Hugging Face tokenizer: the whole row's tokens, special ones included"


def _word_faults(recipe: TextRecipe) -> Iterator[str]:
    if recipe.stride is not None:
        yield '`stride` needs a Hugging Face `tokenizer`, such as "google-bert/bert-base-uncased"'
    if recipe.bpe:
        for key in _given(recipe, ["chars", "features", "embeddings"]):
            yield f"`{key}` needs whole words, so it does not go with `bpe`"
        if recipe.task in ("tagging", "mrc"):
            yield f"{recipe.task} needs whole words, so it does not go with `bpe`"
    if recipe.unanswerable and recipe.add_start_end is False:
        yield "`unanswerable` points at <start>, so it does not go with `add_start_end = false`"
    if recipe.all_embedding_words and not recipe.embeddings:
        yield "`all_embedding_words` needs `embeddings`"


def _unknown_names(recipe: TextRecipe) -> Iterator[str]:
    by_input = {key: getattr(recipe, key) for key in (*_LENGTH_KEYS, "chars")}
    by_input |= {f"features.{feature}": columns for feature, columns in recipe.features.items()}
    for key, value in by_input.items():
        names = value if isinstance(value, dict | list) else ()
        for name in names:
            if name not in recipe.inputs:
                yield f"`{key}` names `{name}`, which is no input; {suggest(name, recipe.inputs)}"
    for name in recipe.vocab_splits or ():
        if name not in recipe.splits:
            yield f"`vocab_splits` names `{name}`, which is no split; {suggest(name, recipe.splits)}"


def _batch_key_faults(recipe: TextRecipe) -> Iterator[str]:
    """Features and targets lend their names to batch keys, which must not clash."""
    for feature, columns in recipe.features.items():
        if feature in _BATCH_KEY_SUFFIXES or "." in feature:
            yield f"a feature cannot be named `{feature}`; batches use that name, or it has a dot"
        if not columns:
            yield f"`features.{feature}` is empty"
    taken = {f"{name}.{suffix}" for name in recipe.inputs for suffix in (*_BATCH_KEY_SUFFIXES, *recipe.features)}
    if recipe.from_hub and len(recipe.targets) > 1:  # a single target becomes `labels`
        taken.update(_HUB_BATCH_KEYS)
    if recipe.stride is not None and len(recipe.targets) > 1:
        taken.update(("first_word", WINDOW_ROWS_KEY))
    targets = recipe.targets
    if recipe.has_label_columns:  # together they become `labels`
        targets = []
    elif recipe.answer_by_text:  # only the text keeps its name
        taken.update(POSITION_KEYS)
        targets = targets[1:]
    elif recipe.from_hub and recipe.task == "mrc":  # the first two become `start_positions` and `end_positions`
        targets = targets[2:]
    for column in targets:
        if column in taken:
            yield f"the target `{column}` has the name of another batch key; rename that column"
