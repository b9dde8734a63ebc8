"""A cache's inputs, grouped into as many folders as there is room to show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from batchmill.cache.manifest import InputRecord


@dataclass(frozen=True)
class InputFolder:
    path: str  # ends with a slash; it may be a URL
    inputs: list[InputRecord]

    @property
    def size(self) -> int:
        return sum(record.size for record in self.inputs)


def by_folder(inputs: Sequence[InputRecord], most: int) -> list[InputFolder]:
    """Each input is in one of them. If there are over `most`, the deepest are merged into those that hold them."""
    folders = [_folder_of(record.path) for record in inputs]
    shown_as = {folder: folder for folder in folders}
    for depth in _depths_upwards(folders):
        if len(set(shown_as.values())) <= most:
            break
        shown_as = {folder: _cut_at(folder, depth) for folder in shown_as}
    groups: dict[str, list[InputRecord]] = {}
    for folder, record in zip(folders, inputs, strict=True):
        groups.setdefault(shown_as[folder], []).append(record)
    return [InputFolder(path, records) for path, records in groups.items()]


def above_common_folder(paths: Sequence[str]) -> str:
    """The start of these paths that can be left out, so that each still names a folder."""
    common = _folder_of(commonprefix(paths))  # noqa: RUF071, as `commonpath` would spoil a URL
    return "" if common.endswith("://") else _folder_of(common.removesuffix("/"))


def _folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _depths_upwards(folders: Sequence[str]) -> Iterator[int]:
    deepest = max((folder.count("/") for folder in folders), default=0)
    return reversed(range(1, deepest))


def _cut_at(folder: str, depth: int) -> str:
    """Up to its slash of that number."""
    below = folder.split("/", depth)[-1]
    return folder.removesuffix(below)
