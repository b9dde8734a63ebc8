"""Checks the sizes that pickles declare, on their way to the unpickler, which would allocate whatever they say."""

import functools
import io
import pickle
import pickletools
import re
from collections.abc import Callable, Iterator

from batchmill.sources.block_stream import BlockStream

BLOCK_BYTES = 1 << 18
MAX_TEXT_BYTES = 1 << 20  # of an argument that ends at a newline, such as a class's name

# By opcode: the bytes of its argument, or pickletools' mark for an argument of varying size.
_ARGUMENT_BYTES = {ord(opcode.code): opcode.arg.n if opcode.arg else 0 for opcode in pickletools.opcodes}
# By such a mark: the bytes of the length that the argument starts with.
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_LONG_STRING_HEAD_BYTES = 5  # its opcode and its length
_FRAME = ord(pickle.FRAME)
_PUT = ord(pickle.PUT)  # this and the next name a slot of the memo, which the unpickler grows to that size
_LONG_PUT = ord(pickle.LONG_BINPUT)
_ONE_LINE = re.compile(rb"[^\n]*+\n")
_TWO_LINES = re.compile(rb"[^\n]*+\n[^\n]*+\n")

Read = Callable[[int], bytes | bytearray]


class Oversized(pickle.UnpicklingError):
    """Its text says what the pickle declares, and the limit."""


class PastTheEnd(Oversized):
    """A declared length reaches past the end of the file, as in any file that is cut short."""


def size_checked(read: Read, position: int, size: int) -> io.BufferedReader:
    """A stream of what `read` gives, from `position` in a file of `size` bytes. It raises on reaching a fault."""
    return io.BufferedReader(BlockStream(_checked_blocks(read, position, size), position), BLOCK_BYTES)


def _checked_blocks(read: Read, position: int, size: int) -> Iterator[memoryview]:
    """Walk the opcodes, and pass on each block as far as it is checked."""
    slots = 256 + size // 2  # a pickler spends five bytes on each memo slot past the first 256
    skip_harmless = _harmless_opcodes(slots.bit_length() - 1).match
    unchecked = b""  # an opcode that the last block broke off
    at = 0  # where the next opcode starts in `data`; that may be past its end, in a later block
    while block := read(BLOCK_BYTES):
        data = bytearray(unchecked) + block
        file_end = size - position  # counted from the start of `data`, like `at`
        while at < len(data) and (harmless := skip_harmless(data, at)):
            at = harmless.end()
            if at == len(data):
                break
            if string_length := harmless[1]:  # long strings are common, so they get a quick way
                end = at + _LONG_STRING_HEAD_BYTES + int.from_bytes(string_length, "little")
                if end <= file_end:
                    at = end
                    continue
            try:
                next_opcode = _check_opcode(data, at, file_end, slots)
            except pickle.UnpicklingError:
                yield memoryview(data)[: at + 1]  # the records before it are sound, and may have faults to tell first
                raise
            if next_opcode is None:
                break
            at = next_opcode
        checked = min(at, len(data))
        yield memoryview(data)[:checked]
        unchecked = bytes(data[checked:])
        at -= checked
        position += checked
    yield memoryview(unchecked)


@functools.cache
def _harmless_opcodes(memo_bits: int) -> re.Pattern[bytes]:
    """Matches a run of whole opcodes that need no check. If a long string follows, group 1 is its length."""
    no_argument = _opcodes_with(0)
    one_byte_length = _opcodes_with(pickletools.TAKEN_FROM_ARGUMENT1)
    four_byte_length = _opcodes_with(pickletools.TAKEN_FROM_ARGUMENT4U)

    # A pattern cannot count, so it spells out each length with that many bytes after it.
    any_short_string = b"|".join(rb"\x%02x.{%d}" % (length, length) for length in range(256))
    any_tiny_string = b"|".join(rb"\x%02x\0\0\0.{%d}" % (length, length) for length in range(16))
    highest_slot = 2**memo_bits - 1
    allowed_slot = b"".join(rb"[\0-\x%02x]" % min(highest_slot >> shift, 255) for shift in (0, 8, 16, 24))
    fixed_sizes = [_opcodes_with(size) + b"." * size for size in (1, 2, 4, 8)]
    choices = [
        pickle.LONG_BINPUT + allowed_slot,
        *fixed_sizes,
        b"%s(?:%s)" % (one_byte_length, any_short_string),
        b"%s(?:%s)" % (four_byte_length, any_tiny_string),
        no_argument,
    ]
    # `|(?!)` is for Python before 3.11.5, as in csv_records.py.
    run = b"(?:(?:%s)%s*+|(?!))*+" % (b"|".join(choices), no_argument)
    length_ahead = b"(?=%s(....)|)" % four_byte_length
    return re.compile(run + length_ahead, re.DOTALL)


def _opcodes_with(argument_bytes: int) -> bytes:
    """A pattern for any opcode with such an argument, but for the two whose arguments need a check."""
    codes = {code for code, size in _ARGUMENT_BYTES.items() if size == argument_bytes} - {_FRAME, _LONG_PUT}
    return b"[%s]" % re.escape(bytes(sorted(codes)))


def _check_opcode(data: bytearray, at: int, file_end: int, slots: int) -> int | None:
    """Gives where the next opcode starts, or None if more data is needed to tell."""
    code = data[at]
    argument_bytes = _ARGUMENT_BYTES.get(code)
    if argument_bytes is None:
        raise pickle.UnpicklingError(f"invalid opcode {bytes([code])!r}")
    if argument_bytes == pickletools.UP_TO_NEWLINE:
        return _check_text_opcode(data, at, slots)
    end = at + 1 + _LENGTH_BYTES.get(argument_bytes, argument_bytes)
    if end > len(data):
        return None
    declared = int.from_bytes(data[at + 1 : end], "little")  # a memo slot, or a length
    if code == _LONG_PUT:
        _check_slot(declared, slots)
        return end
    if declared > file_end - end:
        raise PastTheEnd(f"it declares {declared:,} more bytes, and the file has {file_end - end:,}")
    if code == _FRAME:
        # A frame is only a hint to read ahead, so its length is set to zero. One that ended inside an opcode would
        # make the unpickler see other opcodes than were checked.
        data[at + 1 : end] = bytes(8)
        return end
    return end + declared


def _check_text_opcode(data: bytearray, at: int, slots: int) -> int | None:
    """Like `_check_opcode`, for an argument that ends at a newline. A class has two lines: its module and name."""
    lines = _TWO_LINES if data[at] in pickle.GLOBAL + pickle.INST else _ONE_LINE
    text = lines.match(data, at + 1, at + 1 + MAX_TEXT_BYTES)
    if not text:
        if len(data) - at > MAX_TEXT_BYTES:
            raise Oversized(f"it has a line past the limit of {MAX_TEXT_BYTES >> 20} MiB")
        return None
    if data[at] == _PUT:
        if not re.fullmatch(rb"\d{1,30}\n", text[0]):
            raise pickle.UnpicklingError("invalid memo slot")
        _check_slot(int(text[0]), slots)
    return text.end()


def _check_slot(slot: int, slots: int) -> None:
    if slot >= slots:
        raise Oversized(f"it declares memo slot {slot:,}, and the limit for a file of its size is {slots:,}")
