"""The registry's entry. Modules that need torch are imported when they are first used."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.kinds.visual_dialog.export import export_files
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.kinds.visual_dialog.stages import plan
from batchmill.kinds.visual_dialog.tables import whole_column
from batchmill.registry import Kind

if TYPE_CHECKING:
    from batchmill.cache.columns import Array
    from batchmill.cache.contents import Contents
    from batchmill.loading.request import Batch, Request


def _collate(request: Request) -> Batch:
    from batchmill.kinds.visual_dialog.collation import collate

    return collate(request)


def _decode(contents: Contents, output: Any, _: Batch | None) -> Any:
    from batchmill.kinds.visual_dialog.decoding import decode

    return decode(contents, output)


def _lengths(contents: Contents, split: str, positions: Array) -> Array:
    """Not of the options, as nearly every dialog has one of full width."""
    lengths: Array = whole_column(contents, "links", split, "longest")[positions].sum(1)
    return lengths


EXAMPLE = Path(__file__).parents[2] / "examples" / "visual_dialog"
KIND = Kind(VisualDialogRecipe, plan, _collate, EXAMPLE, decode=_decode, lengths=_lengths, export=export_files)
