"""Reading the YAML that says where a corpus's files are."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from batchmill.errors import InputError, one_line, quoted
from batchmill.kinds.region_text.recipe import Split
from batchmill.recipe.file_keys import not_utf8
from batchmill.recipe.toml_file import MAX_RECIPE_BYTES
from batchmill.sources.inputs import Inputs
from batchmill.storage.nesting import PastLimit, parse_yaml
from batchmill.storage.paths import url_fault
from batchmill.storage.remote import is_url
from batchmill.storage.remote_path import RemotePath, named_url, path_of
from batchmill.tabular.cells import listed

FEATURE_FILE = "features.tsv"
LABEL_KEY, FEATURE_KEY = "image_label_path", "image_feature_path"
# The datasets that Oscar knows. A chunked one has a folder, with its own feature file, for each chunk of its pictures.
CHUNKED_DATASETS = ("googlecc", "sbu", "oi", "objects365", "tagoi")
UNCHUNKED_DATASETS = ("coco", "flickr30k", "gqa")

_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Folder:
    path: Path
    written: str  # as the YAML has it; a shard may know this, but not the location

    @classmethod
    def at(cls, base: Path, written: str) -> Self:
        if is_url(written):
            url = named_url(written)
            return cls(url, str(url))
        if isinstance(base, RemotePath) and not url_fault(written):
            return cls((base / written).resolve(), written)
        path = Path(os.path.realpath(base / os.path.expanduser(written)))  # noqa: PTH111 (never raises)
        if fault := url_fault(written) or not_utf8(path):
            raise InputError(f"a corpus YAML names {fault}")
        return cls(path, written)


@dataclass(frozen=True)
class Dataset:
    labels: Folder
    features: Folder
    is_chunked: bool


@dataclass(frozen=True)
class Corpus:
    yaml: Path
    tsv: Path
    datasets: Mapping[str, Dataset]


def read_corpus(split: Split, inputs: Inputs) -> Corpus:
    yaml = _Yaml(split.yaml, inputs)
    base = split.yaml.parent
    datasets = {}
    for written_name in yaml.text("corpus").split("_"):
        name = full_name(written_name.strip())
        features = Folder.at(path_of(split.data_dir) if split.data_dir else base, yaml.folder(FEATURE_KEY, name))
        labels = Folder.at(base, yaml.folder(LABEL_KEY, name))
        datasets[name] = Dataset(labels, features, _is_chunked(name, features))

    written = yaml.text("corpus_file")
    tsv = (
        named_url(written) if is_url(written) else Folder.at(base, str(Path(written).parent)).path / Path(written).name
    )
    if not tsv.is_file():
        raise InputError(
            f"{split.yaml}: `corpus_file` names {tsv}, which is no file; its path starts at the YAML's folder"
        )
    return Corpus(split.yaml, tsv, datasets)


def full_name(dataset: str) -> str:
    return "googlecc" if dataset == "cc" else dataset


def _is_chunked(dataset: str, features: Folder) -> bool:
    has_single_file = (features.path / FEATURE_FILE).exists()
    if dataset in UNCHUNKED_DATASETS:
        return False
    return dataset in CHUNKED_DATASETS or not has_single_file


class _Yaml:
    """A corpus YAML, whose values are checked as they are asked for."""

    def __init__(self, path: Path, inputs: Inputs) -> None:
        self._path = path
        self._values = _load_yaml(path, inputs)

    def text(self, key: str) -> str:
        return self._as_text(self._values.get(key), key)

    def folder(self, key: str, dataset: str) -> str:
        """This dataset's entry in the mapping under `key`."""
        by_dataset = self._values.get(key)
        if not isinstance(by_dataset, dict):
            raise InputError(f"{self._path} needs `{key}`, with a folder for each dataset; its keys are {self._keys()}")
        names = [name for name in by_dataset if full_name(str(name)) == dataset]
        folders = {self._as_text(by_dataset[name], f"{key}.{name}") for name in names}
        if len(folders) > 1:
            raise InputError(
                f"{self._path}: `{key}` has two folders for `{dataset}`; `cc` and `googlecc` are one dataset"
            )
        if not folders:
            others = listed([str(name) for name in by_dataset]) or "nothing"
            raise InputError(
                f"{self._path}: `corpus` names the dataset {quoted(dataset)}, and `{key}` has only {others}. "
                "Add its folder; `corpus` joins names with `_`."
            )
        return folders.pop()

    def _as_text(self, value: object, key: str) -> str:
        if value is None:
            raise InputError(f"{self._path} has no value for `{key}`; its keys are {self._keys()}")
        text = str(value).strip() if type(value) in (str, int) else ""
        if not text or _NUL_OR_SURROGATE.search(text):
            raise InputError(f"{self._path}: `{key}` should be one piece of text")
        return text

    def _keys(self) -> str:
        return listed(list(self._values))


def _load_yaml(path: Path, inputs: Inputs) -> dict[str, object]:
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path} is over 1 MiB, so it is no corpus YAML. `yaml` names the file with `corpus_file`.")
    data = inputs.file(path).read()
    try:
        values = parse_yaml(data)
    except PastLimit as error:
        raise InputError(f"{path} {error}. Keep only the keys that describe the corpus.") from None
    except Exception as error:  # a value that does not fit its tag raises almost anything
        raise InputError(f"{path} is not valid YAML: {one_line(str(error))}") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} should have the keys `corpus`, `corpus_file`, `{LABEL_KEY}` and `{FEATURE_KEY}`")
    return {str(key): value for key, value in values.items()}
