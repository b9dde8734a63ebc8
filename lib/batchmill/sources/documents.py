"""Files that hold one JSON document, and the values in them."""

import codecs
import json
from collections.abc import Callable
from typing import Any

from batchmill.errors import BadRow, InputError, quoted
from batchmill.sources.inputs import InputFile
from batchmill.sources.streams import NAME_IT, compression_of, unpacked
from batchmill.storage.nesting import PastLimit, check_json

ZIP_MAGIC = b"PK\x03\x04"
PEEKED_BYTES = 1 << 16
MAX_WHOLE = 2**63 - 1
MAX_WHOLE_CHARS = 29  # of a number that is saved as text, with any spaces around it
MAX_TEXT_BYTES = 1 << 20  # a tokenizer can take several hundred times as much memory


def read_document(file: InputFile, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """The hook sees each object as soon as it is parsed, and can keep a smaller one in its place."""
    try:
        return json.loads(_checked_text(file), object_hook=object_hook)
    except json.JSONDecodeError as error:
        fault = f"{error.msg}, line {error.lineno}, column {error.colno}"
        raise InputError(
            f"{file.path} is not one valid JSON document ({fault}). Correct it, or fetch it again."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{file.path} is not UTF-8 text. Save it as UTF-8; if compressed, {NAME_IT}.") from None
    except PastLimit as error:
        raise InputError(f"{file.path} {error}. Flatten it.") from None
    except ValueError:  # Python's own limit on the digits of an integer
        raise InputError(f"{file.path} holds a number of thousands of digits. Put it in quotes.") from None


def _checked_text(file: InputFile) -> str:
    with file.open() as raw, unpacked(file.path, raw, compression_of(file.path)) as stream:
        data = stream.read()
    if data.startswith(ZIP_MAGIC):
        raise InputError(f"{file.path} is a zip archive. End its name in .zip, or unpack it.")
    decoded = data.decode("utf-8-sig")
    check_json(data)
    return decoded


def holds_list(file: InputFile) -> bool:
    """Whether the document is a list. Only its start is read, so that a caller can choose its hook before parsing."""
    with file.path.open("rb") as raw, unpacked(file.path, raw, compression_of(file.path)) as stream:
        start = stream.read(PEEKED_BYTES)
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def listed_under(file: InputFile, record: object, key: str) -> list[Any]:
    """The list that an object of this file must have under `key`."""
    entries = record.get(key) if isinstance(record, dict) else None
    if not isinstance(entries, list):
        raise InputError(f"{file.path} has no known layout: it needs a list `{key}`")
    return entries


def plain_keys(record: dict[str, Any]) -> dict[str, Any]:
    """The record with its keys in lower case, and without space around them."""
    return {key.strip().lower(): value for key, value in record.items()}


def whole(value: object, name: str) -> int:
    """The value as a whole number from 0, also where a tool has saved it as `7.0` or `"7"`."""
    number = value
    if isinstance(value, str):
        if value.isascii() and value.strip().isdecimal() and len(value) <= MAX_WHOLE_CHARS:
            number = int(value)
    elif isinstance(value, float) and value.is_integer():
        number = int(value)
    if type(number) is not int or not 0 <= number <= MAX_WHOLE:  # `isinstance` would let a bool pass
        raise _wrong_value(value, name, "a whole number from 0")
    return number


def text(value: object, name: str) -> str:
    """The value as text that UTF-8 can hold."""
    if not isinstance(value, str):
        raise _wrong_value(value, name, "text")
    try:
        return value.encode().decode()
    except UnicodeError:
        raise BadRow(f"`{name}` holds half of a surrogate pair, which is no character") from None


def _wrong_value(value: object, name: str, expected: str) -> BadRow:
    if value is None:
        return BadRow(f"`{name}` is missing")
    return BadRow(f"`{name}` is {quoted(value)}, not {expected}")


def check_text_size(content: str, called: str) -> None:
    """Refuse a huge text. It would be tokenized whole, though only its start is kept."""
    if (size := len(content.encode())) > MAX_TEXT_BYTES:
        raise BadRow(f"{called} has {size:,} bytes, and the limit is {MAX_TEXT_BYTES >> 20} MiB; shorten it")
