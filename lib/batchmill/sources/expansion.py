"""How much a file may stand for, once it is decompressed or its declared sizes are believed."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path

from batchmill.errors import InputError

ANY_FILE_BYTES = 1 << 30  # even the smallest file may expand to this
MAX_RATIO = 200  # a larger one may expand to this many times its size
USUAL_RATIO = 16  # natural text and numbers stay well below it
LEAST_VALUE_BYTES = 8  # what any value counts for; nulls, and a run of equal ones, are stored in almost nothing


def most_bytes(path: Path) -> int:
    """What this file may expand to."""
    return max(ANY_FILE_BYTES, MAX_RATIO * path.stat().st_size)


def limit_in_words(path: Path) -> str:
    return (
        f"the limit for a file of {path.stat().st_size:,} bytes is {most_bytes(path):,} "
        f"({ANY_FILE_BYTES >> 30} GiB, or {MAX_RATIO} times its size if that is more)"
    )


def check_expansion(path: Path, sizes: Iterable[int], advice: str) -> None:
    """Refuse the file as soon as the sizes of its pieces add up past its limit. `advice` ends the refusal."""
    most = most_bytes(path)
    for total in accumulate(sizes):
        if total > most:
            raise InputError(f"{path} expands to at least {total:,} bytes, and {limit_in_words(path)}. {advice}")


class Meter:
    """Counts what a file expands to. Once that is unusually much, it measures the whole file before more is parsed.

    So a usual file is decompressed once, and one past the limit is refused at the speed of decompression.
    """

    def __init__(self, path: Path, all_sizes: Callable[[], Iterable[int]], advice: str) -> None:
        """`all_sizes` reads the file anew, and gives the expanded size of each piece. `advice` ends a refusal."""
        self._path = path
        self._all_sizes = all_sizes
        self._advice = advice
        self._expanded = 0
        self._is_measured = False

    def add(self, expanded: int, stored_so_far: int) -> None:
        """Count `expanded` more bytes. All those counted came out of `stored_so_far` bytes of the file."""
        self._expanded += expanded
        if self._is_measured or self._expanded <= USUAL_RATIO * stored_so_far:
            return
        self._is_measured = True
        check_expansion(self._path, self._all_sizes(), self._advice)
