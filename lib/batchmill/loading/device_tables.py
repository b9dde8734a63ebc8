"""How a cache's rows reach a loader's device.

A table that fits the loader's budget is *resident*: it is kept on the device, and rows are gathered there. Rows of any
other table are gathered on the host, and sent in their narrow types.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.cache.windows import Windows
from batchmill.columns.arrays import Array
from batchmill.columns.padding import in_batches
from batchmill.loading.resident import Resident
from batchmill.loading.served import ServedContents
from batchmill.ops import large_rows
from batchmill.ops.devices import send, to_device
from batchmill.storage.forks import thread_lock


class DeviceTables:
    """A table moves to the device when it is first used, if what is left of the budget holds it."""

    def __init__(self, contents: ServedContents, device: torch.device, budget: int = 0) -> None:
        self.contents = contents
        self.device = device
        self._budget = budget  # in bytes
        self._room = budget  # what is left of it
        self._residents: dict[str, Resident | None] = {}

    def __reduce__(self) -> tuple[type[DeviceTables], tuple[ServedContents, torch.device, int]]:
        """A pickle holds no tables. They move to the device again when they are used."""
        return DeviceTables, (self.contents, self.device, self._budget)

    def resident(self, name: str) -> Resident | None:
        """The table on the device, or None if it stays on the host."""
        if not self._budget:
            return None
        if name in self._residents:
            return self._residents[name]
        with thread_lock("residents"):
            if name not in self._residents:  # another thread may have moved it meanwhile
                self._residents[name] = self._move_if_it_fits(name)
            return self._residents[name]

    def gather(self, table: str, rows: Array) -> dict[str, Any]:
        """A copy of all columns at these rows, named as by `to_device` and still narrow."""
        padded = self.contents.kind.padded
        if resident := self.resident(table):
            return resident.take(rows, padded)
        columns = self.contents.table(table).take(rows, padded)
        # This pads the columns that `take` left ragged.
        as_one_batch = next(in_batches(columns, len(rows), len(rows), padded))
        return to_device(as_one_batch, self.device)

    def gather_windows(self, table: str, windows: Windows, positions: Array) -> dict[str, Any]:
        """Like `gather`, for windows on the table's stream."""
        stored = self.contents.table(table)
        resident = self.resident(table)
        if not resident:
            return to_device(windows.take(stored, positions), self.device)
        places = send(windows.starts(positions), self.device)[:, None] + torch.arange(
            windows.length, device=self.device
        )
        values = resident.dense(f"{windows.column}.values", places)
        return {windows.column: values, **to_device(windows.separators(stored, positions), self.device)}

    def stacked(self, table: str, column: str, rows: Array) -> Tensor:
        """[B, ...] from a dense column of large rows."""
        if resident := self.resident(table):
            return resident.dense(column, send(rows, self.device))
        return large_rows.stacked(self.contents.table(table).views(column, rows), self.device)

    def padded_floats(self, table: str, column: str, rows: Array, length: int) -> Tensor:
        """[B, length, D] float32 from a ragged column of large rows."""
        if resident := self.resident(table):
            values, lengths = resident.flat(column, rows)
            return large_rows.spread_out(values, lengths, length)
        return large_rows.padded_floats(self.contents.table(table).views(column, rows), length, self.device)

    def looked_up(self, table: str, column: str, rows: Array, width: int) -> Tensor:
        """`matrix[rows, :width]` as int64, for rows of any shape. The column must be a matrix that lies in one part."""
        if resident := self.resident(table):
            picked = resident.dense(column, send(rows.astype(np.int32), self.device))
            return picked[..., :width].long().contiguous()
        (matrix,) = self.contents.table(table).mapped(column)
        return large_rows.widened(matrix.take(rows, axis=0)[..., :width], self.device)

    def _move_if_it_fits(self, name: str) -> Resident | None:
        if not self.contents.is_at_hand(name):  # the first batch would wait for all of it
            return None
        table = self.contents.table(name)
        size = table.joined_bytes
        if size > self._room:
            return None
        resident = Resident(table, self.device)
        self._room -= size
        return resident
