"""Files that hold one JSON document."""

import codecs
import json
from collections.abc import Callable
from typing import Any

from batchmill.errors import InputError
from batchmill.sources.inputs import InputFile
from batchmill.sources.streams import NAME_IT, compression_of, unpacked
from batchmill.storage.nesting import PastLimit, check_json

ZIP_MAGIC = b"PK\x03\x04"
PEEKED_BYTES = 1 << 16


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
