"""Whether the user has configured a Prefect server, mostly without the seconds that importing Prefect takes.

Prefect reads its settings from the environment, from `.env`, `prefect.toml` and `pyproject.toml` in the current folder,
and from the active profile. If any of them could bear on the server's address, Prefect itself is asked.
"""

import os
import re
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# The address itself; the choice of a profile or of their file; and plugins, which may set any variable.
_BEARS_ON_ADDRESS = re.compile(r"PREFECT_(API|PROFILE|PLUGINS|EXPERIMENTS)", re.IGNORECASE)


def has_configured_server() -> bool:
    if not _may_be_configured():
        return False
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def _may_be_configured() -> bool:
    if "prefect" in sys.modules:  # the program may have changed the settings
        return True
    try:
        return _any_bears_on_address(os.environ) or _folder_has_settings() or _any_bears_on_address(_active_profile())
    except (OSError, ValueError, TypeError, AttributeError):  # Prefect says what is wrong with its file
        return True


def _any_bears_on_address(names: Iterable[str]) -> bool:
    return any(map(_BEARS_ON_ADDRESS.match, names))


def _folder_has_settings() -> bool:
    if Path("prefect.toml").exists() or "prefect" in _toml(Path("pyproject.toml")).get("tool", {}):
        return True
    dotenv = Path(".env")
    return dotenv.is_fifo() or (dotenv.is_file() and b"PREFECT" in dotenv.read_bytes().upper())


def _active_profile() -> Iterable[str]:
    """The names of its settings."""
    home = Path(os.environ.get("PREFECT_HOME") or Path.home() / ".prefect")
    file = _toml(home / "profiles.toml")
    return list(file.get("profiles", {}).get(file.get("active"), {}))


def _toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8")) if path.exists() else {}
