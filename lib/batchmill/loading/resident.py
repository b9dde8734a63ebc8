"""A table that lives on a device, so that batches are gathered there.

Its strings and its rows' lengths stay on the host. So the host knows every shape without waiting for the device.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.columns.table import PartArrays, Table
from batchmill.ops.devices import send
from batchmill.ops.either import runs

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32}  # torch cannot index the unsigned ones


class RaggedRows(NamedTuple):
    values: Tensor
    lengths: Tensor


class Resident:
    def __init__(self, table: Table, device: torch.device) -> None:
        self._table = table
        self._device = device
        self._tensors = {name: _joined(table.mapped(name), dtype, device) for name, dtype in table.numeric().items()}

    def take(self, rows: Array, padded: bool) -> dict[str, Any]:
        """What `to_device` would make of the table's own `take`."""
        columns = self._table.take_strings(rows)
        places = send(rows, self._device)
        for name in self._table.dense:
            columns[name] = self.dense(name, places)
        for name in self._table.ragged:
            values, lengths = self._padded(name, rows) if padded else self.flat(name, rows)
            columns[name] = values
            columns[f"{name}.lengths"] = lengths
        return columns

    def dense(self, name: str, places: Tensor) -> Tensor:
        """A tensor at these indices of its first dimension."""
        values = self._tensors[name]
        if signed := _SIGNED.get(values.dtype):
            stored_bits = (1 << (8 * values.itemsize)) - 1  # widening a signed view copies its sign into the others
            return values.view(signed)[places].long() & stored_bits
        return values[places]

    def flat(self, name: str, rows: Array) -> RaggedRows:
        """These rows of a ragged column, one after another."""
        starts, host_lengths = self._table.extents(name, rows)
        lengths = send(host_lengths, self._device)
        places = runs(send(starts, self._device), lengths, int(host_lengths.sum()))
        return RaggedRows(self.dense(f"{name}.values", places), lengths)

    def _padded(self, name: str, rows: Array) -> RaggedRows:
        starts, host_lengths = self._table.extents(name, rows)
        lengths = send(host_lengths, self._device)
        steps = torch.arange(int(host_lengths.max()), device=self._device)
        in_row = steps < lengths[:, None]
        # Multiplying by the mask points the padding at value 0, which is in range. It is zeroed below.
        places = (send(starts, self._device)[:, None] + steps) * in_row
        values = self.dense(f"{name}.values", places)
        in_row = in_row.view(in_row.shape + (1,) * (values.ndim - 2))
        # A product is quicker, but would leave NaN for an infinite float.
        zeroed = values.where(in_row, 0) if values.is_floating_point() else values.mul_(in_row)
        return RaggedRows(zeroed, lengths)


def _joined(parts: PartArrays, dtype: np.dtype[Any], device: torch.device) -> Tensor:
    """Copied part by part, so that the host never holds it all. Each copy is waited for, as any stream may read it."""
    sizes = list(map(len, parts))
    whole = torch.empty((sum(sizes), *parts[0].shape[1:]), dtype=getattr(torch, dtype.name), device=device)
    for target, part in zip(whole.split(sizes), parts, strict=True):
        target.copy_(torch.from_numpy(part.astype(dtype)))
    return whole
