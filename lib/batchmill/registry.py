"""The one place where the engine finds a kind by its name. It may use `kinds` and the layers below it."""

from importlib.metadata import EntryPoint, entry_points

from batchmill.errors import InputError, quoted, suggest
from batchmill.kind import Kind
from batchmill.kinds import BUNDLED

__all__ = ["Kind", "find_kind", "kind_names"]

ENTRY_POINT_GROUP = "batchmill.kinds"


def kind_names() -> list[str]:
    return list(dict.fromkeys([*BUNDLED, *sorted(_installed())]))


def find_kind(name: str) -> Kind:
    kind: Kind = _entry_point(name).load()
    return kind


def _entry_point(name: str) -> EntryPoint:
    """A bundled kind comes first, which also spares a look at every installed package."""
    if name in BUNDLED:
        return EntryPoint(name, BUNDLED[name], ENTRY_POINT_GROUP)
    installed = _installed()
    if name not in installed:
        raise InputError(f"unknown kind {quoted(name)}; {suggest(name, kind_names())}")
    return installed[name]


def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
