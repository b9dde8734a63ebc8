"""Whole records as the store holds them. MessagePack keeps what JSON would lose: bytes, NaN and half characters."""

from collections.abc import Mapping
from typing import Any

import msgpack

from batchmill.errors import BadRow

Record = Mapping[Any, Any]
_LONG_INTEGER = 0  # MessagePack's own stop at 64 bits


def packed(record: Record) -> bytes:
    try:
        data: bytes = msgpack.packb(record, default=_stand_in, unicode_errors="surrogatepass")
    except ValueError as error:
        raise BadRow(f"cannot be stored ({error})") from None
    return data


def unpacked_record(data: bytes) -> dict[str, Any]:
    record: dict[str, Any] = msgpack.unpackb(
        data, ext_hook=_long_integer, strict_map_key=False, unicode_errors="surrogatepass"
    )
    return record


def _stand_in(value: object) -> object:
    """Any other value, such as a duration, becomes its text."""
    return msgpack.ExtType(_LONG_INTEGER, hex(value).encode()) if isinstance(value, int) else str(value)


def _long_integer(_: int, digits: bytes) -> int:
    return int(digits, 16)
