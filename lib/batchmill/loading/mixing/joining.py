"""Joining what several sources gave. `rows[k]` says where the rows of piece k go in the result."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.columns.padding import Padded, ones_then_zeros
from batchmill.columns.rows import join_column
from batchmill.columns.table import MOST_PADDING
from batchmill.errors import InputError
from batchmill.loading.served import Batch
from batchmill.ops.buffers import empty
from batchmill.ops.devices import send


def joined_columns(pieces: Sequence[Columns], rows: Sequence[Array]) -> Columns:
    """Stored rows, in a type that holds those of every source."""
    if len(pieces) == 1:
        return pieces[0]
    order = _inverse(rows)
    return {name: _joined_column([piece[name] for piece in pieces], rows, order) for name in pieces[0]}


def joined_batches(pieces: Sequence[Batch], rows: Sequence[Array], zero_padded: Collection[str]) -> Batch:
    if len(pieces) == 1:
        return pieces[0]
    order = _inverse(rows)
    batch: Batch = {}
    for key, first in pieces[0].items():
        values = [piece[key] for piece in pieces]
        if isinstance(first, list):
            batch[key] = _joined_lists(values, order)
        else:
            batch[key] = _joined_tensors(key, _equally_wide(values) if key in zero_padded else values, rows)
    return batch


def _inverse(rows: Sequence[Array]) -> Array:
    """For each row of the result, its index among the pieces' rows, laid end to end."""
    targets = np.concatenate(rows)
    order = np.empty_like(targets)
    order[targets] = np.arange(len(targets))
    return order


def _joined_column(pieces: Sequence[Any], rows: Sequence[Array], order: Array) -> Any:
    if isinstance(pieces[0], list):
        return _joined_lists(pieces, order)
    if isinstance(pieces[0], np.ndarray):
        return _scattered(pieces, rows, np.empty((len(order), *pieces[0].shape[1:]), np.result_type(*pieces)))
    lengths = np.concatenate([piece.lengths for piece in pieces])[order]
    width = int(lengths.max())
    if all(isinstance(piece, Padded) for piece in pieces) and width * len(order) <= MOST_PADDING * lengths.sum():
        matrices = [piece.values for piece in pieces]
        whole = np.zeros((len(order), width, *matrices[0].shape[2:]), np.result_type(*matrices))
        for matrix, own in zip(matrices, rows, strict=True):
            whole[own, : matrix.shape[1]] = matrix
        return Padded(whole, lengths)
    return Ragged.join(list(map(_as_ragged, pieces))).take(order)


def _scattered(pieces: Sequence[Array], rows: Sequence[Array], whole: Array) -> Array:
    for piece, own in zip(pieces, rows, strict=True):
        whole[own] = piece
    return whole


def _as_ragged(column: Ragged | Padded) -> Ragged:
    if isinstance(column, Ragged):
        return column
    is_real = ones_then_zeros(column.lengths, column.values.shape[1], np.bool_)
    return Ragged.from_lengths(column.values[is_real], column.lengths)


def _joined_lists(pieces: Sequence[list[str]], order: Array) -> list[str]:
    items = join_column(pieces)
    return [items[index] for index in order.tolist()]


def _equally_wide(pieces: Sequence[Tensor]) -> list[Tensor]:
    width = max(piece.shape[-1] for piece in pieces)
    return [torch.nn.functional.pad(piece, (0, width - piece.shape[-1])) for piece in pieces]


def _joined_tensors(key: str, pieces: Sequence[Tensor], rows: Sequence[Array]) -> Tensor:
    first = pieces[0]
    whole = empty((sum(map(len, rows)), *first.shape[1:]), first.dtype, first.device)
    for piece, own in zip(pieces, rows, strict=True):
        if piece.shape != (len(own), *first.shape[1:]):
            raise InputError(
                f"the sources' batches cannot be joined: `{key}` has the shape {list(first.shape)} for "
                f"{len(rows[0])} samples of one, and {list(piece.shape)} for {len(own)} of another"
            )
        whole.index_copy_(0, send(own, first.device), piece)
    return whole
