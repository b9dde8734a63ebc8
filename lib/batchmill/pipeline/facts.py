"""Facts: the few small values that a shard returns beside its files. Code has a dataclass, and the store has JSON."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter

Facts = dict[str, Any]  # as the store holds them
F = TypeVar("F")


@dataclasses.dataclass(frozen=True)
class NoFacts:
    """The facts of a shard that returns None."""


def facts_to_json(facts: object) -> Facts:
    """A field that holds its default is left out. An outside kind may return the JSON itself."""
    if facts is None:
        return {}
    if isinstance(facts, Mapping):
        return dict(facts)
    if not dataclasses.is_dataclass(facts):
        raise TypeError(f"a shard should return a dataclass or None, not a {type(facts).__name__}")
    given = [field.name for field in dataclasses.fields(facts) if not _holds_default(facts, field)]
    return {name: _adapter(object).dump_python(getattr(facts, name), mode="json") for name in given}


def facts_from_json(facts_type: type[F], stored: Facts) -> F:
    facts: F = _adapter(facts_type).validate_python(stored)  # type: ignore[arg-type]
    return facts


def _holds_default(facts: object, field: dataclasses.Field[Any]) -> bool:
    return bool(getattr(facts, field.name) == field.default)


@functools.cache
def _adapter(facts_type: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(facts_type)
