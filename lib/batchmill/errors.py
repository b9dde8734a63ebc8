"""The errors that users see, and the wording that their messages share."""

import difflib
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

LISTED = 5  # the items that a message shows of a longer list
MAX_CAUSE_CHARS = 300  # of another library's error that a message repeats
_URL_USER = re.compile(r'://[^/\s"]*@')
_URL_QUERY = re.compile(r'(https?://[^\s"?]{0,2000})\?[^\s"]*')

log = logging.getLogger("batchmill")


class BatchmillError(Exception):
    """Trying again will not help; the message says what will."""


class InputError(BatchmillError):
    """The recipe, the data or an argument is wrong."""


class CacheError(BatchmillError):
    """A cache is missing, damaged or too new."""


class MissingPackage(BatchmillError, ImportError):
    """The light install lacks a package that the full one has."""


class BadRow(Exception):
    """One record is unusable. A `transform` may raise it too. Whoever knows its file and line reports it."""


_PIP_NAMES = {"cv2": "opencv-python-headless", "PIL": "pillow", "yaml": "pyyaml"}  # where the module's name differs


@contextmanager
def needing_packages(purpose: str) -> Iterator[None]:
    """Explain a failed import of another package. `purpose` is what the user asked for."""
    try:
        yield
    except ImportError as error:
        module = (error.name or "").partition(".")[0]
        if module in ("", "batchmill"):  # explained already, or not about a missing package
            raise
        package = _PIP_NAMES.get(module, module.replace("_", "-"))
        raise MissingPackage(
            f"{purpose} needs the package {package} ({error}). "
            f"Run `pip install {package}`, or install batchmill with all its dependencies."
        ) from None


def suggest(word: str, allowed: Iterable[str]) -> str:
    """The nearest allowed word as a question, or else all of them."""
    choices = list(allowed)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    if nearest:
        return f"did you mean `{nearest[0]}`?"
    return f"allowed: {', '.join(choices) or 'none'}"


def quoted(value: object, most: int = 60) -> str:
    """A user's value, short and on one line. A URL loses its password and query, which may be secret."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    if "://" in text:
        text = _URL_QUERY.sub(r"\1", _URL_USER.sub("://", text))
    return text if len(text) <= most else text[: most - 3] + "..."


def cause_of(error: BaseException) -> str:
    """The error's text. Where that is empty, as a time-out's often is, the sort of error stands in for it."""
    if text := str(error).strip():
        return text
    return "timed out" if isinstance(error, TimeoutError) else type(error).__name__


def one_line(text: str) -> str:
    """The start of another library's message, to be repeated inside one of ours."""
    return " ".join(text.split())[:MAX_CAUSE_CHARS]


def bullets(lines: Sequence[str], total: int | None = None, most: int = LISTED) -> str:
    """The first few lines, indented, and how many more there are."""
    shown = list(lines[:most])
    total = total or len(lines)
    left_out = total - len(shown)
    if left_out:
        shown.append(f"... and {left_out:,} more")
    return "".join(f"\n  {line}" for line in shown)


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"


def printable(text: str) -> str:
    """Spell out control characters, so that a file's content cannot steer a terminal or spoil a page."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
