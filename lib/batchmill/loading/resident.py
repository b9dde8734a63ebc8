"""A table that lives on a device. Strings and rows' lengths stay on the host, so no shape waits for it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.columns.table import Table
from batchmill.ops.devices import send
from batchmill.ops.ragged import runs

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32}  # torch cannot index the unsigned ones


class Resident:
    def __init__(self, table: Table, device: torch.device) -> None:
        self._table, self._device = table, device
        self._tensors = {name: _joined(table.mapped(name), dtype, device) for name, dtype in table.numeric().items()}

    def take(self, rows: Array, padded: bool) -> dict[str, Any]:
        """What `to_device` would make of the table's own `take`."""
        columns, places = self._table.take_strings(rows), send(rows, self._device)
        for name in self._table.dense:
            columns[name] = self.dense(name, places)
        for name in self._table.ragged:
            columns[name], columns[f"{name}.lengths"] = (self._padded if padded else self.flat)(name, rows)
        return columns

    def dense(self, name: str, places: Tensor) -> Tensor:
        values = self._tensors[name]
        if signed := _SIGNED.get(values.dtype):
            return values.view(signed)[places].long() & (1 << 8 * values.itemsize) - 1
        return values[places]

    def flat(self, name: str, rows: Array) -> tuple[Tensor, Tensor]:
        starts, lengths = self._table.extents(name, rows)
        sent = send(lengths, self._device)
        return self.dense(f"{name}.values", runs(send(starts, self._device), sent, int(lengths.sum()))), sent

    def _padded(self, name: str, rows: Array) -> tuple[Tensor, Tensor]:
        starts, lengths = self._table.extents(name, rows)
        steps, sent = torch.arange(int(lengths.max()), device=self._device), send(lengths, self._device)
        real = steps < sent[:, None]
        values = self.dense(f"{name}.values", (send(starts, self._device)[:, None] + steps) * real)
        real = real.view(*real.shape, *[1] * (values.ndim - 2))
        # A product is quicker, but would leave NaN for an infinite float.
        return values.where(real, 0) if values.is_floating_point() else values.mul_(real), sent


def _joined(parts: list[Array], dtype: np.dtype[Any], device: torch.device) -> Tensor:
    """Part by part, so that the host never holds it all. Each copy is waited for, as any stream may read the result."""
    sizes = list(map(len, parts))
    whole = torch.empty((sum(sizes), *parts[0].shape[1:]), dtype=getattr(torch, dtype.name), device=device)
    for place, part in zip(whole.split(sizes), parts, strict=True):
        place.copy_(torch.from_numpy(part.astype(dtype)))
    return whole
