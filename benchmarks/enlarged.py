"""Large caches that are made from a small real one, without the time that building them would take."""

from pathlib import Path

import numpy as np

from batchmill.api.opening import open_version
from batchmill.cache.manifest import CURRENT, PARTS, Source, Stored, find_manifest
from batchmill.columns.arrays import Columns, Ragged
from batchmill.columns.parts import serialize
from batchmill.pipeline.publish import publish
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, SplitSpec
from batchmill.pipeline.store import Store
from batchmill.storage.files import digest_bytes, seal

PART_TOKENS = 25_000_000  # as in a real build


def write_part(cache: Path, columns: Columns) -> Stored:
    pieces, rows = serialize(columns)
    data = b"".join(pieces)
    digest = digest_bytes(data)
    path = f"{PARTS}/{digest}.safetensors"
    (cache / path).write_bytes(data)
    return Stored(path=path, digest=digest, size=len(data), rows=rows)


def change_manifest(cache: Path, **fields: object) -> None:
    changed = find_manifest(cache).model_copy(update=fields)
    (cache / CURRENT).write_bytes(seal(changed.model_dump(mode="json")))


def enlarge_corpus(real: Path, folder: Path, tokens: int) -> Path:
    """A cache of at least so many tokens, without tokenizing them. Each part is its own draw of the real documents."""
    contents = open_version(real, None)
    manifest = contents.manifest
    documents = contents.table("train").read()["ids"]
    views = np.split(documents.values, documents.offsets[1:-1])
    rows_in_part = int(min(tokens, PART_TOKENS) / documents.lengths.mean())
    store = Store(folder / ".store")
    rng = np.random.default_rng(0)
    parts, origins = [], []
    total = 0
    while total < tokens:
        rows = rng.integers(len(documents), size=rows_in_part)
        ids = Ragged.from_rows([views[row] for row in rows], documents.values.dtype)
        parts.append(store.put(*serialize({"ids": ids})))
        places = store.put(*serialize({"source": np.zeros_like(rows), "number": rows + 1}))
        origins.append(LocatedBlob(places, [Source(file="train.jsonl")]))
        total += len(ids.values)
    split = SplitSpec(rows_in_part * len(parts), manifest.splits["train"].batch_keys, origins, rejects=[])
    files = {name: store.put([contents.read(name)], rows=0) for name in manifest.files}
    spec = CacheSpec(manifest.info | {"tokens": {"train": total}}, {"train": split}, {"train": parts}, files)
    publish(folder / "cache", contents.recipe, spec, manifest.lineage)
    return folder / "cache"
