"""A table that a program holds in memory, and gives as a split's `data`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow

from batchmill.errors import BadRow, InputError, cause_of
from batchmill.recipe.file_keys import ListedLater
from batchmill.sources.record_batches import BATCH_ROWS
from batchmill.tabular.cells import cell_of


class HeldTable(ListedLater):
    """Its path names no file, and stands for it in messages and traces."""

    schema: Any
    batches: Callable[[], Iterable[Any]]  # Arrow record batches


def held_table(data: Any, split: str, folder: Path) -> HeldTable:
    """The libraries are known by their methods, so that none of them is imported here."""
    held = HeldTable(folder / f"<data of {split}>")
    if hasattr(data, "features") and hasattr(data, "select"):  # a `datasets.Dataset`, which may lie on disk
        held.schema = data.features.arrow_schema
        held.batches = lambda: _dataset_batches(data)
        return held
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        table = _of_frame(data, split)
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        table = pyarrow.table(data)
    else:
        raise InputError(
            f"`data` of split `{split}` is a {type(data).__name__}; "
            "it should be a DataFrame, an Arrow table or one `datasets.Dataset`"
        )
    held.schema = table.schema
    held.batches = lambda: table.to_batches(BATCH_ROWS)
    return held


def _dataset_batches(dataset: Any) -> Iterator[Any]:
    for table in dataset.with_format("arrow").iter(BATCH_ROWS):
        yield from table.combine_chunks().to_batches()


def _of_frame(frame: Any, split: str) -> Any:
    """An index that has a name is a column too."""
    named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if named_levels:
        frame = frame.reset_index(named_levels)
    arrays = [_array_of(column, f"`{name}` in `data` of split `{split}`") for name, column in frame.items()]
    return pyarrow.table(arrays, names=list(map(str, frame.columns)))


def _array_of(column: Any, title: str) -> Any:
    """A column of mixed types becomes the text of each cell."""
    try:
        return pyarrow.array(column, from_pandas=True)
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        pass
    try:
        return pyarrow.array([cell_of(value, str(column.name)) for value in column])
    except (pyarrow.ArrowException, BadRow) as error:
        raise InputError(
            f"the column {title} cannot be read ({cause_of(error)}). Convert it, or leave it out."
        ) from None
