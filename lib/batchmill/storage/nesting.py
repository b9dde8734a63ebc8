"""How deep JSON, TOML and YAML may nest. The parsers' own limits depend on Python's version and the caller's stack."""

import re
import tomllib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

MAX_JSON_DEPTH = 100
MAX_SETTINGS_DEPTH = 32  # TOML and YAML, whose parsers take several frames for a level
MAX_YAML_VALUES = 100_000
MAX_DIGITS = 1000  # Python refuses to print a number of a few times as many
BLOCK_MARKS = 1 << 20  # brackets that are summed at once, which bounds the memory

# As int8, an opening bracket becomes the step +1, and a closing one -1.
_BRACKETS_TO_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))

_TOML_NAME = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""  # bare, or in either sort of quotes
_LONG_DOTTED_KEY = re.compile(rf"(?:\.[ \t]*+{_TOML_NAME}[ \t]*+){{{MAX_SETTINGS_DEPTH}}}")
_LONG_YAML_NUMBER = re.compile(rf"[\s\da-fA-Fxo_:+-]{{{MAX_DIGITS + 1},}}")


class PastLimit(ValueError):
    """Its text follows the name of a file or a row, as in "is nested too deeply"."""


def check_json(data: bytes) -> None:
    """Call this before parsing, which can overflow the C stack where a program has raised the recursion limit."""
    if b"\\" in data:  # an escaped quote ends no string
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_BRACKETS_TO_STEPS, _ALL_BUT_BRACKETS_AND_QUOTES)
    opening_brackets = marks.count(1)
    if opening_brackets <= MAX_JSON_DEPTH:
        return
    # Brackets inside strings do not count. Most strings hold none, and `replace` drops those quickly.
    outside_strings = re.sub(rb'"[^"]*+"?', b"", marks.replace(b'""', b""))
    steps = np.frombuffer(outside_strings, np.int8)
    depth = 0
    for start in range(0, len(steps), BLOCK_MARKS):
        depths = steps[start : start + BLOCK_MARKS].cumsum()
        if depth + depths.max() > MAX_JSON_DEPTH:
            raise _too_deep(MAX_JSON_DEPTH)
        depth += depths[-1]


def parse_toml(text: str) -> dict[str, Any]:
    if _LONG_DOTTED_KEY.search(text):  # tomllib takes memory by the square of a dotted key's length
        raise _too_deep(MAX_SETTINGS_DEPTH)
    try:
        keys = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(MAX_SETTINGS_DEPTH) from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:  # Python's own limit on the digits of an integer
        raise _number_too_long() from None
    _check_toml_value(keys, level=1)
    return keys


def _check_toml_value(value: object, level: int) -> None:
    if isinstance(value, dict | list):
        if level > MAX_SETTINGS_DEPTH:
            raise _too_deep(MAX_SETTINGS_DEPTH)
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            _check_toml_value(item, level + 1)
    elif isinstance(value, int) and value.bit_length() > 64 and abs(value) >= 10**MAX_DIGITS:
        raise _number_too_long()


def parse_yaml(data: bytes) -> Any:
    import yaml

    _check_yaml(data)
    return yaml.safe_load(data)


class _Extent(NamedTuple):
    """The size of what a YAML alias stands for."""

    values: int
    levels: int


@dataclass
class _OpenCollection:
    anchor: str | None
    values_before: int
    deepest_level: int  # so far, counted from the top of the document


def _check_yaml(data: bytes) -> None:
    """An alias counts as all that it stands for, since merge keys copy it."""
    import yaml

    values = 0
    extents: dict[str | None, _Extent] = {}  # by anchor
    stack = [_OpenCollection(None, 0, 0)]  # the document, then each collection that is open in it
    for event in yaml.parse(data, yaml.SafeLoader):
        level = len(stack) - 1
        if isinstance(event, yaml.CollectionStartEvent):
            extents[event.anchor] = _Extent(1, MAX_SETTINGS_DEPTH)  # an alias inside its own anchor has no end
            stack.append(_OpenCollection(event.anchor, values, level + 1))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            extents[closed.anchor] = _Extent(values - closed.values_before, closed.deepest_level - level + 1)
            stack[-1].deepest_level = max(stack[-1].deepest_level, closed.deepest_level)
        elif isinstance(event, yaml.AliasEvent):
            extent = extents.get(event.anchor, _Extent(values=1, levels=0))  # the default is a scalar's
            stack[-1].deepest_level = max(stack[-1].deepest_level, level + extent.levels)
            values += extent.values
        elif isinstance(event, yaml.ScalarEvent):
            if _LONG_YAML_NUMBER.fullmatch(event.value):
                raise _number_too_long()
            values += 1
        if stack[-1].deepest_level > MAX_SETTINGS_DEPTH:
            raise _too_deep(MAX_SETTINGS_DEPTH)
        if values > MAX_YAML_VALUES:
            raise PastLimit(f"has more than the limit of {MAX_YAML_VALUES:,} values, with its aliases written out")


def _too_deep(limit: int) -> PastLimit:
    return PastLimit(f"is nested too deeply, past the limit of {limit} levels")


def _number_too_long() -> PastLimit:
    return PastLimit(f"holds a number past the limit of {MAX_DIGITS:,} digits")
