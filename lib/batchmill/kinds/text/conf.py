"""A NeuronBlocks conf, as the recipe keys that it stands for."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from batchmill.errors import InputError, bullets, quoted
from batchmill.recipe.explaining import explain
from batchmill.recipe.toml_file import MAX_RECIPE_BYTES
from batchmill.storage.nesting import PastLimit, check_json

TASKS = {"classification": "classification", "regression": "regression", "sequence_tagging": "tagging", "mrc": "mrc"}
SPLITS = ("train", "valid", "test", "predict")
SPAN_COLUMNS = ("start_label", "end_label")  # of an mrc answer
MAX_BAD_ROWS = 0.33


# The parts of a conf that shape batches, with NeuronBlocks' names and defaults. Its other keys are ignored.


class _Inputs(BaseModel):
    dataset_type: str
    data_paths: dict[str, str | None] = {}
    file_header: dict[str, int] = {}
    predict_file_header: dict[str, int] | None = None
    file_with_col_header: bool = False
    model_inputs: dict[str, list[str]]
    target: list[str] = ["label"]
    add_start_end_for_seq: bool = False
    involve_all_words_in_pretrained_emb: bool = False


class _Vocabulary(BaseModel):
    min_word_frequency: int = 3
    max_vocabulary: int = 800_000


class _Training(BaseModel):
    tokenizer: str | None = None
    text_preprocessing: list[str] = []
    vocabulary: _Vocabulary = _Vocabulary()
    max_lengths: dict[str, int] | None = None
    fixed_lengths: dict[str, int] | None = None


class _Layer(BaseModel):
    layer: str = ""
    conf: dict[str, Any] = {}


class _InputType(BaseModel):
    cols: list[str]
    dim: Any = None
    bpe_path: str | None = None


class _EmbeddingLayer(BaseModel):
    conf: dict[str, _InputType]


class _File(BaseModel):
    language: str = "english"
    inputs: _Inputs
    training_params: _Training = _Training()
    architecture: list[_Layer] = Field(min_length=1)


@dataclass(frozen=True)
class Conf:
    keys: dict[str, Any]  # as a recipe's file would give them
    notes: Sequence[str]
    word_width: object  # what the model's first layer expects of pretrained vectors


def read_conf(path: Path) -> Conf:
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise InputError(f"`config`: {path} is over 1 MiB, so it is no NeuronBlocks conf")
        data = path.read_bytes()
        check_json(data)
        return _translated(_File.model_validate(json.loads(data.decode("utf-8-sig"))), path)
    except OSError as error:
        raise InputError(f"`config` names {path}, which cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"`config`: {path} needs correcting:{bullets(explain(error, _File))}") from None
    except PastLimit as error:
        raise InputError(f"`config`: {path} {error}. Flatten it.") from None
    except ValueError as error:
        raise InputError(f"`config`: {path} is no usable NeuronBlocks conf: {error}") from None


def _translated(conf: _File, path: Path) -> Conf:
    input_types = _EmbeddingLayer.model_validate({"conf": conf.architecture[0].conf}).conf
    keys = _table_keys(conf.inputs) | _input_keys(conf.inputs, input_types) | _text_keys(conf)
    notes = []
    if keys["task"] != "tagging":  # NeuronBlocks ignores lengths there
        length_keys, notes_on_lengths = _length_keys(conf)
        keys |= length_keys
        notes = [f"{path}: {note}" for note in notes_on_lengths]
    if keys["bpe"]:  # pretrained vectors are for whole words
        keys |= {"embeddings": None, "all_embedding_words": False}
    return Conf(
        keys={key: value for key, value in keys.items() if value is not None},
        notes=notes,
        word_width=input_types["word"].dim if "word" in input_types else None,
    )


def _table_keys(given: _Inputs) -> dict[str, Any]:
    if (task := TASKS.get(given.dataset_type.lower())) is None:
        raise ValueError(f"`dataset_type` is {quoted(given.dataset_type)}, not one of {', '.join(TASKS)}")
    paths = {name: given.data_paths.get(f"{name}_data_path") for name in SPLITS}
    splits: dict[str, dict[str, Any]] = {name: {"files": path} for name, path in paths.items() if path}
    if "predict" in splits and given.predict_file_header:
        splits["predict"]["columns"] = _in_order(given.predict_file_header)
    return {
        "task": task,
        "splits": splits or None,
        "columns": _in_order(given.file_header or given.predict_file_header or {}) or None,
        "header": given.file_with_col_header,
        "target": _span_first(given.target) if task == "mrc" else given.target,
        "add_start_end": given.add_start_end_for_seq,
        "embeddings": given.data_paths.get("pre_trained_emb") or None,
        "all_embedding_words": given.involve_all_words_in_pretrained_emb,
        "label_order": "frequency",
        "max_bad_rows": MAX_BAD_ROWS,
    }


def _span_first(targets: Sequence[str]) -> list[str]:
    """A conf lists mrc targets in any order. A recipe has the start, the end, and then the answer's text."""
    span = [column for column in SPAN_COLUMNS if column in targets]
    return list(dict.fromkeys([*span, *targets]))


