"""Walking through JSON of any size. Memory holds only a block of it, and the value that is being parsed."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from batchmill.errors import InputError
from batchmill.sources.lines import BLOCK_BYTES, MAX_LINE_BYTES
from batchmill.sources.streams import UTF8, unpacked
from batchmill.storage.nesting import PastLimit, check_json

_SPACE = re.compile("[ \t\n\ufeff]*+")
_CUT_CHARS = 16  # a number, a word or an escape that ends this near the end of a block may go on in the next
_DECODER = json.JSONDecoder()  # as for a line of JSON Lines, so that both give the same values


class JsonStream:
    """A cursor. After each step of `fields`, the caller must take or skip that field's value."""

    def __init__(self, path: Path, text: IO[str], lines_before: int) -> None:
        self.path = path
        self._text = text
        self._held = ""
        self._at = 0
        self._is_all_read = False
        self._depth = 0
        self._lines_before = lines_before  # of the held text
        self._columns_before = 0

    def peek(self) -> str:
        """The mark with which the next value starts, or "" at the end."""
        while True:
            space = _SPACE.match(self._held, self._at)
            assert space
            self._at = space.end()
            if self._at < len(self._held) or self._is_all_read:
                return self._held[self._at : self._at + 1]
            self._read_more()

    def value(self, most_chars: int = MAX_LINE_BYTES) -> Any:
        self.peek()
        while True:
            last_sure = len(self._held) - _CUT_CHARS
            try:
                value, end = _DECODER.raw_decode(self._held, self._at)
                if end < last_sure or self._is_all_read:
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                may_be_cut = error.pos >= last_sure or error.msg.startswith("Unterminated string")
                if self._is_all_read or not may_be_cut:
                    raise self._invalid(error.msg.removesuffix(" at"), error.pos) from None
            except ValueError:  # Python's own limit on the digits of an integer
                raise self.fault("this value holds a number of thousands of digits. Put it in quotes.") from None
            if len(self._held) - self._at > most_chars:
                raise self.fault(f"this value is longer than the limit of {most_chars >> 20:,} MiB. Split it.")
            self._read_more()

    def items(self, most_chars: int = MAX_LINE_BYTES) -> Iterator[Any]:
        """Those of the array that comes next."""
        for _ in self._entries("[", "]"):
            yield self.value(most_chars)

    def fields(self) -> Iterator[str]:
        """The names in the object that comes next."""
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise self._invalid("Expecting a name in double quotes", self._at)
            name = self.value()
            self._take(":")
            yield name

    def skip(self) -> None:
        """Pass over the next value, however large it is."""
        mark = self.peek()
        if mark == "{":
            for _ in self.fields():
                self.skip()
        elif mark == "[":
            for _ in self.items():
                pass
        else:
            self.value()

    def fault(self, cause: str) -> InputError:
        return InputError(f"{self._place(self._at)}: {cause}")

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        self._depth += 1
        if self.peek() != closing:
            yield
            while self.peek() != closing:
                self._take(",")
                yield
        self._take(closing)
        self._depth -= 1

    def _take(self, mark: str) -> None:
        found = self.peek()
        if found != mark:
            raise self._invalid(f"Expecting '{mark}'" if found else "it breaks off", self._at)
        self._at += 1

    def _read_more(self) -> None:
        self._lines_before, self._columns_before = self._before(self._at)
        rest = self._held[self._at :]
        block = self._text.read(max(BLOCK_BYTES, len(rest) // 2))  # growing reads spare a long value many parses
        self._held = rest + block
        self._at = 0
        self._is_all_read = not block
        try:
            check_json(b"[" * self._depth + self._held.encode(errors="replace"))
        except PastLimit as error:
            raise InputError(f"{self.path} {error}. Flatten it.") from None

    def _before(self, position: int) -> tuple[int, int]:
        """How many whole lines, and then characters, stand before a position in the held text."""
        line_start = self._held.rfind("\n", 0, position) + 1
        columns = position - line_start if line_start else self._columns_before + position
        return self._lines_before + self._held.count("\n", 0, position), columns

    def _place(self, position: int) -> str:
        lines, columns = self._before(position)
        return f"{self.path}, line {lines + 1}, column {columns + 1}"

    def _invalid(self, cause: str, position: int) -> InputError:
        return InputError(f"{self._place(position)}: invalid JSON ({cause}). Correct it, or fetch it again.")


@contextmanager
def text_of(
    path: Path, file: IO[bytes], compression: str | None, encoding: str, skip_lines: int, errors: str = "strict"
) -> Iterator[IO[str]]:
    """The open file's text after its first lines. Every line ends in LF."""
    with unpacked(path, file, compression) as stream, io.TextIOWrapper(stream, encoding, errors) as text:
        try:
            skipped = 0
            while skipped < skip_lines and (piece := text.readline(BLOCK_BYTES)):
                skipped += piece.count("\n")
            yield text
        except UnicodeError as error:
            advice = 'Set `encoding`, such as "cp1252" or "utf-16"' if encoding == UTF8 else "Correct `encoding`"
            cause = getattr(error, "reason", error)
            raise InputError(f"{path} is not {encoding} text ({cause}). {advice}.") from None
