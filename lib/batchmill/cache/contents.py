"""The tables and files of one version of a cache."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from batchmill.cache.checks import checked_manifest
from batchmill.cache.manifest import TOKENIZER_CONFIG_FILE, TOKENIZER_FILE, VOCAB_FILE, Located, Manifest, Split, Stored
from batchmill.cache.origins import Reject, read_rejects
from batchmill.cache.windows import LENGTH, STREAM_COLUMN, Windows
from batchmill.columns.arrays import Array
from batchmill.columns.parts import map_file
from batchmill.columns.table import Table
from batchmill.errors import InputError, quoted


class SplitReject(NamedTuple):
    split: str
    reject: Reject


class Contents:
    """All files but frozen batches are mapped from the start, so that `clean` cannot take them from under a reader."""

    def __init__(self, folder: Path, manifest: Manifest, path_of: Callable[[Stored], Path] | None = None) -> None:
        """`path_of` finds files that are not yet in the folder."""
        self.folder = folder
        self.manifest = manifest
        self._tables: dict[str, Table] = {}
        self._mapped: dict[str, Array] = {}
        frozen = {file for epoch in manifest.frozen for file in epoch}
        for file in manifest.stored():
            if file not in frozen:
                self._mapped[file.path] = map_file(path_of(file) if path_of else folder / file.path)

    def split(self, name: str) -> Split:
        if not isinstance(name, str) or name not in self.manifest.splits:
            raise InputError(f"{self.folder} has no split {quoted(name)}; it has {', '.join(self.manifest.splits)}")
        return self.manifest.splits[name]

    def table(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = Table([(self.data_of(part), part.rows) for part in self.manifest.tables[name]])
        return self._tables[name]

    def bytes_of(self, table: str) -> int:
        return sum(part.size for part in self.manifest.tables[table])

    def windows(self, split: str, length: int | None = None, separate_documents: bool = False) -> Windows | None:
        """The split's samples under these options. None in a cache whose samples are simply its rows."""
        self.split(split)
        info = self.manifest.info
        if STREAM_COLUMN not in info:
            if length or separate_documents:
                option = "length" if length else "separate_documents"
                raise InputError(
                    f"`{option}` is for a stream of tokens, such as the kind `corpus` makes. "
                    f"The samples of this cache, of kind `{self.manifest.kind}`, were fixed by its recipe."
                )
            return None
        length = length or info[LENGTH]
        values = int(self.table(split).value_starts(info[STREAM_COLUMN])[-1])
        return Windows(info[STREAM_COLUMN], length, separate_documents, values // length)

    def samples(self, split: str) -> int:
        """How many a loader gives by default."""
        windows = self.windows(split)
        return windows.count if windows else self.split(split).samples

    def data_of(self, file: Stored) -> Array:
        return self._mapped[file.path]

    def read(self, name: str) -> bytes:
        """One of the files that keep their names, such as the tokenizer's."""
        return self.data_of(self.manifest.files[name]).tobytes()

    def rejects(self) -> Iterator[SplitReject]:
        """The bad rows that the build left out."""
        for name, split in self.manifest.splits.items():
            yield from self._left_out(name, split.rejects)

    def dropped(self) -> Iterator[SplitReject]:
        """The rows that cleaning left out on purpose."""
        for name, split in self.manifest.splits.items():
            yield from self._left_out(name, split.dropped)

    def _left_out(self, split: str, parts: Sequence[Located]) -> Iterator[SplitReject]:
        for located in parts:
            columns = Table([(self.data_of(located.part), located.part.rows)]).read()
            for reject in read_rejects(columns, located.sources, self.data_of):
                yield SplitReject(split, reject)

    @cached_property
    def vocab(self) -> dict[str, list[str]]:
        """The library's own copy. Users get another from `load_vocab`, since they may change theirs."""
        return self.load_vocab() or {}

    def load_vocab(self) -> dict[str, list[str]] | None:
        return orjson.loads(self.read(VOCAB_FILE)) if VOCAB_FILE in self.manifest.files else None

    @cached_property
    def special_ids(self) -> Array:
        """The ids that masking never chooses: those of all special tokens except the unknown token.

        They are read from the saved files, since a loader should not have to import Transformers. A sentencepiece model
        needs none, because a special token that is written in a text stays plain text there.
        """
        if TOKENIZER_FILE not in self.manifest.files:
            return np.empty(0, np.int64)
        added = orjson.loads(self.read(TOKENIZER_FILE))["added_tokens"]
        config = orjson.loads(self.read(TOKENIZER_CONFIG_FILE))
        # In GPT-2 and CLIP, the unknown token also starts or ends a text, so there it must not be masked either.
        maskable = {config.get("unk_token")} - {config.get("bos_token"), config.get("eos_token")}
        special = [token["id"] for token in added if token["special"] and token["content"] not in maskable]
        return np.array(special, np.int64)


def open_contents(folder: Path, digest: str | None, verify: bool = False) -> Contents:
    """Contents without their kind. Released pickles call this; programs use `batchmill.open`."""
    return Contents(folder, checked_manifest(folder, digest, verify))
