"""The registry's entry. Modules that need torch are imported when they are first used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from batchmill.cache.columns import Array
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.stages import plan
from batchmill.registry import Kind

if TYPE_CHECKING:
    import torch

    from batchmill.cache.contents import Contents
    from batchmill.loading.request import Batch, Request


def _collate(request: Request) -> Batch:
    from batchmill.kinds.text.collation import collate

    return collate(request)


def _in_bulk(request: Request, size: int) -> Iterator[Callable[[], Batch]] | None:
    from batchmill.kinds.text.bulk_masking import masked_jobs

    return masked_jobs(request, size)


def _encode(contents: Contents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    from batchmill.kinds.text.encoding import encode

    return encode(contents, rows, device)


def _decode(contents: Contents, output: Any, batch: Batch | None) -> list[Any]:
    from batchmill.kinds.text.decoding import decode

    return decode(contents, output, batch)


def _lengths(contents: Contents, split: str, positions: Array) -> Array | None:
    """With several inputs, the sum of theirs."""
    table = contents.table(split)
    names = [name for name in table.ragged if name == "ids" or name.startswith("word ")]
    if contents.manifest.info.get("fixed_length"):
        return None
    lengths: Array = np.sum([table.extents(name, positions)[1] for name in names], axis=0)
    return lengths


EXAMPLE = Path(__file__).parents[2] / "examples" / "text"
KIND = Kind(TextRecipe, plan, _collate, EXAMPLE, _encode, _decode, padded=True, lengths=_lengths, in_bulk=_in_bulk)
