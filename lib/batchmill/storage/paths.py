"""Telling a path from a URL, which `Path` would take for a folder named `s3:`."""

import re
from pathlib import Path

from batchmill.errors import InputError

# One slash is enough, since `Path` makes one of two. Colons may stand inside, as in `simplecache::s3://`.
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.:_-]*):/")


def url_fault(place: str | Path) -> str | None:
    """If this is a URL, words that refuse it. They follow a start such as "`files` is", and never show its secrets."""
    if not (scheme := _SCHEME.match(str(place))):
        return None
    return (
        f"a URL, and the scheme `{scheme[1]}` is not supported here. Give a path on a local or mounted disk; "
        f"a folder that is really named `{scheme[1]}:` needs its absolute path. "
        "Inputs and caches may also lie in a bucket, with the scheme `s3` or `gs`."
    )


def local_path(place: str | Path, subject: str) -> Path:
    """`subject` says in a message what the path is for."""
    if fault := url_fault(place):
        raise InputError(f"{subject} is {fault}")
    return Path(place)
