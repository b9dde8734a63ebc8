"""Hugging Face tokenizers, from a folder or the Hub.

A tokenizer is keyed by its files and saved once, so that only that one shard imports Transformers.
"""

import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, ValidationInfo

from batchmill.errors import InputError, quoted
from batchmill.pipeline.store import Output
from batchmill.recipe import beside_recipe
from batchmill.sources.inputs import InputFile, Inputs

LIBRARIES = ("tokenizers", "transformers")
CONFIG_FILE, BACKEND_FILE = "tokenizer/tokenizer_config.json", "tokenizer/tokenizer.json"
# What a tokenizer may read; a model's weights and training state lie in the same folder.
FILE_PATTERNS = [
    *("config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab*.json", "vocab*.txt", "merges.txt", "*.model", "*.spm", "*.codes"),
]

File = TypeVar("File")

_last_backend: dict[tuple[str, bool], Any] = {}


def folder_or_hub_name(name: str, info: ValidationInfo) -> str:
    if info.context is None:  # read back from a manifest
        return name
    if name and (folder := beside_recipe(name, info)).is_dir():
        return str(folder)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or beside_recipe(name, info).exists():
        raise ValueError(f"is {quoted(name)}, which is neither a folder nor a name on the Hugging Face Hub")
    return name


TokenizerName = Annotated[str, AfterValidator(folder_or_hub_name)]


def source_files(name: str, inputs: Inputs) -> dict[str, InputFile]:
    """The tokenizer's files by name, downloaded if need be."""
    folder = Path(name) if Path(name).is_absolute() else _download(name)
    paths = sorted({path for pattern in FILE_PATTERNS for path in folder.glob(pattern) if path.is_file()})
    if not paths:
        raise InputError(f"`tokenizer`: {folder} holds no tokenizer. Save one there with `save_pretrained`.")
    return {path.name: inputs.file(path) for path in paths}


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=FILE_PATTERNS, ignore_patterns="*/*"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"`tokenizer`: {quoted(name)} is no folder beside the recipe, and the Hugging Face Hub did not give it "
            f"({str(error).strip().splitlines()[0]}). Check the name and the network, or name a folder."
        ) from None


def load_folder(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


@contextmanager
def loaded(files: Mapping[str, InputFile]) -> Iterator[Any]:
    """The Transformers tokenizer, made from copies of these files so that it can read nothing unkeyed."""
    origin = next(iter(files.values())).path.parent
    with tempfile.TemporaryDirectory() as folder:
        for name, file in files.items():
            Path(folder, name).write_bytes(file.read())
        try:
            tokenizer = load_folder(Path(folder))
        except Exception as error:  # a broken file raises almost anything, `Exception` itself included
            cause = " ".join(str(error).replace(folder, str(origin)).split())[:300]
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
        for path in sorted(Path(folder).iterdir()):
            out.file(f"tokenizer/{path.name}", path.read_bytes())
    _keep(tokenizer.backend_tokenizer, out.blobs[BACKEND_FILE].digest, tokenizer.split_special_tokens)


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
