"""The registry's entry. Modules that need torch are imported when they are first used."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError
from batchmill.kinds.image_text.export import export_files
from batchmill.kinds.image_text.recipe import Augment, ImageTextRecipe, misplaced
from batchmill.kinds.image_text.stages import plan
from batchmill.registry import Kind

if TYPE_CHECKING:
    from batchmill.cache.contents import Contents
    from batchmill.loading.request import Batch, Request


def _collate(request: Request) -> Batch:
    from batchmill.kinds.image_text.collation import collate

    return collate(request)


def _decode(contents: Contents, output: Any, _: Batch | None) -> list[str]:
    from batchmill.kinds.image_text.decoding import decode

    return decode(contents, output)


def _check_augment(contents: Contents, _: str, augment: Augment) -> None:
    for key, value in augment:
        if (fault := misplaced(key, contents.manifest.info["task"])) and value is not None:
            raise InputError(f"in `augment`: {fault}")
        if not fault and value is None:
            raise InputError(f"in `augment`: `{key}` should be a number from 0 to 1")


EXAMPLE = Path(__file__).parents[2] / "examples" / "image_text"
KIND = Kind(
    ImageTextRecipe,
    plan,
    _collate,
    EXAMPLE,
    decode=_decode,
    padded=True,
    check_augment=_check_augment,
    export=export_files,
)
