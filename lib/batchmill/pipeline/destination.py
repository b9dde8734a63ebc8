"""Where caches and their store lie."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_STORE = ".store"


@dataclass(frozen=True)
class Destination:
    out: Path
    store: Path

    @classmethod
    def of(cls, out: str | Path, store: str | Path | None, start: Path = Path()) -> "Destination":
        folder = (start / Path(out).expanduser()).resolve()
        return cls(folder, (start / Path(store).expanduser()).resolve() if store else folder / DEFAULT_STORE)

    def cache_lock(self, name: str) -> Path:
        """Held alone by whoever builds or cleans that cache."""
        return self.out / ".locks" / f"{name}.lock"

    @property
    def store_lock(self) -> Path:
        """Shared by all builds, and held alone by whoever cleans the store."""
        return self.store / "lock"
