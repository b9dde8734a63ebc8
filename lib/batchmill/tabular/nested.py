"""Dotted names, such as `data.text` and `answers.text.0`, which reach into nested values."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchmill.tabular.cells import positions_of

MISSING = object()  # no field has the name. A null, and an item past a list's end, are None instead


class Reach(NamedTuple):
    position: int  # of the field, among the names
    rest: str  # what is left of the dotted name, to follow inside that field


def reach_of(name: str, names: Sequence[str]) -> Reach | None:
    """The field with which a name starts. The longest wins, so a field may have a dot in its own name."""
    return _reach_of(name, tuple(names))


@functools.lru_cache(256)  # most records of a file have the same fields
def _reach_of(name: str, keys: tuple[object, ...]) -> Reach | None:
    names = list(map(str, keys))
    steps = name.split(".")
    for length in range(len(steps), 0, -1):
        (position,) = positions_of([".".join(steps[:length])], names)
        if position is not None:
            return Reach(position, ".".join(steps[length:]))
    return None


def value_at(value: Any, name: str) -> Any:
    """Follow a dotted name. In a list, a number picks an item, and a field's name picks that field of every item."""
    if not name or value is None:
        return value
    if isinstance(value, Mapping):
        reach = _reach_of(name, tuple(value))
        return MISSING if reach is None else value_at(list(value.values())[reach.position], reach.rest)
    if not isinstance(value, list | tuple | np.ndarray):
        return MISSING
    step, _, rest = name.partition(".")
    if step.isascii() and step.isdecimal():
        return value_at(value[int(step)], rest) if int(step) < len(value) else None
    fields = [value_at(item, name) for item in value]
    return MISSING if any(field is MISSING for field in fields) else fields
