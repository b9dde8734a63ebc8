"""Checks on what callers pass to a cache."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from batchmill.cache.contents import Contents
from batchmill.cache.windows import MAX_LENGTH, Windows
from batchmill.columns.arrays import Array
from batchmill.errors import InputError, quoted
from batchmill.loading.state import BLOCKS, Shuffle
from batchmill.recipe import Settings
from batchmill.recipe.explaining import explain


def whole_number(name: str, value: object, low: int, high: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number and (high is None or number <= high):
            return number
    allowed = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InputError(f"`{name}` should be a whole number {allowed}, not {quoted(value)}")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, np.bool_ | numbers.Integral) or value not in (0, 1):
        raise InputError(f"`{name}` should be True or False, not {quoted(value)}")
    return bool(value)


def shuffle_mode(value: object) -> Shuffle:
    if isinstance(value, str) and value == BLOCKS:
        return BLOCKS
    try:
        return flag("shuffle", value)
    except InputError:
        raise InputError(f'`shuffle` should be True or False, or "blocks", not {quoted(value)}') from None


def sample_positions(positions: Any, split: str, samples: int) -> Array:
    """Any iterable, array or tensor of positions in a split, as int64."""
    listed = positions.tolist() if hasattr(positions, "tolist") else positions
    array = np.array(list(listed) if isinstance(listed, Iterable) else [])
    allowed = f"split `{split}` has the positions 0 to {samples - 1}"
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
        raise InputError(f"positions should be a list of one or more whole numbers; {allowed}")
    outside = array[(array < 0) | (array >= samples)]
    if outside.size:
        raise InputError(f"there is no sample {outside[0]}: {allowed}")
    return array.astype(np.int64)


def chosen_windows(contents: Contents, split: str, length: object, separate_documents: object) -> Windows | None:
    """At least one window, or None in a cache whose samples are its rows."""
    checked = None if length is None else whole_number("length", length, 1, MAX_LENGTH)
    windows = contents.windows(split, checked, flag("separate_documents", separate_documents))
    if windows and not windows.count:
        tokens = contents.table(split).value_starts(windows.column)[-1]
        raise InputError(f"split `{split}` has {tokens:,} tokens, too few for a `length` of {windows.length:,}")
    return windows


def augment_settings(defaults: Settings, augment: object) -> Settings | None:
    """The recipe's [augment] with the caller's overrides, or None when augmentation is off."""
    if isinstance(augment, bool | np.bool_):
        return defaults if augment else None
    if not isinstance(augment, Mapping):
        raise InputError(f"`augment` should be True, False or a dict of [augment] keys, not {quoted(augment)}")
    overrides = {key: _as_in_toml(value) for key, value in augment.items()}
    try:
        return defaults.model_validate(defaults.model_dump() | overrides)
    except ValidationError as error:
        raise InputError(f"in `augment`: {'; '.join(explain(error, type(defaults)))}") from None


def _as_in_toml(value: object) -> object:
    """Settings are checked as a recipe's would be, and TOML has no tuples or NumPy values."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(map(_as_in_toml, value)) if isinstance(value, tuple | list) else value
