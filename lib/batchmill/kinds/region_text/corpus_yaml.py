"""The corpus YAML: which datasets a split uses, and where their files are."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchmill.errors import InputError, quoted
from batchmill.kinds.region_text.recipe import Split
from batchmill.recipe.file_keys import not_utf8
from batchmill.recipe.toml_file import MAX_RECIPE_BYTES
from batchmill.sources.inputs import Inputs
from batchmill.storage.nesting import PastLimit, parse_yaml
from batchmill.storage.paths import url_fault
from batchmill.tabular.cells import listed

FEATURE_FILE = "features.tsv"
LABEL_KEY, FEATURE_KEY = "image_label_path", "image_feature_path"
IS_CHUNKED = dict.fromkeys(["googlecc", "sbu", "oi", "objects365", "tagoi"], True)
IS_CHUNKED |= dict.fromkeys(["coco", "flickr30k", "gqa"], False)


def full_name(dataset: str) -> str:
    return "googlecc" if dataset == "cc" else dataset


@dataclass(frozen=True)
class Folder:
    path: Path
    written: str  # as the YAML has it; a shard may know this, and not the location

    @classmethod
    def at(cls, base: Path, written: str) -> "Folder":
        path = Path(os.path.realpath(base / os.path.expanduser(written)))  # noqa: PTH111 (never raises)
        if fault := url_fault(written) or not_utf8(path):
            raise InputError(f"a corpus YAML names {fault}")
        return cls(path, written)


@dataclass(frozen=True)
class Dataset:
    labels: Folder
    features: Folder
    chunked: bool


@dataclass(frozen=True)
class Corpus:
    yaml: Path
    file: Path
    datasets: Mapping[str, Dataset]


def read_corpus(split: Split, inputs: Inputs) -> Corpus:
    path, folder = split.yaml, split.yaml.parent
    keys, datasets = _load(path, inputs), {}
    for name in (full_name(name.strip()) for name in _text(path, keys.get("corpus"), "corpus", keys).split("_")):
        features = Folder.at(Path(split.data_dir or folder), _path_of(path, keys, FEATURE_KEY, name))
        chunked = IS_CHUNKED.get(name, not (features.path / FEATURE_FILE).exists())
        datasets[name] = Dataset(Folder.at(folder, _path_of(path, keys, LABEL_KEY, name)), features, chunked)
    written = Path(_text(path, keys.get("corpus_file"), "corpus_file", keys))
    file = Folder.at(folder, str(written.parent)).path / written.name
    if not file.is_file():
        raise InputError(f"{path}: `corpus_file` names {file}, which is no file; its path starts at the YAML's folder")
    return Corpus(path, file, datasets)


def _load(path: Path, inputs: Inputs) -> dict[str, Any]:
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is over 1 MiB, so it is no corpus YAML. `yaml` names the file with `corpus_file`.")
    data = inputs.file(path).read()
    try:
        keys = parse_yaml(data)
    except PastLimit as error:
        raise InputError(f"{path} {error}. Keep only the keys that describe the corpus.") from None
    except Exception as error:  # a value that does not fit its tag raises almost anything
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from None
    if not isinstance(keys, dict):
        raise InputError(f"{path} should have the keys `corpus`, `corpus_file`, `{LABEL_KEY}` and `{FEATURE_KEY}`")
    return {str(key): value for key, value in keys.items()}


def _text(path: Path, value: object, key: str, beside: Mapping[str, Any]) -> str:
    if value is None:
        raise InputError(f"{path} has no value for `{key}`; its keys are {listed(list(beside))}")
    if type(value) not in (str, int) or not str(value).strip() or re.search("[\0\ud800-\udfff]", str(value)):
        raise InputError(f"{path}: `{key}` should be one piece of text")
    return str(value).strip()


def _path_of(path: Path, keys: Mapping[str, Any], key: str, dataset: str) -> str:
    if not isinstance(paths := keys.get(key), dict):
        raise InputError(f"{path} needs `{key}`, with a folder for each dataset; its keys are {listed(list(keys))}")
    found = {
        _text(path, folder, f"{key}.{name}", keys) for name, folder in paths.items() if full_name(str(name)) == dataset
    }
    if len(found) > 1:
        raise InputError(f"{path}: `{key}` has two folders for `{dataset}`; `cc` and `googlecc` are one dataset")
    if not found:
        raise InputError(
            f"{path}: `corpus` names the dataset {quoted(dataset)}, and `{key}` has only "
            f"{listed(list(map(str, paths))) or 'nothing'}. Add its folder; `corpus` joins names with `_`."
        )
    return found.pop()
