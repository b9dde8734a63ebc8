"""Checks on the numbers and texts in a record. Each raises `BadRow`."""

from batchmill.errors import BadRow, quoted

MAX_WHOLE = 2**63 - 1


MAX_WHOLE_CHARS = 29  # of a number that is saved as text, with any spaces around it


MAX_TEXT_BYTES = 1 << 20  # a tokenizer can take several hundred times as much memory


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
