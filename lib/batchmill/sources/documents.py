"""Files that hold one JSON document, and the values in them."""

import codecs
import json
from collections.abc import Callable
from typing import Any

from batchmill.errors import BadRow, InputError, quoted
from batchmill.sources.inputs import InputFile
from batchmill.storage.nesting import PastLimit, check_json

ZIP = b"PK\x03\x04"
LARGEST = 2**63 - 1
MAX_TEXT_BYTES = 1 << 20  # a tokenizer can take several hundred times as much memory


def read_document(file: InputFile, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """The hook sees each object as soon as it is parsed, and can keep a smaller one in its place."""
    try:
        return json.loads(_text(file), object_hook=object_hook)
    except json.JSONDecodeError as error:
        fault = f"{error.msg}, line {error.lineno}, column {error.colno}"
        raise InputError(
            f"{file.path} is not one valid JSON document ({fault}). Correct it, or fetch it again."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{file.path} is not UTF-8 text. Save it as JSON in UTF-8, uncompressed.") from None
    except PastLimit as error:
        raise InputError(f"{file.path} {error}. Flatten it.") from None
    except ValueError:
        raise InputError(f"{file.path} holds a number of thousands of digits. Put it in quotes.") from None


def holds_list(file: InputFile) -> bool:
    """Told from its start, for a caller whose hook depends on it."""
    with file.path.open("rb") as opened:
        return opened.read(1 << 16).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")


def listed_under(file: InputFile, record: object, key: str) -> list[Any]:
    if not isinstance(record, dict) or not isinstance(entries := record.get(key), list):
        raise InputError(f"{file.path} has no known layout: it needs a list `{key}`")
    return entries


def _text(file: InputFile) -> str:
    if (data := file.read()).startswith(ZIP):
        raise InputError(f"{file.path} is a zip archive. Unpack it, and name the JSON file in it.")
    decoded = data.decode("utf-8-sig")
    check_json(data)
    return decoded


def plain_keys(record: dict[str, Any]) -> dict[str, Any]:
    """Without regard to letter case or space around a key."""
    return {key.strip().lower(): value for key, value in record.items()}


def whole(value: object, name: str) -> int:
    """A number from 0, also where a tool has saved it as `7.0` or `"7"`."""
    is_digits = isinstance(value, str) and value.isascii() and value.strip().isdecimal() and len(value) < 30
    number = int(value) if is_digits or (isinstance(value, float) and value.is_integer()) else value  # type: ignore[call-overload]
    if type(number) is not int or not 0 <= number <= LARGEST:
        raise BadRow(f"`{name}` is {'missing' if value is None else f'{quoted(value)}, not a whole number from 0'}")
    return number


def text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise BadRow(f"`{name}` is {'missing' if value is None else f'{quoted(value)}, not text'}")
    try:
        return value.encode().decode()
    except UnicodeError:
        raise BadRow(f"`{name}` holds half of a surrogate pair, which is no character") from None


def check_text_size(content: str, called: str) -> None:
    """For a text that is tokenized whole, though only its start is kept."""
    if (size := len(content.encode())) > MAX_TEXT_BYTES:
        raise BadRow(f"{called} has {size:,} bytes, and the limit is {MAX_TEXT_BYTES >> 20} MiB; shorten it")
