"""A fast path for pickled dicts from ints to NumPy float32, such as node scores.

Until a pickle ends, the unpickler keeps some 260 bytes of objects for each such entry: gigabytes for a real split.
`RunReader` rewrites a run of entries on their way to it, as one entry that holds two arrays. The rewriting goes by
pattern and could hit a look-alike, so callers check `all_used` and, if in any doubt, read the file itself.

A pickler writes each entry as a call of NumPy's `scalar(dtype, value)`, in four pieces:

    key     the integer, in 1, 2 or 4 bytes after its opcode
    head    fetch `scalar` and the dtype from the memo, and announce 4 bytes
    value   those 4 bytes
    call    remember them, make the arguments, remember those, call, and remember the result
"""

import array
import io
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MEMO_SLOTS_PER_ENTRY = 3
VALUE_BYTES = 4
POSITION_BYTES = 8  # the unpickler asks for a run by its position in the file

_KEY = rb"(?:J....|M..|K.)"  # BININT, BININT2 or BININT1
_GET = rb"(?:h.|j....)"  # BINGET or LONG_BINGET
_ANNOUNCE_VALUE = pickle.SHORT_BINBYTES + bytes([VALUE_BYTES])
_ANNOUNCE_POSITION = pickle.SHORT_BINBYTES + bytes([POSITION_BYTES])


@dataclass(frozen=True)
class _Call:
    """How a protocol writes the last piece of an entry."""

    pattern: bytes
    size: int
    counts_memo: bool  # memo slots are numbered by counting, so a rewritten run must fill as many


_PROTOCOL_3_CALL = _Call(rb"r....\x86r....Rr....", size=17, counts_memo=False)  # it names each slot
_LATER_CALL = _Call(rb"\x94\x86\x94R\x94", size=5, counts_memo=True)


@dataclass(frozen=True, eq=False)
class Run:
    """Many entries of a dict. In the unpickled dict, a run is both a key and that key's value."""

    keys: Any  # integers, in a NumPy array or an `array.array`
    values: Any  # float32


def runs_of(mapping: Mapping[Any, Any]) -> list[Run]:
    """All entries of a dict from ints to numbers. Raises TypeError if it holds anything else."""
    runs = []
    # Entries outside any run form a last one. Unlike NumPy's arrays, these refuse None and strings.
    keys = array.array("q")
    values = array.array("f")
    for key, value in mapping.items():
        if key is value and isinstance(key, Run):
            runs.append(key)
        else:
            keys.append(key)
            values.append(value)
    return [*runs, Run(keys, values)]


class RunReader:
    """A file of pickles with its runs rewritten. Every byte keeps its position, so frames stay valid."""

    def __init__(self, file: io.BufferedReader) -> None:
        protocol = file.peek(2)[1:2]  # it follows the opcode PROTO
        self._call = _PROTOCOL_3_CALL if protocol == bytes([3]) else _LATER_CALL
        self._pattern = _run_pattern(self._call.pattern)
        # A gap is what lies between two heads: one entry's value and call, and the next entry's key.
        self._gap_fields = np.dtype(
            [("value", "<f4"), ("call", f"V{self._call.size}"), ("opcode", "u1"), ("key", "<i4")]
        )
        self._gap_bytes = np.dtype(f"S{self._gap_fields.itemsize}")  # its padding with zeros widens a short key
        self._no_value_or_call = bytes(VALUE_BYTES + self._call.size)
        self._file = file
        self._waiting: dict[int, Run] = {}  # runs that the unpickler has yet to fetch, by ascending position

    def read(self, size: int) -> bytearray:
        position = self._file.tell()
        data = self._file.read(size)
        buffer = bytearray(data)
        for match in self._pattern.finditer(data):
            start, stop = match.span(1)
            if opcodes := self._rewritten(match[1], match[2], position + start):
                buffer[start:stop] = opcodes
        return buffer

    def fetch(self, position: bytes) -> Run:
        """For the unpickler's `persistent_load`."""
        return self._waiting.pop(int.from_bytes(position))

    def all_used(self, position: int) -> bool:
        """False if a rewritten stretch before this position was not run as opcodes, and so was someone's data."""
        first_waiting = next(iter(self._waiting), position)
        return first_waiting >= position

    def _rewritten(self, run: bytes, head: bytes, position: int) -> bytes | None:
        """Set the run's entries aside, and give opcodes of the same length that fetch them. None leaves the run be."""
        first_key, *gaps = run.split(head)
        rows = np.array([self._no_value_or_call + first_key, *gaps], self._gap_bytes).view(self._gap_fields)
        if np.count_nonzero(rows["opcode"]) != len(gaps):  # the head's bytes stood in a value too
            return None
        self._waiting[position] = Run(rows["key"][:-1].copy(), rows["value"][1:].copy())

        # Call `scalar(dtype, run)`, whose stand-in gives the run back, and use that as both key and value.
        fetch_run = _ANNOUNCE_POSITION + position.to_bytes(POSITION_BYTES) + pickle.BINPERSID
        opcodes = head.removesuffix(_ANNOUNCE_VALUE) + fetch_run + pickle.TUPLE2 + pickle.REDUCE + pickle.DUP
        if self._call.counts_memo:
            opcodes += pickle.MEMOIZE * (MEMO_SLOTS_PER_ENTRY * len(gaps))
        return opcodes + _filler(len(run) - len(opcodes))


def _run_pattern(call: bytes) -> re.Pattern[bytes]:
    """The end of one entry, then four or more that all have the same head. Group 1 is those, and group 2 the head."""
    head = b"(" + _GET + _GET + _ANNOUNCE_VALUE + b")"
    value_and_call = b"." * VALUE_BYTES + call
    first_entry = _KEY + head + value_and_call
    next_entry = _KEY + rb"\2" + value_and_call
    more_entries = b"(?:" + next_entry + b"|(?!)){3,}+"  # `|(?!)` is for Python before 3.11.5, as in csv_records.py
    return re.compile(call + b"(" + first_entry + more_entries + b")", re.DOTALL)


def _filler(size: int) -> bytes:
    """Opcodes of this size that do nothing: they push some zeros, and pop them."""
    zeros = size - 6  # two opcodes and a length of four bytes
    return pickle.BINBYTES + zeros.to_bytes(4, "little") + bytes(zeros) + pickle.POP
