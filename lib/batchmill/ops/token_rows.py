"""Stored rows of tokens as the matrices of a batch.

A ragged column `x` arrives as a matrix that is padded with zeros, together with `x.lengths`.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

Rows = Mapping[str, Any]


def before(lengths: Tensor, width: int) -> Tensor:
    """[rows, width]: whether each place lies within its row's length."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def as_long(values: Tensor, width: int | None = None) -> Tensor:
    """A contiguous int64 copy, up to this width in the last dimension."""
    return values[..., :width].to(torch.int64, copy=True, memory_format=torch.contiguous_format)


def padded_column(rows: Rows, name: str, width: int, fill: int = 0) -> Tensor:
    """[B, width] as int64, padded with `fill`."""
    values = padded_to(rows[name], width).long()
    if fill:
        values.masked_fill_(~before(rows[f"{name}.lengths"], width), fill)
    return values


def padded_to(values: Tensor, width: int) -> Tensor:
    return torch.nn.functional.pad(values, (0, width - values.shape[1])) if values.shape[1] < width else values


def position_ids(documents: Tensor, width: int) -> Tensor:
    """[B, width] from the [B, D] lengths of each row's documents. A row's padding counts as one more."""
    ends = documents.cumsum(1)
    # A document starts where the one before it ends. Mark those places, and carry each mark to the right.
    marks = ends.new_zeros(len(ends), width + 1).scatter_(1, ends, ends)[:, :width]
    return torch.arange(width, device=ends.device) - marks.cummax(1).values


def padded_left(rows: Tensor, padding: Tensor) -> Tensor:
    """Rotate each row, so that its padding comes first."""
    width = rows.shape[1]
    source = (torch.arange(width, device=padding.device) - padding[:, None]) % max(width, 1)
    return rows[torch.arange(len(rows), device=rows.device)[:, None], source]
