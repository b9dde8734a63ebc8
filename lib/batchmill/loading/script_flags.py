"""The flags of an original's training script that a cache has already decided."""

from collections.abc import Mapping
from pathlib import Path

from batchmill.errors import InputError, bullets, quoted


def check_flags(given: Mapping[str, object], built_with: Mapping[str, object], cache: Path | str) -> None:
    """Both are by the flag's name. A flag that disagrees is refused, since it would silently have no effect."""
    faults = [
        f"--{flag} is {quoted(given[flag])}, and the cache has {quoted(value)}"
        for flag, value in built_with.items()
        if flag in given and given[flag] != value
    ]
    if faults:
        raise InputError(
            f"the script's flags do not fit {cache}:{bullets(faults, most=len(faults))}\n"
            "Change the flags, or change the recipe and build again."
        )
