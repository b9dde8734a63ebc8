"""Checks the sizes that pickles declare, on their way to the unpickler, which would allocate whatever they say."""

import functools
import io
import pickle
import pickletools
import re
from collections.abc import Callable, Iterator
from typing import Any

BLOCK_BYTES = 1 << 18
MAX_TEXT_BYTES = 1 << 20  # of an argument that ends at a newline, such as a class's name

# By opcode: the bytes of its argument, or pickletools' mark for an argument of varying size.
_ARGUMENTS = {ord(opcode.code): opcode.arg.n if opcode.arg else 0 for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_FRAME, _PUT, _LONG_PUT = pickle.FRAME[0], pickle.PUT[0], pickle.LONG_BINPUT[0]
_ONE_LINE, _TWO_LINES = re.compile(rb"[^\n]*+\n"), re.compile(rb"[^\n]*+\n[^\n]*+\n")

Read = Callable[[int], bytes | bytearray]


class Oversized(pickle.UnpicklingError):
    """The argument says what the pickle declares, and the limit."""


class PastTheEnd(Oversized):
    """As in any file that is cut short."""


def size_checked(read: Read, position: int, size: int) -> io.BufferedReader:
    """The pickles that `read` gives from this position of a file of this size. Reading up to a fault raises it."""
    raw: Any = _Blocks(_checked_blocks(read, position, size), position)
    return io.BufferedReader(raw, BLOCK_BYTES)


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterator[memoryview], position: int) -> None:
        self._blocks, self._position, self._rest = filter(None, blocks), position, memoryview(b"")

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        block = self._rest or next(self._blocks, self._rest)
        count = min(len(buffer), len(block))
        buffer[:count], self._rest = block[:count], block[count:]
        self._position += count
        return count


@functools.cache
def _harmless(memo_bits: int) -> re.Pattern[bytes]:
    """Whole opcodes that need no look, and then the length of a long string if one follows."""

    def opcodes(argument: int) -> bytes:
        codes = {code for code, own in _ARGUMENTS.items() if own == argument} - {_FRAME, _LONG_PUT}
        return b"[%s]" % re.escape(bytes(sorted(codes)))

    index = b"".join(rb"[\0-\x%02x]" % min((2**memo_bits - 1) >> shift, 255) for shift in (0, 8, 16, 24))
    short = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(256))
    tiny = b"|".join(rb"\x%02x\0\0\0.{%d}" % (length, length) for length in range(16))
    one, four = opcodes(pickletools.TAKEN_FROM_ARGUMENT1), opcodes(pickletools.TAKEN_FROM_ARGUMENT4U)
    choices = [pickle.LONG_BINPUT + index, *(opcodes(size) + b"." * size for size in (1, 2, 4, 8))]
    choices += [b"%s(?:%s)" % (one, short), b"%s(?:%s)" % (four, tiny), opcodes(0)]
    # `|(?!)` is for Python before 3.11.5, as in csv_records.py.
    return re.compile(b"(?:(?:%s)%s*+|(?!))*+(?=%s(....)|)" % (b"|".join(choices), opcodes(0), four), re.DOTALL)


def _checked_blocks(read: Read, position: int, size: int) -> Iterator[memoryview]:
    slots = 256 + size // 2  # a pickler spends five bytes on each slot past the first 256
    harmless = _harmless(slots.bit_length() - 1).match
    unfinished, at = b"", 0  # `at` is the next opcode, which may lie in a later block
    while block := read(BLOCK_BYTES):
        data = bytearray(unfinished) + block
        while at < len(data) and (match := harmless(data, at)) and (at := match.end()) < len(data):
            if (length := match[1]) and (end := at + 5 + int.from_bytes(length, "little")) <= size - position:
                at = end
                continue
            try:
                if not (end := _opcode_end(data, at, size - position, slots)):
                    break
            except pickle.UnpicklingError:
                yield memoryview(data)[: at + 1]  # the records before it are sound, and may have faults to tell first
                raise
            at = end
        done = min(at, len(data))
        yield memoryview(data)[:done]
        unfinished, at, position = bytes(data[done:]), at - done, position + done
    yield memoryview(unfinished)


def _opcode_end(data: bytearray, at: int, file_end: int, slots: int) -> int:
    """Where the next opcode starts, or 0 if more data is needed to tell."""
    if (argument := _ARGUMENTS.get(code := data[at])) is None:
        raise pickle.UnpicklingError(f"invalid opcode {bytes([code])!r}")
    if argument == pickletools.UP_TO_NEWLINE:
        return _text_end(data, at, slots)
    if (end := at + 1 + _LENGTH_BYTES.get(argument, argument)) > len(data):
        return 0
    number = int.from_bytes(data[at + 1 : end], "little")
    if code == _LONG_PUT:
        _check_slot(number, slots)
        return end
    if number > file_end - end:
        raise PastTheEnd(f"it declares {number:,} more bytes, and the file has {file_end - end:,}")
    if code == _FRAME:
        # A frame is only a hint to read ahead. One that ends inside an opcode would part the unpickler from this scan.
        data[at + 1 : end] = bytes(8)
        return end
    return end + number


def _text_end(data: bytearray, at: int, slots: int) -> int:
    lines = _TWO_LINES if data[at] in pickle.GLOBAL + pickle.INST else _ONE_LINE
    if not (text := lines.match(data, at + 1, at + 1 + MAX_TEXT_BYTES)):
        if len(data) - at > MAX_TEXT_BYTES:
            raise Oversized(f"it has a line past the limit of {MAX_TEXT_BYTES >> 20} MiB")
        return 0
    if data[at] == _PUT:
        if not re.fullmatch(rb"\d{1,30}\n", text[0]):
            raise pickle.UnpicklingError("invalid memo slot")
        _check_slot(int(text[0]), slots)
    return text.end()


def _check_slot(slot: int, slots: int) -> None:
    if slot >= slots:
        raise Oversized(f"it declares memo slot {slot:,}, and the limit for a file of its size is {slots:,}")
