"""The names in a folder, and which of them are not the user's data."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from batchmill.errors import InputError
from batchmill.storage.remote_path import RemotePath

# Folders that tools leave behind. Several hold thumbnails or deleted photos.
# They are matched by their whole name, since a class too may start with a mark such as `@` or `#`.
_LEFTOVER = re.compile(
    "|".join(
        [
            r"__MACOSX( \(?[0-9]+\)?)?|@?PaxHeaders?(\.\w+)?",  # zip and tar
            r"@eaDir|@tmp|@sharebin|@SynoResource|#recycle|#snapshot",  # Synology
            r"@Recycle|@Recently-Snapshot|@Transcode|@__\w+",  # QNAP
            r"~snapshot|Network Trash Folder|Temporary Items|TheVolumeSettingsFolder",  # other file servers
            r"\$RECYCLE\.BIN|(?-i:RECYCLER)|System Volume Information|FOUND\.[0-9]{3}|lost\+found",  # file systems
            r"__pycache__|_?ipynb_checkpoints|_gsdata_|_vti_cnf",  # notebooks and copying tools
        ]
    ),
    re.IGNORECASE,
)
_LEFTOVER_FILES = ("thumbs.db", "desktop.ini")


class Entries(NamedTuple):
    """The names in a folder, each list sorted by code point."""

    folders: list[str]
    files: list[str]  # all that is no folder


def entries(folder: Path) -> Entries:
    """A link counts as what it leads to."""
    if isinstance(folder, RemotePath):
        listing = [(path.name, path.is_dir()) for path in folder.iterdir()]
    else:
        with os.scandir(folder) as scanned:
            listing = sorted((entry.name, entry.is_dir()) for entry in scanned)
    for name, _ in listing:
        if not name.isascii() and any("\ud800" <= letter <= "\udfff" for letter in name):
            raise InputError(f"{folder} holds {name!a}, whose name is not UTF-8. Rename it.")
    folders = [name for name, is_folder in listing if is_folder]
    files = [name for name, is_folder in listing if not is_folder]
    return Entries(folders, files)


def is_leftover(name: str) -> bool:
    """Whether a tool left this file or folder among the data."""
    return bool(_LEFTOVER.fullmatch(name)) or name.lower() in _LEFTOVER_FILES
