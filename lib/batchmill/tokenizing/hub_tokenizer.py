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
from batchmill.errors import InputError, one_line, quoted
from batchmill.pipeline.store import Output
from batchmill.recipe.file_keys import beside_recipe
from batchmill.sources.hub import model_folder, repository_of
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.remote_path import RemotePath
from batchmill.tokenizing import transformers4

LIBRARIES = ("tokenizers", "transformers")
CONFIG_FILE = TOKENIZER_CONFIG_FILE
BACKEND_FILE = TOKENIZER_FILE
SAVED_PREFIX = "tokenizer/"  # of its files in a cache
# What a tokenizer may read. Nothing else is taken, as a model's weights and training state lie in the same folder.
FILE_PATTERNS = [
    *("config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab*.json", "vocab*.txt", "merges.txt", "*.model", "*.spm", "*.codes"),
    *("chat_template.jinja", "additional_chat_templates/*.jinja"),
]
# In the Hub's client, * also matches a slash. So these keep the patterns above out of other folders.
_IN_OTHER_FOLDERS = ["*/*.json", "*/*.txt", "*/*.model", "*/*.spm", "*/*.codes"]
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")  # such as owner/name@revision
_STAND_IN_COMMIT = "0" * 40  # the files' content is keyed, so the commit that they came from must not matter

File = TypeVar("File")

_last_backend: dict[tuple[str, bool], Any] = {}  # at most one, by its digest and `split_special_tokens`


def folder_or_hub_name(name: str, info: ValidationInfo) -> str:
    """Validate a recipe's key. A folder beside the recipe wins, and becomes its absolute path."""
    if info.context is None:  # read back from a manifest
        return name
    if name:
        path = beside_recipe(name, info)
        if path.is_dir() or (isinstance(path, RemotePath) and path.is_web):  # listing that says what is wrong
            return str(path)
        if _HUB_NAME.fullmatch(name) and not path.exists():
            return name
    raise ValueError(f"is {quoted(name)}, which is neither a folder nor a name on the Hugging Face Hub")


TokenizerName = Annotated[str, AfterValidator(folder_or_hub_name)]


@dataclass(frozen=True)
class TokenizerSource:
    """All that shapes a tokenizer. Transformers repairs some by their name on the Hub, so that name counts too."""

    files: Mapping[str, InputFile]  # by their paths in the tokenizer's folder
    hub_name: str | None


def source_files(name: str, inputs: Inputs) -> TokenizerSource:
    """From a folder's absolute path, or a Hub name that may end in `@revision`."""
    folder = model_folder("tokenizer", name, inputs, FILE_PATTERNS, _IN_OTHER_FOLDERS)
    return TokenizerSource(_files_in(folder, inputs), hub_name=repository_of(name))


def _files_in(folder: Path, inputs: Inputs) -> dict[str, InputFile]:
    matches = {path for pattern in FILE_PATTERNS for path in folder.glob(pattern)}
    paths = sorted(path for path in matches if path.is_file())
    if not any(path.parent == folder for path in paths):
        raise InputError(f"`tokenizer`: {folder} holds no tokenizer. Save one there with `save_pretrained`.")
    return {path.relative_to(folder).as_posix(): inputs.file(path) for path in paths}


@contextmanager
def loaded(source: TokenizerSource) -> Iterator[Any]:
    """The Transformers tokenizer, made from copies of the files so that it can read nothing unkeyed."""
    origin = source.hub_name or min(file.path.parent for file in source.files.values())  # for messages
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if source.hub_name:  # laid out as the Hub's client caches it, so that it loads by its name
            folder = folder / f"models--{source.hub_name.replace('/', '--')}" / "snapshots" / _STAND_IN_COMMIT
        for name, file in source.files.items():
            _write(folder / name, file.read())
        try:
            tokenizer = _load_by_name(source.hub_name, Path(scratch)) if source.hub_name else load_folder(folder)
        except Exception as error:  # a broken file raises almost anything, `Exception` itself included
            cause = one_line(str(error).replace(str(folder), str(origin)))
            raise InputError(f"`tokenizer`: Transformers cannot load {origin}: {cause}") from None
        _check_usable(tokenizer, origin)
        yield tokenizer


def load_folder(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _load_by_name(hub_name: str, hub_cache: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(
        hub_name, revision=_STAND_IN_COMMIT, cache_dir=hub_cache, local_files_only=True, trust_remote_code=False
    )


def _check_usable(tokenizer: Any, origin: str | Path) -> None:
    # Without its vocabulary file, Transformers silently makes a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise InputError(f"`tokenizer`: {origin} has no vocabulary. Add its tokenizer.json or vocabulary files.")
    if not tokenizer.is_fast:
        raise InputError(f"`tokenizer`: {origin} is a {type(tokenizer).__name__}, which has no tokenizer.json form")


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def save(out: Output, tokenizer: Any) -> None:
    """Write the tokenizer's files as a shard's result. Its backend is kept for the next shards of this process."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file():
                out.file(SAVED_PREFIX + path.relative_to(folder).as_posix(), path.read_bytes())
    _prepare_and_keep(tokenizer.backend_tokenizer, out.blobs[BACKEND_FILE].digest, tokenizer.split_special_tokens)


def saved_files(files: Mapping[str, File]) -> dict[str, File]:
    """Those of a shard's or a cache's files that `save` wrote."""
    return {name: file for name, file in files.items() if name.startswith(SAVED_PREFIX)}


def load_saved(files: Mapping[str, bytes]) -> Any:
    """Load what `save` wrote, from the files' bytes."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            _write(Path(folder, name), data)
        return load_saved_folder(Path(folder, CONFIG_FILE).parent)


def load_saved_folder(folder: Path) -> Any:
    """Load what `save` wrote, with whichever Transformers the training script needs."""
    from transformers import __version__

    return transformers4.load(folder) if __version__.startswith("4.") else load_folder(folder)


def backend(read: Callable[[], bytes], digest: str, split_special_tokens: bool) -> Any:
    """The tokenizer of a saved tokenizer.json, set to neither pad nor cut. It loads slowly, so the last one is kept."""
    from tokenizers import Tokenizer

    if (kept := _last_backend.get((digest, split_special_tokens))) is not None:
        return kept
    return _prepare_and_keep(Tokenizer.from_buffer(read()), digest, split_special_tokens)


def _prepare_and_keep(tokenizer: Any, digest: str, split_special_tokens: bool) -> Any:
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = split_special_tokens
    _last_backend.clear()
    _last_backend[digest, split_special_tokens] = tokenizer
    return tokenizer
