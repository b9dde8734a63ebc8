"""pydantic's findings, in the words of a recipe: the line, the key and what to write instead."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError

from batchmill.errors import quoted, suggest

Place = tuple[str, ...]


def explain(error: ValidationError, model: type[BaseModel], toml: str = "") -> list[str]:
    """One sentence for each fault. Unknown keys come first, as a misspelt key is often a missing one too."""
    lines = dict(_key_lines(toml))
    sentences = []
    for fault in sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden"):
        place = tuple(str(step) for step in fault["loc"] if step != "[key]")
        line = lines.get(place) or lines.get(place[:-1])
        sentences.append((f"line {line}: " if line else "") + _sentence(fault, place, model))
    return sentences


def unknown_settings(error: ValidationError) -> list[str]:
    """The keys and values that a later release may take. None leaves out a key, or takes an unsafe name."""
    faults = [fault for fault in error.errors() if fault["type"] != "missing" and "[key]" not in fault["loc"]]
    return list(dict.fromkeys(map(_setting, faults)))


def _setting(fault: Mapping[str, Any]) -> str:
    if not fault["loc"]:  # a rule about several keys
        return f"a combination of keys: {fault['msg'].removeprefix('Value error, ')}"
    key = f"`{'.'.join(map(str, fault['loc']))}`"
    return f"the key {key}" if fault["type"] == "extra_forbidden" else f"the value {quoted(fault['input'])} of {key}"


def _sentence(fault: Mapping[str, Any], place: Place, model: type[BaseModel]) -> str:
    key = f"`{'.'.join(place)}`"
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key {key}; {_advice(place, model)}"
        case "missing":
            return f"{key} is missing"
        case "too_short":
            return f"{key} is empty"
        case "model_type" | "dict_type":
            return f"{key} should be a table of keys, not {quoted(fault['input'])}"
        case "value_error":
            return f"{key} {fault['ctx']['error']}" if place else str(fault["ctx"]["error"])
        case _:
            return f"{key} {fault['msg'].removeprefix('Input ')}, not {quoted(fault['input'])}"


def _advice(place: Place, model: type[BaseModel]) -> str:
    """Where the key belongs if it is a real one in the wrong table, else the nearest key of this table."""
    allowed: Sequence[str] = ()
    home = None
    for table, keys in _tables(model):
        if place[-1] in keys and not home:
            home = f"it belongs under [{'.'.join(table)}]" if table else "it belongs above the first [table]"
        if len(table) == len(place) - 1 and all(a in (b, "<name>") for a, b in zip(table, place, strict=False)):
            allowed = allowed or keys
    return home if home and f"{place[-1]}s" not in allowed else suggest(place[-1], allowed)


def _tables(annotation: Any, place: Place = ()) -> Iterator[tuple[Place, list[str]]]:
    if get_origin(annotation) is dict:
        yield from _tables(get_args(annotation)[1], (*place, "<name>"))
    elif arguments := get_args(annotation):
        for argument in arguments:
            yield from _tables(argument, place)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield place, [field.alias or name for name, field in annotation.model_fields.items()]
        for name, field in annotation.model_fields.items():
            yield from _tables(field.annotation, (*place, name))


def _key_lines(toml: str) -> Iterator[tuple[Place, int]]:
    """Where plainly written tables and keys stand; tomllib keeps no positions."""
    table: Place = ()
    for number, line in enumerate(toml.split("\n"), 1):
        if header := re.match(r"\s*\[([^\]]+)\]", line):
            table = tuple(name.strip(" \"'") for name in header[1].split("."))
            yield table, number
        elif key := re.match(r"\s*([\w.-]+)\s*=", line):
            yield (*table, *key[1].split(".")), number
