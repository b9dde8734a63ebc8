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
SPAN_COLUMNS = ("start_label", "end_label")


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
    keys: dict[str, Any]
    notes: Sequence[str]
    word_width: object  # what the model's first layer expects of pretrained vectors


def read_conf(path: Path) -> Conf:
    """Keys that do not shape batches are ignored."""
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise InputError(f"`config`: {path} is over 1 MiB, so it is no NeuronBlocks conf")
        check_json(data := path.read_bytes())
        conf = _File.model_validate(json.loads(data.decode("utf-8-sig")))
        types = _EmbeddingLayer.model_validate({"conf": conf.architecture[0].conf}).conf
        notes: list[str] = []
        keys = _table_keys(conf.inputs) | _input_keys(conf.inputs, types) | _text_keys(conf)
        keys |= _length_keys(conf, keys["task"], notes)
    except OSError as error:
        raise InputError(f"`config` names {path}, which cannot be read: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"`config`: {path} needs correcting:{bullets(explain(error, _File))}") from None
    except PastLimit as error:
        raise InputError(f"`config`: {path} {error}. Flatten it.") from None
    except ValueError as error:
        raise InputError(f"`config`: {path} is no usable NeuronBlocks conf: {error}") from None
    if keys["bpe"] or not keys["embeddings"]:
        keys |= {"embeddings": None, "all_embedding_words": keys["all_embedding_words"] and not keys["bpe"]}
    given = {key: value for key, value in keys.items() if value is not None}
    return Conf(given, [f"{path}: {note}" for note in notes], types["word"].dim if "word" in types else None)


def _table_keys(given: _Inputs) -> dict[str, Any]:
    if (task := TASKS.get(given.dataset_type.lower())) is None:
        raise ValueError(f"`dataset_type` is {quoted(given.dataset_type)}, not one of {', '.join(TASKS)}")
    paths = {name: given.data_paths.get(f"{name}_data_path") for name in SPLITS}
    splits: dict[str, dict[str, Any]] = {name: {"files": path} for name, path in paths.items() if path}
    if "predict" in splits and given.predict_file_header:
        splits["predict"]["columns"] = _in_order(given.predict_file_header)
    is_text = {column: column not in SPAN_COLUMNS for column in given.target}
    return {
        "task": task,
        "splits": splits or None,
        "columns": _in_order(given.file_header or given.predict_file_header or {}) or None,
        "header": given.file_with_col_header,
        "target": sorted(is_text, key=lambda c: (is_text[c], c == "end_label")) if task == "mrc" else given.target,
        "add_start_end": given.add_start_end_for_seq,
        "embeddings": given.data_paths.get("pre_trained_emb") or None,
        "all_embedding_words": given.involve_all_words_in_pretrained_emb,
        "label_order": "frequency",
        "max_bad_rows": 0.33,
    }


def _in_order(positions: Mapping[str, int]) -> list[str]:
    if sorted(positions.values()) != list(range(len(positions))):
        raise ValueError(f"a file header should number its columns from 0, without gaps, not {quoted(positions)}")
    return sorted(positions, key=positions.__getitem__)


def _input_keys(given: _Inputs, types: Mapping[str, _InputType]) -> dict[str, Any]:
    columns: dict[str, dict[str, str]] = {}
    for branch, names in given.model_inputs.items():
        for column in names:
            if (name := next((name for name, entry in types.items() if column in entry.cols), None)) is None:
                raise ValueError(f"the first layer does not embed the column `{column}` of `model_inputs`")
            if columns.setdefault(name, {}).setdefault(branch, column) != column:
                raise ValueError(f"the branch `{branch}` has two columns of the type `{name}`")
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


def _length_keys(conf: _File, task: str, notes: list[str]) -> dict[str, Any]:
    """As in NeuronBlocks, tagging ignores lengths, and any fixed length cancels all maximal ones."""
    if task == "tagging":
        return {}
    fixed, branches = dict(conf.training_params.fixed_lengths or {}), conf.inputs.model_inputs
    key, name = ("fixed_length", "fixed_lengths") if fixed else ("max_length", "max_lengths")
    lengths = fixed or conf.training_params.max_lengths or {}
    word_length = fixed.pop("word", None)
    notes += [f"`{name}.{other}` names no branch, so it is ignored" for other in lengths if other not in branches]
    return {
        key: {branch: length for branch, length in lengths.items() if branch in branches} or None,
        "word_length": word_length,
        "min_length": max(_windows(conf.architecture), default=0),
    }


def _windows(layers: Sequence[_Layer]) -> Iterator[int]:
    for layer in layers:
        if layer.layer in ("Conv", "ConvPooling"):
            window: Any = next((value for key, value in layer.conf.items() if "window" in key.lower()), [])
            for size in window if isinstance(window, list) else [window]:
                if not isinstance(size, int):
                    raise ValueError(f"a window of {layer.layer} is {quoted(size)}, not a whole number")
                yield size
