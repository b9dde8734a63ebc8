"""The tables and files of one version of a cache."""

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import orjson

from batchmill.cache import memory
from batchmill.cache.checks import check
from batchmill.cache.local_files import LocalFiles
from batchmill.cache.manifest import (
    TOKENIZER_CONFIG_FILE,
    TOKENIZER_FILE,
    VOCAB_FILE,
    Located,
    Manifest,
    Split,
    Stored,
    find_manifest,
)
from batchmill.cache.origins import Reject, read_rejects
from batchmill.cache.remote_files import RemoteFiles
from batchmill.cache.stream_counts import value_counts
from batchmill.cache.table_parts import CheckedParts, UncheckedParts
from batchmill.cache.windows import LENGTH, STREAM_COLUMN, Windows
from batchmill.columns.arrays import Array
from batchmill.columns.layout import Layout
from batchmill.columns.table import Table
from batchmill.errors import InputError, quoted


class SplitReject(NamedTuple):
    split: str
    reject: Reject


class Contents:
    """Whatever it gives comes from files that were hashed first, unless it was made by `at_random`."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        path_of: Callable[[Stored], Path] | None = None,
        sound: Collection[str] = (),
        remote_files: RemoteFiles | None = None,
    ) -> None:
        """`LocalFiles` explains `path_of` and `sound`. With `remote_files`, the folder is their local copy."""
        self.folder = folder
        self.manifest = manifest
        self.remote_files = remote_files
        self.place: Path | str = str(remote_files.remote) if remote_files else folder  # as users name the cache
        self.files = remote_files or LocalFiles(folder, manifest, sound, path_of)
        self._tables: dict[str, Table] = {}
        self._unchecked_tables: dict[str, Table] = {}
        self._unchecked_names: Collection[str] = ()

    def split(self, name: str) -> Split:
        if not isinstance(name, str) or name not in self.manifest.splits:
            raise InputError(f"{self.place} has no split {quoted(name)}; it has {', '.join(self.manifest.splits)}")
        return self.manifest.splits[name]

    def table(self, name: str) -> Table:
        if name in self._unchecked_names:
            return self._unchecked_tables[name]
        if name not in self._tables:
            self._tables.setdefault(name, self._new_table(name))
        return self._tables[name]

    def _new_table(self, name: str) -> Table:
        parts = CheckedParts(self.files, self.manifest.tables[name])
        if not self.remote_files:
            return Table(parts)
        table = Table(parts, Layout.from_first(parts, self.bytes_of(name)))
        self.remote_files.tables.append(weakref.ref(table))
        if name in self.manifest.splits and (column := self.manifest.info.get(STREAM_COLUMN)):
            is_alone = len(table.layout.forms) == 1
            table.set_value_counts(column, value_counts(self.remote_files, self.manifest, name, column, is_alone))
        return table

    def is_at_hand(self, table: str) -> bool:
        """Whether all of it can be read without waiting for more than one download."""
        files, parts = self.remote_files, self.manifest.tables[table]
        return not files or all(files.copy.has(part.path) for part in parts[1:])

    def column(self, table: str, name: str) -> Array:
        """All of one dense column. Remote parts are fetched side by side."""
        if not self.remote_files:
            return self.table(table).column(name)
        with closing(self.files.expect(self.manifest.tables[table], self.bytes_of(table))) as ahead:
            ahead.reach(0)
            return self.table(table).column(name)

    def checked(self) -> Self:
        """The contents that `at_random` was called on, or their like."""
        return self._with_unchecked(()) if self._unchecked_names else self

    def at_random(self, tables: Collection[str]) -> Self:
        """The same contents, but these tables are read page by page, and hashing them is left to the caller."""
        if not isinstance(self.files, LocalFiles):  # remote parts are hashed as they arrive
            return self
        for name in set(tables) - self._unchecked_tables.keys():
            parts = UncheckedParts(self.files, self.manifest.tables[name], self.fit_memory(tables))
            self._unchecked_tables[name] = Table(parts, self.table(name).layout)
        return self._with_unchecked(tables)

    def _with_unchecked(self, tables: Collection[str]) -> Self:
        twin = object.__new__(type(self))  # `copy` would open the version anew, as a pickle does
        vars(twin).update(vars(self), _unchecked_names=tables)
        return twin

    def release(self, table: str, part: int) -> None:
        """A loader is done with this part for now."""
        if table in self._tables:
            self._tables[table].close(part)
        self.files.release(self.manifest.tables[table][part])

    def fit_memory(self, tables: Collection[str]) -> bool:
        return sum(map(self.bytes_of, tables)) <= memory.memory_bytes()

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
        return self.files.open(file)

    def read(self, name: str) -> bytes:
        """One of the files that keep their names, such as the tokenizer's."""
        return self.data_of(self.manifest.files[name]).tobytes()

    def rejects(self) -> Iterator[SplitReject]:
        """The bad rows that the build left out."""
        for name, split in self.manifest.splits.items():
            yield from self.left_out(name, split.rejects)

    def dropped(self) -> Iterator[SplitReject]:
        """The rows that cleaning left out on purpose."""
        for name, split in self.manifest.splits.items():
            yield from self.left_out(name, split.dropped)

    def left_out(self, split: str, parts: Sequence[Located]) -> Iterator[SplitReject]:
        """The rows in some of a split's `rejects` or `dropped`."""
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
    manifest = find_manifest(folder, digest)
    return Contents(folder, manifest, sound=check(folder, manifest, verify))
