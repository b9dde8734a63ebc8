"""Naming the files and lines that samples came from, briefly."""

from collections.abc import Sequence
from itertools import groupby, takewhile

from batchmill.cache.manifest import Manifest
from batchmill.cache.origins import Origin, in_words
from batchmill.errors import LISTED


def data_folder(manifest: Manifest) -> str:
    """The folder that holds the files of all samples, with its last slash. The page names it once."""
    files: set[str] = set()
    for split in manifest.splits.values():
        for located in (*split.origins, *split.rejects, *split.dropped):
            files.update(source.file for source in located.sources)
    steps = zip(*(file.split("/")[:-1] for file in files), strict=False)  # not as paths, since these may be URLs
    return "".join(f"{names[0]}/" for names in takewhile(lambda names: len(set(names)) == 1, steps))


def without_folder(text: str, folder: str) -> str:
    """A text that may name files in that folder."""
    return text.replace(folder, "") if folder.strip("/") else text


def in_short(origins: Sequence[Origin], folder: str) -> str:
    """Such as "a.tsv, line 3, line 8; b.tsv, line 1"."""
    places = []
    for file, own in groupby(origins[:LISTED], lambda origin: origin["file"]):
        numbers = [in_words(origin).removeprefix(file) for origin in own]
        places.append(file.removeprefix(folder) + "".join(numbers))
    if len(origins) > LISTED:
        places.append(f"and {len(origins) - LISTED:,} more")
    return "; ".join(places)