def _in_order(positions: Mapping[str, int]) -> list[str]:
    if sorted(positions.values()) != list(range(len(positions))):
        raise ValueError(f"a file header should number its columns from 0, without gaps, not {quoted(positions)}")
    return sorted(positions, key=positions.__getitem__)


def _input_keys(given: _Inputs, types: Mapping[str, _InputType]) -> dict[str, Any]:
    """A conf's branch is a recipe's input. Each input type besides `word`, `bpe` and `char` is a feature."""
    columns = _columns_by_type(given, types)
    unit = "bpe" if "bpe" in columns else "word"
    inputs = columns.pop(unit, {})
    if inputs.keys() != given.model_inputs.keys() or "word" in columns:
        raise ValueError("every branch of `model_inputs` needs one column of the type `word`, or every one of `bpe`")
    if unit == "bpe" and not types["bpe"].bpe_path:
        raise ValueError("the type `bpe` needs a `bpe_path`")
    return {
        "inputs": inputs,
        "bpe": types["bpe"].bpe_path if unit == "bpe" else None,
        "chars": list(columns.pop("char", {})) or None,
        "features": columns,
    }


def _columns_by_type(given: _Inputs, types: Mapping[str, _InputType]) -> dict[str, dict[str, str]]:
    """By input type, and then by branch."""
    columns: dict[str, dict[str, str]] = {}
    for branch, branch_columns in given.model_inputs.items():
        for column in branch_columns:
            input_type = _type_of(column, types)
            by_branch = columns.setdefault(input_type, {})
            if by_branch.get(branch, column) != column:
                raise ValueError(f"the branch `{branch}` has two columns of the type `{input_type}`")
            by_branch[branch] = column
    return columns


def _type_of(column: str, types: Mapping[str, _InputType]) -> str:
    for name, input_type in types.items():
        if column in input_type.cols:
            return name
    raise ValueError(f"the first layer does not embed the column `{column}` of `model_inputs`")


def _text_keys(conf: _File) -> dict[str, Any]:
    training = conf.training_params
    if training.tokenizer not in (None, "nltk", "jieba"):
        raise ValueError(f"`tokenizer` is {quoted(training.tokenizer)}, not nltk or jieba")
    return {
        "tokenizer": training.tokenizer or ("jieba" if conf.language.lower() == "chinese" else "nltk"),
        "fix_width": "DBC2SBC" in training.text_preprocessing,
        "fix_unicode": "unicode_fix" in training.text_preprocessing,
        "stopwords": "remove_stopwords" in training.text_preprocessing,
        "min_count": training.vocabulary.min_word_frequency,
        "max_vocab": training.vocabulary.max_vocabulary,
    }


def _length_keys(conf: _File) -> tuple[dict[str, Any], list[str]]:
    """The keys, and notes on them. As in NeuronBlocks, any fixed length cancels all maximal ones."""
    training = conf.training_params
    if training.fixed_lengths:
        recipe_key, conf_key = "fixed_length", "fixed_lengths"
        lengths = dict(training.fixed_lengths)
        word_length = lengths.pop("word", None)
    else:
        recipe_key, conf_key = "max_length", "max_lengths"
        lengths = training.max_lengths or {}
        word_length = None
    branches = conf.inputs.model_inputs
    keys = {
        recipe_key: {branch: length for branch, length in lengths.items() if branch in branches} or None,
        "word_length": word_length,
        "min_length": max(_window_sizes(conf.architecture), default=0),
    }
    notes = [f"`{conf_key}.{name}` names no branch, so it is ignored" for name in lengths if name not in branches]
    return keys, notes


def _window_sizes(layers: Sequence[_Layer]) -> Iterator[int]:
    """Of the convolutions. An input must be at least as long as each of them."""
    for layer in layers:
        if layer.layer in ("Conv", "ConvPooling"):
            window: object = next((value for key, value in layer.conf.items() if "window" in key.lower()), [])
            sizes = window if isinstance(window, list) else [window]
            for size in sizes:
                if not isinstance(size, int):
                    raise ValueError(f"a window of {layer.layer} is {quoted(size)}, not a whole number")
                yield size
