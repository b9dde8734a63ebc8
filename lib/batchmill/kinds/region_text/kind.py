"""The registry's entry. Functions that need torch import it when they are called."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from batchmill.kinds.region_text.recipe import Augment, RegionTextRecipe
from batchmill.kinds.region_text.stages import plan
from batchmill.registry import Kind

if TYPE_CHECKING:
    from batchmill.cache.contents import Contents
    from batchmill.loading.request import Batch, Request


def _collate(request: Request) -> Batch:
    from batchmill.kinds.region_text.collation import collate

    return collate(request)


def _check_augment(contents: Contents, split: str, augment: Augment) -> None:
    from batchmill.kinds.region_text.donors import check_donors

    check_donors(contents, split, augment)


def _in_bulk(request: Request, size: int) -> Iterator[Callable[[], Batch]]:
    from batchmill.kinds.region_text.collation import in_bulk

    return in_bulk(request, size)


EXAMPLE = Path(__file__).parents[2] / "examples" / "region_text"
KIND = Kind(RegionTextRecipe, plan, _collate, EXAMPLE, padded=True, in_bulk=_in_bulk, check_augment=_check_augment)
