"""Frozen epochs: stages that follow any kind's own, and write the loader's batches as files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import orjson

from batchmill.cache.manifest import Lineage, Manifest
from batchmill.columns.parts import serialize_tensors
from batchmill.errors import InputError, suggest
from batchmill.kind import KindContents
from batchmill.loading.state import STREAMS_VERSION
from batchmill.pipeline.publish import describe
from batchmill.pipeline.stage import CacheSpec, Facts, Plan, Results, Shard, Stage, shard
from batchmill.pipeline.store import Output, Snapshot, Store
from batchmill.recipe import Recipe
from batchmill.registry import find_kind

SIZE, FROZEN = "batch frozen size", "batch frozen"
FILE_BYTES, FILE_BATCHES, MEASURED_BATCHES = 64 << 20, 256, 8
CORRECTIONS = 1  # raise it when a loader gives other batches from the same cache and the same draws
VERSION = STREAMS_VERSION + CORRECTIONS
_NO_LINEAGE = Lineage(built_at="", prefect_run=None, inputs=[], stages=[], libraries={})


def with_frozen_epochs(plan: Plan, recipe: Recipe, store: Store) -> Plan:
    if (freeze := recipe.freeze) is None:
        return plan
    splits = list(getattr(recipe, "splits", ()))
    if splits and freeze.split not in splits:
        raise InputError(f"`freeze.split` names no split of the recipe; {suggest(freeze.split, splits)}")

    def loading(results: Results) -> dict[str, Any]:
        manifest, _ = describe(recipe, plan.draft(results), _NO_LINEAGE)
        saved = store.put([orjson.dumps(manifest.model_dump(mode="json"))], rows=0)
        settings = freeze.model_dump(exclude={"epochs"}) | {"augment": recipe.augment.model_dump(mode="json")}
        # The digest leaves the tokenizer's files out, and they say which tokens masking passes over.
        settings["files"] = {name: file.digest for name, file in manifest.files.items()}
        return {"snapshot": Snapshot(manifest.digest, saved), "settings": settings}

    def shards(results: Results) -> Iterator[Shard]:
        measured, write = results[SIZE][0].facts, partial(freeze_batches, **loading(results))
        count = min(FILE_BYTES // measured["batch_bytes"] + 1, FILE_BATCHES)
        for epoch in range(freeze.epochs):
            for first in range(0, measured["batches"], count):
                stop = min(first + count, measured["batches"])
                yield partial(write, epoch=epoch, first=first, stop=stop, batch_bytes=measured["batch_bytes"])

    def draft(results: Results) -> CacheSpec:
        files, count = [receipt.blobs["batches"] for receipt in results[FROZEN]], len(results[FROZEN]) // freeze.epochs
        return replace(plan.draft(results), frozen=[files[at : at + count] for at in range(0, len(files), count)])

    needs = [stage.name for stage in plan.stages]
    stages = [
        Stage(SIZE, "batch", lambda results: [partial(measure, **loading(results))], needs, VERSION),
        Stage(FROZEN, "batch", shards, [*needs, SIZE], VERSION, expected_bytes=_expected_bytes),
    ]
    return Plan([*plan.stages, *stages], draft)


def _expected_bytes(shard: Shard) -> int:
    return int((shard.keywords["stop"] - shard.keywords["first"]) * shard.keywords["batch_bytes"])


def _loader(out: Output, snapshot: Snapshot, settings: Mapping[str, Any]) -> Any:
    # Imported here, as planning a build must not load torch.
    from batchmill.loading.loader import Loader
    from batchmill.loading.request import Collator

    manifest = Manifest.model_validate_json(snapshot.manifest.read_bytes())
    unpublished = KindContents(out.store.folder, manifest, find_kind, lambda file: out.store.path_of(file.digest))
    collator = Collator(unpublished, settings["split"], True, settings["seed"], out.device)
    return Loader(collator, settings["batch_size"], shuffle=True, world_size=1, threads=0)


@shard("batchmill.pipeline.freezing.measure")
def measure(out: Output, *, snapshot: Snapshot, settings: Mapping[str, Any]) -> Facts:
    loader, sizes = _loader(out, snapshot, settings), list[int]()
    for batch in islice(loader, MEASURED_BATCHES):
        sizes.append(sum(map(len, _serialized([batch]))))
        if sum(sizes) > FILE_BYTES:
            break
    return {"batches": len(loader), "batch_bytes": sum(sizes) // len(sizes)}


@shard("batchmill.pipeline.freezing.freeze_batches")
def freeze_batches(
    out: Output, *, snapshot: Snapshot, settings: Mapping[str, Any], epoch: int, first: int, stop: int, batch_bytes: int
) -> Facts:
    loader = _loader(out, snapshot, settings)
    loader.load_state_dict(loader.state_dict() | {"epoch": epoch, "cursor": first * settings["batch_size"]})
    out.blobs["batches"] = out.store.put(_serialized(list(islice(loader, stop - first))), rows=stop - first)
    return {}


def _serialized(batches: Sequence[Mapping[str, Any]]) -> list[memoryview]:
    values = {f"{number}/{key}": value for number, batch in enumerate(batches) for key, value in batch.items()}
    texts = {name: orjson.dumps(value).decode() for name, value in values.items() if isinstance(value, list)}
    return serialize_tensors(
        ((name, value.cpu().numpy()) for name, value in values.items() if name not in texts), texts
    )
