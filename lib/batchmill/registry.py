"""What a kind provides, and the one place where the engine finds it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError, quoted, suggest

if TYPE_CHECKING:
    import torch

    from batchmill.cache.columns import Array
    from batchmill.cache.contents import Contents
    from batchmill.loading.request import Batch, Request
    from batchmill.pipeline.stage import Plan
    from batchmill.recipe import Recipe
    from batchmill.report.measures import Measures
    from batchmill.report.samples import Shown
    from batchmill.sources.inputs import Inputs

ENTRY_POINT_GROUP = "batchmill.kinds"
EXAMPLES = Path(__file__).parent / "examples"
BUNDLED = {
    "text": "batchmill.kinds.text.kind:KIND",
    "graph_qa": "batchmill.kinds.graph_qa.kind:KIND",
    "region_text": "batchmill.kinds.region_text.kind:KIND",
    "visual_dialog": "batchmill.kinds.visual_dialog.kind:KIND",
    "image_text": "batchmill.kinds.image_text.kind:KIND",
}

Exported = Mapping[str, Callable[[Path], None] | Path]  # by name: a file's writer, or the folder that a link leads to


@dataclass(frozen=True)
class Kind:
    """A family of datasets. Importing one should not import torch."""

    recipe: type[Recipe]
    plan: Callable[[Any, Inputs], Plan]
    collate: Callable[[Request], Batch]
    example: Path  # a folder with a recipe.toml
    encode: Callable[[Contents, Sequence[Mapping[str, Any]], torch.device], Batch] | None = None
    decode: Callable[[Contents, Any, Batch | None], Any] | None = None
    padded: bool = False  # collation gets ragged columns as matrices, padded with zeros
    check_augment: Callable[[Contents, str, Any], None] | None = None  # refuses settings that a split cannot serve
    lengths: Callable[[Contents, str, Array], Array | None] | None = None  # of these samples, to bucket by
    # A CPU's shortcut for many batches of this size at once: a job for each, or None. The request has no `rows`.
    in_bulk: Callable[[Request, int], Iterator[Callable[[], Batch]] | None] | None = None
    export: Callable[[Contents], Exported] | None = None
    measure: Callable[[Contents, str, Array], Measures] | None = None  # these samples, for a report
    show: Callable[[Contents, Batch], Shown] | None = None  # a batch of one sample, for people


def lazy(package: str | None, target: str) -> Callable[..., Any]:
    """The function `module:name` of a kind's package. It may need torch, so it is imported at the first call."""
    module, _, name = target.partition(":")
    load = functools.cache(lambda: importlib.import_module(f"{package}.{module}"))
    return lambda *arguments: getattr(load(), name)(*arguments)


def _entries() -> dict[str, EntryPoint]:
    bundled = {name: EntryPoint(name, target, ENTRY_POINT_GROUP) for name, target in BUNDLED.items()}
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)} | bundled


def kind_names() -> list[str]:
    return list(dict.fromkeys([*BUNDLED, *sorted(_entries())]))


def find_kind(name: str) -> Kind:
    entries = _entries()
    if name not in entries:
        raise InputError(f"unknown kind {quoted(name)}; {suggest(name, entries)}")
    kind: Kind = entries[name].load()
    return kind
