"""What `cache.encode` and `cache.decode` share among the kinds whose samples are tokens from a table's rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from batchmill.columns.arrays import Columns, Ragged
from batchmill.columns.padding import Padded
from batchmill.errors import BadRow, InputError
from batchmill.ops.devices import to_device
from batchmill.ops.outputs import chosen_ids
from batchmill.tabular.asked import Asked, field_names
from batchmill.tabular.cells import Cell, listed


def bad_row(index: int, cause: str) -> InputError:
    return InputError(f"rows[{index}]: {cause}")


@contextmanager
def blaming(index: int) -> Iterator[None]:
    """A build may leave a bad row out, but here every row needs its place in the batch."""
    try:
        yield
    except BadRow as error:
        raise bad_row(index, str(error)) from None


def cells_of_rows(rows: Sequence[Mapping[str, Any]], asked: Asked, needed: Sequence[str]) -> list[dict[str, Cell]]:
    """Those of the asked columns that each row has. It must have the needed ones."""
    all_cells = []
    for index, row in enumerate(rows):
        with blaming(index):
            cells = asked.cells_of(row)
        if missing := [column for column in needed if column not in cells]:
            names = list(field_names(row, asked.columns))
            raise bad_row(index, f"has no column `{missing[0]}`; it has {listed(names)}")
        all_cells.append(cells)
    return all_cells


def padded_rows(columns: Columns, device: torch.device) -> dict[str, Any]:
    """As a loader gives stored rows to the collation of a `padded` kind."""
    padded = {name: Padded.of(column) if isinstance(column, Ragged) else column for name, column in columns.items()}
    return to_device(padded, device)


def decoded_texts(tokenizer: Any, output: Any) -> list[str]:
    """From ids or scores, without special tokens and ignored labels."""
    return [tokenizer.decode(row[row >= 0], skip_special_tokens=True) for row in chosen_ids(output, "[B, L]", None)]
