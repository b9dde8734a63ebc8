"""The registry's entry. Modules that need torch are imported when they are first used."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.stages import plan
from batchmill.registry import Kind

if TYPE_CHECKING:
    import torch

    from batchmill.cache.reader import Contents
    from batchmill.loading.request import Batch, Request


def _collate(request: Request) -> Batch:
    from batchmill.kinds.text.collation import collate

    return collate(request)


def _encode(contents: Contents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    from batchmill.kinds.text.encoding import encode

    return encode(contents, rows, device)


def _decode(contents: Contents, output: Any, batch: Batch | None) -> list[Any]:
    from batchmill.kinds.text.decoding import decode

    return decode(contents, output, batch)


KIND = Kind(TextRecipe, plan, _collate, Path(__file__).parents[2] / "examples" / "text", _encode, _decode, padded=True)
