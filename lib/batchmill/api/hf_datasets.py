"""A split as a `datasets.Dataset`.

Its rows are written once, to an Arrow file among those of `datasets`, and are mapped from there. `map` and `filter`
write beside a dataset's file, which is one more reason for it not to lie in the cache's folder.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import orjson
import pyarrow
from xxhash import xxh3_128_hexdigest

from batchmill.api.frozen_files import CORRECTIONS
from batchmill.api.unpadding import Arrays, has_text, unpadded
from batchmill.errors import InputError, MissingPackage
from batchmill.kind import KindContents
from batchmill.loading.served import Batch
from batchmill.storage.files import replacing

VERSION = 1  # raise it when the same batches give other rows
BATCH_SIZE = 64  # few, since a kind's batches may hold pictures too


def hf_dataset(contents: KindContents, split: str, batches: Iterable[Batch]) -> Any:
    """`batches` are the whole split in order. They are only read if the file is not there yet."""
    try:
        import datasets
    except ImportError as error:
        raise MissingPackage(
            f"`cache.hf_dataset` needs the package datasets ({error}). Run `pip install datasets`."
        ) from None

    manifest = contents.manifest
    # The digest leaves out the settings that only shape batches.
    identity = [VERSION, CORRECTIONS, manifest.digest, split, manifest.info, manifest.recipe.get("augment")]
    fingerprint = xxh3_128_hexdigest(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS))
    file = Path(datasets.config.HF_DATASETS_CACHE, "batchmill", fingerprint, "rows.arrow")
    if not file.exists():
        _write(file, _record_batches(contents, split, batches))
    return datasets.Dataset(datasets.table.MemoryMappedTable.from_file(str(file)), fingerprint=fingerprint)


def _record_batches(contents: KindContents, split: str, batches: Iterable[Batch]) -> Iterator[Any]:
    info = contents.manifest.info
    for batch in batches:
        arrays: Arrays = {key: values if isinstance(values, list) else values.numpy() for key, values in batch.items()}
        if not has_text(arrays, info):
            raise InputError(f"split `{split}` has no text, so it has no `hf_dataset`. Use `cache.dataset`.")
        yield pyarrow.record_batch(unpadded(arrays, contents.split(split).batch_keys, info))


def _write(file: Path, record_batches: Iterator[Any]) -> None:
    """Ranks may do this at once. Each writes the same rows, and the file appears whole."""
    first = next(record_batches)
    with (
        replacing(file) as draft,
        pyarrow.OSFile(str(draft), "wb") as sink,
        pyarrow.ipc.new_stream(sink, first.schema) as writer,
    ):
        for record_batch in chain([first], record_batches):
            writer.write_batch(record_batch)
