"""The one place where the engine finds a kind by its name. It may use `kinds` and the layers below it."""

from importlib.metadata import EntryPoint, entry_points

from batchmill.errors import InputError, quoted, suggest
from batchmill.kind import Kind
from batchmill.kinds import BUNDLED

__all__ = ["Kind", "find_kind", "kind_names"]

ENTRY_POINT_GROUP = "batchmill.kinds"


def _entries() -> dict[str, EntryPoint]:
    bundled = {name: EntryPoint(name, target, ENTRY_POINT_GROUP) for name, target in BUNDLED.items()}
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)} | bundled


def kind_names() -> list[str]:
    return list(dict.fromkeys([*BUNDLED, *sorted(_entries())]))


def find_kind(name: str) -> Kind:
    entries = _entries()
    if name not in entries:
        raise InputError(f"unknown kind {quoted(name)}; {suggest(name, entries)}")
    kind: Kind = entries[name].load()
    return kind
