"""Integer arithmetic that is written once, and runs in torch on a GPU and in NumPy on a CPU.

The `batch` step uses it, so that a worker without a GPU never spends seconds on importing torch. Such code keeps to
what both libraries spell alike. It adds up only int64, since NumPy's sums of unsigned integers are unsigned.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged, with_lengths_joined
from batchmill.ops.gpu_drivers import may_have_gpu

if TYPE_CHECKING:
    import torch

Values: TypeAlias = Any  # a NumPy array or a tensor
Device: TypeAlias = "torch.device | str"  # the `device` of such values; NumPy's is the text "cpu"
NUMPY = "cpu"


def device_named(name: str) -> Device:
    """Call it through this module: tests replace it, to run torch on a CPU."""
    if name == "cpu" or (name == "auto" and not may_have_gpu()):
        return NUMPY
    from batchmill.ops.devices import find_device

    device = find_device(name)
    return NUMPY if device.type == "cpu" else device


def library_of(values: Values) -> Any:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def placed(columns: Columns, device: Device) -> dict[str, Any]:
    """Like `to_device`, and with the same types: a ragged column `x` gives its flat values, and `x.lengths`."""
    if not isinstance(device, str):
        from batchmill.ops.devices import to_device

        return to_device(columns, device)
    arrays: dict[str, Any] = {}
    for name, column in columns.items():
        if isinstance(column, Ragged):
            arrays[name] = _with_torchs_type(column.values)
            arrays[f"{name}.lengths"] = _with_torchs_type(column.lengths)
        else:
            arrays[name] = column if isinstance(column, list) else _with_torchs_type(column)
    return arrays


def _with_torchs_type(array: Array) -> Array:
    return array.astype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array


def fetched(rows: Mapping[str, Any]) -> Columns:
    """The reverse of `placed`."""
    if not all(isinstance(values, np.ndarray | list) for values in rows.values()):
        from batchmill.ops.devices import to_host

        return to_host(rows)
    return with_lengths_joined(rows)


def on_host(values: Values) -> Array:
    array: Array = values if isinstance(values, np.ndarray) else values.cpu().numpy()
    return array


def as_type(values: Values, name: str) -> Values:
    library = library_of(values)
    return library.asarray(values, dtype=getattr(library, name), device=values.device)


def long(values: Values) -> Values:
    return as_type(values, "int64")


def filled(shape: tuple[int, ...], value: int, like: Values) -> Values:
    """With the type and device of `like`."""
    return library_of(like).full(shape, value, dtype=like.dtype, device=like.device)


def count_up(count: int, beside: Values) -> Values:
    return library_of(beside).arange(count, device=beside.device)


def padded(values: Values, before: int, after: int, value: int = 0) -> Values:
    """Along the last axis."""
    width = values.shape[-1]
    result = filled((*values.shape[:-1], before + width + after), value, like=values)
    result[..., before : before + width] = values
    return result


def repeated(values: Values, counts: Values | int, total: int) -> Values:
    """Each value so many times. With the `total` given, the host need not wait for a GPU to add the counts up."""
    if isinstance(values, np.ndarray):
        return values.repeat(counts)
    return values.repeat_interleave(counts, output_size=total)


def offsets_of(lengths: Values) -> Values:
    """[rows + 1]: where each row starts, and where the last one ends."""
    return padded(long(lengths).cumsum(0), 1, 0)


def row_sums(values: Values, lengths: Values) -> Values:
    running_totals = offsets_of(values)[offsets_of(lengths)]
    return running_totals[1:] - running_totals[:-1]


def runs(starts: Values, lengths: Values, total: int) -> Values:
    """Runs of consecutive indices, joined: starts [5, 20] and lengths [3, 2] give [5, 6, 7, 20, 21]."""
    indices = repeated(starts - offsets_of(lengths)[:-1], lengths, total)
    indices += count_up(total, beside=starts)
    return indices
