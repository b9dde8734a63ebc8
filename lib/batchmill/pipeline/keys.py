"""A shard's key: its function, its arguments by content, and the versions that shape its result."""

import dataclasses
import functools
import importlib.metadata
from typing import NamedTuple

import numpy as np
import orjson

from batchmill.pipeline.stage import Aside, Shard, Stage, shard_id
from batchmill.pipeline.store import STORE_VERSION, Blob, BlobRange, Snapshot
from batchmill.sources.inputs import InputFile, Span
from batchmill.sources.keyed_rows import Excerpt
from batchmill.sources.row_groups import RowGroups
from batchmill.storage.files import digest_bytes

Read = Blob | InputFile | Span | Excerpt | RowGroups  # an argument that stands for data on disk

library_version = functools.cache(importlib.metadata.version)


class KeyAndReads(NamedTuple):
    key: str
    reads: list[Read]  # the input files and earlier results among the shard's arguments


def key_and_reads(stage: Stage, shard: Shard) -> KeyAndReads:
    reads: list[Read] = []

    def content_noting_reads(value: object) -> object:
        if isinstance(value, Read):
            reads.append(value)
        elif isinstance(value, BlobRange):
            reads.append(value.blob)
        return _content(value)

    identity = [
        STORE_VERSION,
        shard_id(shard.func),
        stage.version,
        {name: library_version(name) for name in stage.libraries},
        shard.args,
        shard.keywords,
    ]
    options = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS
    key = digest_bytes(orjson.dumps(identity, default=content_noting_reads, option=options))
    return KeyAndReads(key, reads)


def _content(value: object) -> object:
    """What stands in the key for an argument that JSON cannot hold."""
    if isinstance(value, Read | BlobRange | Snapshot):
        return value.digest
    if isinstance(value, Aside):
        return None
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, digest_bytes(value.tobytes())]
    if isinstance(value, tuple):  # a named one, which counts as a plain one
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # This refuses a plain path too, since the key would then hold the file's location and not its content.
    raise TypeError(f"a {type(value).__name__} cannot be an argument of a shard")
