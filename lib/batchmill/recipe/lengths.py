"""Keys that limit the tokens of a text."""

from batchmill.errors import quoted

MAX_LENGTH = 1 << 20


def per_input(value: object) -> object:
    """Validate a length that is the same for all inputs, or a table of them."""
    numbers = value.values() if isinstance(value, dict) else [value]
    if not all(type(number) is int and 1 <= number <= MAX_LENGTH for number in numbers):
        raise ValueError(f"should be a number from 1 to {MAX_LENGTH}, or a table of them by input, not {quoted(value)}")
    return value
