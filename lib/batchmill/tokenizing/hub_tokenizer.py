"""Hugging Face tokenizers, from a folder or the Hub.

A tokenizer is keyed by its files and saved once, so that only that one shard imports Transformers.
"""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ValidationInfo

from batchmill.cache.manifest import TOKENIZER_CONFIG_FILE, TOKENIZER_FILE
from batchmill.errors import InputError, quoted
from batchmill.pipeline.store import Output
from batchmill.recipe.file_keys import beside_recipe
from batchmill.sources.inputs import InputFile, Inputs

LIBRARIES = ("tokenizers", "transformers")
CONFIG_FILE, BACKEND_FILE = TOKENIZER_CONFIG_FILE, TOKENIZER_FILE
# What a tokenizer may read; a model's weights and training state lie in the same folder.
FILE_PATTERNS = [
    *("config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab*.json", "vocab*.txt", "merges.txt", "*.model", "*.spm", "*.codes"),
    *("chat_template.jinja", "additional_chat_templates/*.jinja"),
]
_IN_OTHER_FOLDERS = ["*/*.json", "*/*.txt", "*/*.model", "*/*.spm", "*/*.codes"]  # the client's * matches a slash
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")
_STAND_IN_COMMIT = "0" * 40  # the files' content is keyed, so the commit that they came from must not matter

File = TypeVar("File")

_last_backend: dict[tuple[str, bool], Any] = {}


def folder_or_hub_name(name: str, info: ValidationInfo) -> str:
    if info.context is None:  # read back from a manifest
        return name
    if name and (folder := beside_recipe(name, info)).is_dir():
        return str(folder)
    if not _HUB_NAME.fullmatch(name) or beside_recipe(name, info).exists():
        raise ValueError(f"is {quoted(name)}, which is neither a folder nor a name on the Hugging Face Hub")
    return name


TokenizerName = Annotated[str, AfterValidator(folder_or_hub_name)]


@dataclass(frozen=True)
class TokenizerSource:
    """All that shapes a tokenizer. Transformers repairs some by their name on the Hub, so that name counts too."""

    files: Mapping[str, InputFile]  # by their paths in the tokenizer's folder
    hub_name: str | None


def source_files(name: str, inputs: Inputs) -> TokenizerSource:
    """From a folder's absolute path, or a Hub name that may end in `@revision`."""
    hub_name, folder = None, Path(name)
    if not folder.is_absolute():
        hub_name, folder = name.partition("@")[0], _download(name)
        inputs.hub_commits[name] = folder.name
    paths = sorted({path for pattern in FILE_PATTERNS for path in folder.glob(pattern) if path.is_file()})
    if not any(path.parent == folder for path in paths):
        raise InputError(f"`tokenizer`: {folder} holds no tokenizer. Save one there with `save_pretrained`.")
    return TokenizerSource({path.relative_to(folder).as_posix(): inputs.file(path) for path in paths}, hub_name)


def _download(name: str) -> Path:
    """The folder, which is named for the commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    repository, _, revision = name.partition("@")
    try:
        with disable_progress_bars():
            folder = snapshot_download(
                repository, revision=revision or None, allow_patterns=FILE_PATTERNS, ignore_patterns=_IN_OTHER_FOLDERS
            )
    except (OSError, ValueError) as error:
        raise InputError(
            f"`tokenizer`: {quoted(name, 120)} is no folder beside the recipe, and the Hugging Face Hub did not give "
            f"it ({str(error).strip().splitlines()[0]}). Check the name and the network, or name a folder."
        ) from None
    return Path(folder)


def load_folder(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _copy(source: TokenizerSource, folder: Path) -> None:
    for name, file in source.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(file.read())


def _load_copy(folder: Path, hub_name: str | None, cache: Path) -> Any:
    from transformers import AutoTokenizer

    if hub_name is None:
        return load_folder(folder)
    return AutoTokenizer.from_pretrained(
        hub_name, revision=_STAND_IN_COMMIT, cache_dir=cache, local_files_only=True, trust_remote_code=False
    )


@contextmanager
def loaded(source: TokenizerSource) -> Iterator[Any]:
    """The Transformers tokenizer, made from copies of the files so that it can read nothing unkeyed."""
    origin = source.hub_name or min(file.path.parent for file in source.files.values())
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if source.hub_name:  # laid out as the Hub's client caches it, so that it loads by its name
            folder = folder / f"models--{source.hub_name.replace('/', '--')}" / "snapshots" / _STAND_IN_COMMIT
        _copy(source, folder)
        try:
            tokenizer = _load_copy(folder, source.hub_name, Path(scratch))
        except Exception as error:  # a broken file raises almost anything, `Exception` itself included
            cause = " ".join(str(error).replace(str(folder), str(origin)).split())[:300]
            raise InputError(f"`tokenizer`: Transformers cannot load {origin}: {cause}") from None
        # Without its vocabulary file, Transformers silently makes a tokenizer to which every word is unknown.
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            raise InputError(f"`tokenizer`: {origin} has no vocabulary. Add its tokenizer.json or vocabulary files.")
        if not tokenizer.is_fast:
            raise InputError(f"`tokenizer`: {origin} is a {type(tokenizer).__name__}, which has no tokenizer.json form")
        yield tokenizer


def save(out: Output, tokenizer: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                out.file(f"tokenizer/{path.relative_to(folder).as_posix()}", path.read_bytes())
    _keep(tokenizer.backend_tokenizer, out.blobs[BACKEND_FILE].digest, tokenizer.split_special_tokens)


def load_saved(files: Mapping[str, bytes]) -> Any:
    """From what `save` wrote, where that lies in no folder."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        return load_folder(Path(folder, CONFIG_FILE).parent)


def saved_files(files: Mapping[str, File]) -> dict[str, File]:
    return {name: file for name, file in files.items() if name.startswith("tokenizer/")}


def backend(read: Callable[[], bytes], digest: str, split_special_tokens: bool) -> Any:
    """A saved tokenizer.json, set to neither pad nor cut. It loads slowly, so the last one is kept."""
    from tokenizers import Tokenizer

    if (kept := _last_backend.get((digest, split_special_tokens))) is not None:
        return kept
    return _keep(Tokenizer.from_buffer(read()), digest, split_special_tokens)


def _keep(tokenizer: Any, digest: str, split_special_tokens: bool) -> Any:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = split_special_tokens
    _last_backend.clear()
    _last_backend[digest, split_special_tokens] = tokenizer
    return tokenizer
