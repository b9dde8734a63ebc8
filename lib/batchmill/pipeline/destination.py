"""Where caches and their store lie."""

from dataclasses import dataclass
from pathlib import Path

from batchmill.storage.paths import local_path

DEFAULT_STORE = ".store"
KEEP_DAYS = 7  # how long cleaning leaves a replaced version, or an unused result


@dataclass(frozen=True)
class Destination:
    out: Path
    store: Path

    @classmethod
    def of(cls, out: str | Path, store: str | Path | None, start: Path = Path()) -> "Destination":
        """From what the user gave. Relative paths begin at `start`."""
        folder = (start / local_path(out, "`out`").expanduser()).resolve()
        if not store:
            return cls(folder, folder / DEFAULT_STORE)
        return cls(folder, (start / local_path(store, "`store`").expanduser()).resolve())

    def cache_lock(self, name: str) -> Path:
        """Whoever builds or cleans that cache holds this exclusively. A link to the cache leads to the same lock."""
        real = (self.out / name).resolve()
        return real.parent / ".locks" / f"{real.name}.lock"

    @property
    def store_lock(self) -> Path:
        """All builds share this lock, and whoever cleans the store holds it exclusively."""
        return self.store / "lock"
