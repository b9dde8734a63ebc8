"""How a loader's rows reach its device: gathered there from a table that fits the budget, or sent narrow."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.columns.padding import in_batches
from batchmill.loading.resident import Resident
from batchmill.loading.served import ServedContents
from batchmill.ops import large_rows
from batchmill.ops.devices import send, to_device
from batchmill.ops.forks import thread_lock


class DeviceTables:
    """A table moves to the device when it is first used, if what is left of the budget holds it."""

    def __init__(self, contents: ServedContents, device: torch.device, budget: int = 0) -> None:
        self.contents, self.device = contents, device
        self._budget = self._room = budget
        self._residents: dict[str, Resident | None] = {}

    def __reduce__(self) -> tuple[type[DeviceTables], tuple[ServedContents, torch.device, int]]:
        return DeviceTables, (self.contents, self.device, self._budget)

    def resident(self, name: str) -> Resident | None:
        if not self._budget:
            return None
        if name in self._residents:
            return self._residents[name]
        with thread_lock("residents"):
            if name not in self._residents:
                size = (table := self.contents.table(name)).joined_bytes
                self._residents[name] = Resident(table, self.device) if size <= self._room else None
                self._room -= size * (size <= self._room)
            return self._residents[name]

    def gather(self, table: str, rows: Array) -> dict[str, Any]:
        """A copy of these rows, still narrow."""
        padded = self.contents.kind.padded
        if resident := self.resident(table):
            return resident.take(rows, padded)
        columns = self.contents.table(table).take(rows, padded)
        return to_device(next(in_batches(columns, len(rows), len(rows), padded)), self.device)

    def stacked(self, table: str, column: str, rows: Array) -> Tensor:
        """Of a heavy dense column."""
        if resident := self.resident(table):
            return resident.dense(column, send(rows, self.device))
        return large_rows.stacked(self.contents.table(table).views(column, rows), self.device)

    def padded_floats(self, table: str, column: str, rows: Array, length: int) -> Tensor:
        """Of a heavy ragged column: [B, length, D] float32."""
        if resident := self.resident(table):
            return large_rows.spread_out(*resident.flat(column, rows), length)
        return large_rows.padded_floats(self.contents.table(table).views(column, rows), length, self.device)

    def looked_up(self, table: str, column: str, rows: Array, width: int) -> Tensor:
        """[..., width] int64 for any shape of rows, from a matrix that lies in one part."""
        if resident := self.resident(table):
            found = resident.dense(column, send(rows.astype(np.int32), self.device))
            return found[..., :width].long().contiguous()
        (matrix,) = self.contents.table(table).mapped(column)
        return large_rows.widened(matrix.take(rows, axis=0)[..., :width], self.device)
