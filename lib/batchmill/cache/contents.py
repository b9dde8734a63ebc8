"""One version of a cache, as the loader and the kinds see it."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from pydantic import ValidationError

from batchmill import hub_tokenizer, piece_tokenizer
from batchmill.cache.checks import check
from batchmill.cache.columns import Array, map_file
from batchmill.cache.manifest import VOCAB_FILE, Manifest, NewerFormat, Split, Stored, find_manifest
from batchmill.cache.origins import Reject, read_rejects, trace
from batchmill.cache.table import Table
from batchmill.errors import CacheError, InputError, bullets, quoted
from batchmill.loading.arguments import sample_positions
from batchmill.recipe import Recipe
from batchmill.recipe_errors import explain, unknown_settings
from batchmill.registry import Kind, find_kind


class Contents:
    """Its tables and files are mapped from the start, so that `clean` cannot take them from under a reader."""

    def __init__(self, folder: Path, manifest: Manifest, path_of: Callable[[Stored], Path] | None = None) -> None:
        """`path_of` finds files that are not yet in the folder."""
        self.folder = folder
        self.manifest = manifest
        self._tables: dict[str, Table] = {}
        frozen = {file for epoch in manifest.frozen for file in epoch}
        self._mapped = {
            file.path: map_file(path_of(file) if path_of else folder / file.path)
            for file in manifest.stored()
            if file not in frozen
        }

    def __reduce__(self) -> tuple[Any, tuple[Path, str]]:
        """Another process opens this version anew, and is not sent its data."""
        return open_contents, (self.folder, self.manifest.digest)

    def data_of(self, file: Stored) -> Array:
        return self._mapped[file.path]

    def read(self, name: str) -> bytes:
        """One of the files that keep their names."""
        return self.data_of(self.manifest.files[name]).tobytes()

    @cached_property
    def kind(self) -> Kind:
        try:
            return find_kind(self.manifest.kind)
        except InputError:
            raise CacheError(
                f"{self.folder} is of kind {quoted(self.manifest.kind)}, which is not installed. "
                "Upgrade batchmill, or install the package that adds that kind."
            ) from None

    @cached_property
    def recipe(self) -> Recipe:
        try:
            return self.kind.recipe.model_validate(self.manifest.recipe)
        except ValidationError as error:
            if unknown := unknown_settings(error):  # the checksum was right, so they were written like this
                raise NewerFormat(
                    f"{self.folder} was built by a newer batchmill. Its recipe has what this one does not know:"
                    f"{bullets(unknown)}\nUpgrade batchmill, and the package of its kind if it has one."
                ) from None
            faults = bullets(explain(error, self.kind.recipe))
            raise CacheError(f"{self.folder} has a damaged recipe in its manifest:{faults}\nBuild it again.") from None

    @cached_property
    def tokenizer(self) -> Any:
        """Not the one that callers get, since they may change theirs."""
        return self.load_tokenizer()

    def load_tokenizer(self) -> Any:
        files = self.manifest.files
        if piece_tokenizer.MODEL_FILE in files:
            return piece_tokenizer.PieceTokenizer(self.read(piece_tokenizer.MODEL_FILE))
        if hub_tokenizer.CONFIG_FILE not in files:
            return None
        if (config := self.folder / files[hub_tokenizer.CONFIG_FILE].path).exists():
            return hub_tokenizer.load_folder(config.parent)
        # This version was cleaned away while it was open.
        return hub_tokenizer.load_saved({name: self.read(name) for name in hub_tokenizer.saved_files(files)})

    def tokenizer_backend(self) -> Any:
        """The Hugging Face tokenizer as shards use it."""
        read, saved = partial(self.read, hub_tokenizer.BACKEND_FILE), self.manifest.files[hub_tokenizer.BACKEND_FILE]
        return hub_tokenizer.backend(read, saved.digest, self.tokenizer.split_special_tokens)

    @cached_property
    def special_ids(self) -> Array:
        """What masking never chooses: the special tokens but the unknown one. A sentencepiece file's stay plain text.

        They are read from the saved files, since a loader should not have to import Transformers.
        """
        if hub_tokenizer.BACKEND_FILE not in self.manifest.files:
            return np.empty(0, np.int64)
        added = orjson.loads(self.read(hub_tokenizer.BACKEND_FILE))["added_tokens"]
        config = orjson.loads(self.read(hub_tokenizer.CONFIG_FILE))
        # In GPT-2 and CLIP, one token is the unknown one and also frames a text.
        unknown = {config.get("unk_token")} - {config.get("bos_token"), config.get("eos_token")}
        special = [token["id"] for token in added if token["special"] and token["content"] not in unknown]
        return np.array(special, np.int64)

    @cached_property
    def vocab(self) -> dict[str, list[str]]:
        """Not the one that callers get, either."""
        return self.load_vocab() or {}

    def load_vocab(self) -> dict[str, list[str]] | None:
        return orjson.loads(self.read(VOCAB_FILE)) if VOCAB_FILE in self.manifest.files else None

    def trace(self, split: str, position: int) -> list[dict[str, Any]]:
        (checked,) = sample_positions([position], split, self.split(split).samples).tolist()
        return trace(self.data_of, self.split(split).origins, checked)

    def rejects(self) -> Iterator[tuple[str, Reject]]:
        """Each with its split's name."""
        for name, split in self.manifest.splits.items():
            for located in split.rejects:
                columns = Table([(self.data_of(located.part), located.part.rows)]).read()
                yield from ((name, reject) for reject in read_rejects(columns, located.sources))

    def split(self, name: str) -> Split:
        if not isinstance(name, str) or name not in self.manifest.splits:
            raise InputError(f"{self.folder} has no split {quoted(name)}; it has {', '.join(self.manifest.splits)}")
        return self.manifest.splits[name]

    def table(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = Table([(self.data_of(part), part.rows) for part in self.manifest.tables[name]])
        return self._tables[name]


def open_contents(folder: Path, digest: str | None, verify: bool = False) -> Contents:
    manifest = find_manifest(folder, digest)
    check(folder, manifest, everything=verify)
    return Contents(folder, manifest)
