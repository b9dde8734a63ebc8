"""The registry's entry. Modules that need torch are imported when they are first used."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.kinds.visual_dialog.export import export_files
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.kinds.visual_dialog.stages import plan
from batchmill.registry import Kind

if TYPE_CHECKING:
    from batchmill.cache.reader import Contents
    from batchmill.loading.request import Batch, Request


def _collate(request: Request) -> Batch:
    from batchmill.kinds.visual_dialog.collation import collate

    return collate(request)


def _decode(contents: Contents, output: Any, _: Batch | None) -> Any:
    from batchmill.kinds.visual_dialog.decoding import decode

    return decode(contents, output)


EXAMPLE = Path(__file__).parents[2] / "examples" / "visual_dialog"
KIND = Kind(VisualDialogRecipe, plan, _collate, EXAMPLE, decode=_decode, export=export_files)
