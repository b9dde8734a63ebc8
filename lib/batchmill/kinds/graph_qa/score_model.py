"""The files of `score_model`, and the shard that scores nodes with it. Importing this loads no torch."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from batchmill.errors import InputError
from batchmill.kinds.graph_qa.subgraphs import NODES
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.hub import download, model_folder, repository_of
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.files import digest_file, digest_json
from batchmill.storage.remote_path import RemotePath, copied_folder, path_of
from batchmill.tokenizing import hub_tokenizer

LIBRARIES = (*hub_tokenizer.LIBRARIES, "torch")
WEIGHTS = "model*.safetensors"
FILE_PATTERNS = [*hub_tokenizer.FILE_PATTERNS, WEIGHTS, "model.safetensors.index.json"]
_IN_SUBFOLDERS = ["*/*"]


def _model_paths(folder: Path) -> list[Path]:
    if not any(folder.glob(WEIGHTS)):
        raise InputError(
            f"`score_model`: {folder} has no model.safetensors. Save a model there with `save_pretrained`."
        )
    return sorted(path for path in folder.iterdir() if any(map(path.match, FILE_PATTERNS)))


def model_files(name: str, inputs: Inputs) -> dict[str, InputFile]:
    folder = model_folder("score_model", name, inputs, FILE_PATTERNS, _IN_SUBFOLDERS)
    return {path.name: inputs.file(path) for path in _model_paths(folder)}


def model_digest(files: Mapping[str, InputFile]) -> str:
    return digest_json({name: file.digest for name, file in files.items()})


@functools.cache
def checked_folder(name: str, commit: str | None, digest: str) -> Path:
    """The model that a cache was built with, for new questions. Its files are hashed once in a process."""
    folder = path_of(name)
    if repository := repository_of(name):
        folder = download("score_model", f"{repository}@{commit}" if commit else name, FILE_PATTERNS, _IN_SUBFOLDERS)
    if digest_json({path.name: digest_file(path) for path in _model_paths(folder)}) != digest:
        raise InputError(f"`score_model`: {folder} has changed since the cache was built. Restore it, or build again.")
    return _loadable(_model_paths(folder))


def _loadable(paths: Sequence[Path]) -> Path:
    """The folder of these files, or of copies of them, since Transformers reads only local ones."""
    return copied_folder(paths) if isinstance(paths[0], RemotePath) else paths[0].parent


@shard("graph_qa.score_nodes")
def score_nodes(out: Output, *, nodes: Blob, concepts: Blob, model: Mapping[str, InputFile]) -> None:
    from batchmill.kinds.graph_qa import scoring
    from batchmill.ops.devices import find_device

    folder = _loadable([file.path for file in model.values()])
    scorer = scoring.load_scorer(folder, model_digest(model), find_device(out.device))
    for file in model.values():
        file.check_untouched()
    out.part(NODES, scoring.ranked(nodes.read(), concepts.view()["name"], scorer))
