"""A fast path for pickled dicts from ints to NumPy float32, such as node scores.

Until a pickle ends, the unpickler keeps some 260 bytes of objects for each such entry: gigabytes for a real split.
`RunReader` rewrites a run of entries on their way to it, as one entry that holds two arrays. The rewriting goes by
pattern and could hit a look-alike, so callers check `all_used` and, if in any doubt, read the file itself.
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

_KEY, _GET = rb"(?:J....|M..|K.)", rb"(?:h.|j....)"
# What follows a value's bytes, which is: remember them, make the arguments, remember, call, remember.
_CALLS = {4: (rb"\x94\x86\x94R\x94", 5), 3: (rb"r....\x86r....Rr....", 17)}


def _run_pattern(call: bytes) -> re.Pattern[bytes]:
    """The end of one entry, then four or more that all fetch the same function and dtype."""
    head, rest = b"(" + _GET + _GET + rb"C\x04)", b"...." + call
    more = b"(?:" + _KEY + rb"\2" + rest + b"|(?!)){3,}+"  # `|(?!)` is for Python before 3.11.5, as in csv_records.py
    return re.compile(call + b"(" + _KEY + head + rest + more + b")", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Run:
    """In its dict, a run is both a key and that key's value."""

    keys: Any  # integers, in an array of either sort
    values: Any  # float32


def runs_of(mapping: Mapping[Any, Any]) -> list[Run]:
    """All entries of a dict from ints to numbers. Raises TypeError if it holds anything else."""
    runs, keys, values = [], array.array("q"), array.array("f")  # unlike NumPy, these refuse None and strings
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
        start = file.peek(2)
        protocol = min(start[1], 4) if len(start) > 1 else 0
        call, call_bytes = _CALLS.get(protocol, _CALLS[4])
        self._fields = np.dtype([("value", "<f4"), ("call", f"V{call_bytes}"), ("opcode", "u1"), ("key", "<i4")])
        self._piece, self._no_value = np.dtype(f"S{self._fields.itemsize}"), bytes(4 + call_bytes)
        self._pattern = _run_pattern(call)
        self._counts_memo = protocol != 3  # protocol 3 names each memo slot; later ones count them
        self._file = file
        self._waiting: dict[int, Run] = {}  # by position, ascending

    def read(self, size: int) -> bytearray:
        position, data = self._file.tell(), self._file.read(size)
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
        return next(iter(self._waiting), position) >= position

    def _rewritten(self, run: bytes, head: bytes, position: int) -> bytes | None:
        # Between two heads lie a value, its call and the next key; padding widens short keys to int32.
        first_key, *pieces = run.split(head)
        rows = np.array([self._no_value + first_key, *pieces], self._piece).view(self._fields)
        if np.count_nonzero(rows["opcode"]) != len(pieces):  # the head's bytes stood in a value too
            return None
        entries = Run(rows["key"][:-1].copy(), rows["value"][1:].copy())
        self._waiting[position] = entries
        fetch = pickle.SHORT_BINBYTES + b"\x08" + position.to_bytes(8) + pickle.BINPERSID
        opcodes = head[:-2] + fetch + pickle.TUPLE2 + pickle.REDUCE + pickle.DUP
        opcodes += pickle.MEMOIZE * (MEMO_SLOTS_PER_ENTRY * len(pieces) * self._counts_memo)
        spare = len(run) - len(opcodes) - 6
        return opcodes + pickle.BINBYTES + spare.to_bytes(4, "little") + bytes(spare) + pickle.POP
