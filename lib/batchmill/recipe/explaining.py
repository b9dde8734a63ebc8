"""pydantic's findings, in the words of a recipe: the line, the key and what to write instead."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from batchmill.errors import quoted, suggest

Place = tuple[str, ...]  # the keys that lead to a value, such as ("splits", "train", "files")
Fault = Mapping[str, Any]  # one entry of `ValidationError.errors()`

_UNKNOWN_KEY = "extra_forbidden"  # pydantic's name for that fault
_IN_A_NAME = "[key]"  # pydantic adds it to a place if the fault is in a dict's key, such as a split's name
_ANY_NAME = "<name>"  # in a table's place, a name that the user chooses


def explain(error: ValidationError, model: type[BaseModel], toml: str = "") -> list[str]:
    """One sentence for each fault. Unknown keys come first, as a misspelt key is often a missing one too."""
    line_numbers = _line_numbers(toml)
    sentences = []
    for fault in sorted(error.errors(), key=lambda fault: fault["type"] != _UNKNOWN_KEY):
        place = tuple(str(step) for step in fault["loc"] if step != _IN_A_NAME)
        sentence = _sentence(fault, place, model)
        line = line_numbers.get(place) or line_numbers.get(place[:-1])
        sentences.append(f"line {line}: {sentence}" if line else sentence)
    return sentences


def unknown_settings(error: ValidationError) -> list[str]:
    """The refused keys and values that a later release may accept.

    No release leaves out a key or accepts an unsafe name, so those faults are not listed.
    """
    faults = [fault for fault in error.errors() if fault["type"] != "missing" and _IN_A_NAME not in fault["loc"]]
    return list(dict.fromkeys(map(_refused_setting, faults)))


def _refused_setting(fault: Fault) -> str:
    if not fault["loc"]:  # a rule about several keys
        return f"a combination of keys: {fault['msg'].removeprefix('Value error, ')}"
    key = f"`{'.'.join(map(str, fault['loc']))}`"
    if fault["type"] == _UNKNOWN_KEY:
        return f"the key {key}"
    return f"the value {quoted(fault['input'])} of {key}"


def _sentence(fault: Fault, place: Place, model: type[BaseModel]) -> str:
    key = f"`{'.'.join(place)}`"
    if fault["type"] == _UNKNOWN_KEY:
        return f"unknown key {key}; {_advice(place, model)}"
    match fault["type"]:
        case "missing":
            return f"{key} is missing"
        case "too_short":
            return f"{key} is empty"
        case "model_type" | "dict_type":
            return f"{key} should be a table of keys, not {quoted(fault['input'])}"
        case "value_error":  # from one of our validators
            cause = str(fault["ctx"]["error"])
            return f"{key} {cause}" if place else cause
        case _:
            return f"{key} {fault['msg'].removeprefix('Input ')}, not {quoted(fault['input'])}"


@dataclass(frozen=True)
class _Table:
    """A table that a recipe may have, and the keys that it takes."""

    place: Place
    keys: list[str]

    def is_at(self, place: Place) -> bool:
        if len(place) != len(self.place):
            return False
        return all(name in (written, _ANY_NAME) for name, written in zip(self.place, place, strict=True))


def _advice(place: Place, model: type[BaseModel]) -> str:
    """Where the key belongs if it is a real one in the wrong table, else the nearest key of this table."""
    key = place[-1]
    tables = list(_tables(model))
    allowed_here = next((table.keys for table in tables if table.keys and table.is_at(place[:-1])), [])
    home = next((table for table in tables if key in table.keys), None)
    if home is None or f"{key}s" in allowed_here:  # a missing s is likelier than a wrong table
        return suggest(key, allowed_here)
    if home.place:
        return f"it belongs under [{'.'.join(home.place)}]"
    return "it belongs above the first [table]"


def _tables(annotation: object, place: Place = ()) -> Iterator[_Table]:
    """Every table that a value of this type may hold, outermost first."""
    if get_origin(annotation) is dict:
        _, value_type = get_args(annotation)
        yield from _tables(value_type, (*place, _ANY_NAME))
    elif arguments := get_args(annotation):  # a union, a list or the like
        for argument in arguments:
            yield from _tables(argument, place)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield _Table(place, [field.alias or name for name, field in annotation.model_fields.items()])
        for name, field in annotation.model_fields.items():
            yield from _tables(field.annotation, (*place, name))


def _line_numbers(toml: str) -> dict[Place, int]:
    """Where plainly written tables and keys stand; tomllib keeps no positions."""
    numbers: dict[Place, int] = {}
    table: Place = ()
    for number, line in enumerate(toml.split("\n"), 1):
        if header := re.match(r"\s*\[([^\]]+)\]", line):
            table = tuple(name.strip(" \"'") for name in header[1].split("."))
            numbers[table] = number
        elif key := re.match(r"\s*([\w.-]+)\s*=", line):
            numbers[(*table, *key[1].split("."))] = number
    return numbers
