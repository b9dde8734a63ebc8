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
        folder = (start / local_path(out, "`out`").expanduser()).resolve()
        if not store:
            return cls(folder, folder / DEFAULT_STORE)
        return cls(folder, (start / local_path(store, "`store`").expanduser()).resolve())

    def cache_lock(self, name: str) -> Path:
        """Held alone by whoever builds or cleans that cache, also through a link."""
        real = (self.out / name).resolve()
        return real.parent / ".locks" / f"{real.name}.lock"

    @property
    def store_lock(self) -> Path:
        """Shared by all builds, and held alone by whoever cleans the store."""
        return self.store / "lock"
