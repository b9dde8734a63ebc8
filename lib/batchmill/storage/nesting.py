"""How deep JSON, TOML and YAML may nest. The parsers' own limits depend on Python's version and the caller's stack."""

import re
import tomllib
from typing import Any

import numpy as np

MAX_JSON_DEPTH = 100
MAX_SETTINGS_DEPTH = 32  # TOML and YAML, whose parsers take several frames for a level
MAX_YAML_VALUES = 100_000
MAX_DIGITS = 1000  # Python refuses to print a number of a few times as many
BLOCK_MARKS = 1 << 20

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_MARKS = bytes(set(range(256)) - set(b'[]{}"'))
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){%d}""" % MAX_SETTINGS_DEPTH)  # noqa: UP031
_LONG_NUMBER = re.compile(rf"[\s\da-fA-Fxo_:+-]{{{MAX_DIGITS + 1},}}")


class PastLimit(ValueError):
    """The argument goes on from the name of a file or a row."""


def _too_deep(limit: int) -> PastLimit:
    return PastLimit(f"is nested too deeply, past the limit of {limit} levels")


def _too_long() -> PastLimit:
    return PastLimit(f"holds a number past the limit of {MAX_DIGITS:,} digits")


def check_json(data: bytes) -> None:
    """Before parsing, which can overflow the C stack where a program has raised the recursion limit."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_STEPS, _NO_MARKS)
    if marks.count(1) <= MAX_JSON_DEPTH:
        return
    steps = np.frombuffer(re.sub(rb'"[^"]*+"?', b"", marks.replace(b'""', b"")), np.int8)
    depth = 0
    for start in range(0, len(steps), BLOCK_MARKS):
        depths = steps[start : start + BLOCK_MARKS].cumsum()
        if depth + depths.max() > MAX_JSON_DEPTH:
            raise _too_deep(MAX_JSON_DEPTH)
        depth += depths[-1]


def parse_toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):  # tomllib takes memory by the square of a dotted key's length
        raise _too_deep(MAX_SETTINGS_DEPTH)
    try:
        keys = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(MAX_SETTINGS_DEPTH) from None
    except tomllib.TOMLDecodeError:
        raise
    except ValueError:
        raise _too_long() from None
    _check_value(keys, 1)
    return keys


def _check_value(value: object, level: int) -> None:
    if isinstance(value, dict | list):
        if level > MAX_SETTINGS_DEPTH:
            raise _too_deep(MAX_SETTINGS_DEPTH)
        for item in value.values() if isinstance(value, dict) else value:
            _check_value(item, level + 1)
    elif isinstance(value, int) and value.bit_length() > 64 and abs(value) >= 10**MAX_DIGITS:
        raise _too_long()


def parse_yaml(data: bytes) -> Any:
    """An alias counts as all that it stands for, since merge keys copy it."""
    import yaml

    values = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # how many values, and how many levels
    opened: list[tuple[str | None, int]] = []  # the anchor, and the values before it
    deepest = [0]  # the level reached so far in the document, and in each open collection
    for event in yaml.parse(data, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchored[event.anchor] = 1, MAX_SETTINGS_DEPTH  # an alias inside its own anchor has no end
            opened.append((event.anchor, values))
            deepest.append(len(opened))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), reached = opened.pop(), deepest.pop()
            anchored[anchor] = values - before, reached - len(opened)
            deepest[-1] = max(deepest[-1], reached)
        elif isinstance(event, yaml.AliasEvent):
            count, levels = anchored.get(event.anchor, (1, 0))
            deepest[-1] = max(deepest[-1], len(opened) + levels)
            values += count
        elif isinstance(event, yaml.ScalarEvent):
            if _LONG_NUMBER.fullmatch(event.value):
                raise _too_long()
            values += 1
        if deepest[-1] > MAX_SETTINGS_DEPTH:
            raise _too_deep(MAX_SETTINGS_DEPTH)
        if values > MAX_YAML_VALUES:
            raise PastLimit(f"has more than the limit of {MAX_YAML_VALUES:,} values, with its aliases written out")
    return yaml.safe_load(data)
