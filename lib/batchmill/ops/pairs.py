"""How many tokens each of two texts keeps when they share limited room."""

from typing import NamedTuple

from batchmill.ops.either import Values, long


class KeptLengths(NamedTuple):
    first: Values
    second: Values


def cut_longest_first(first: Values, second: Values, room: int) -> KeptLengths:
    """Hugging Face's rule: the last token of an odd room goes to the longer text, and on a tie to the second."""
    rounding_up = long(first > second)
    return _divide(first, second, room, due_to_first=(room + rounding_up) // 2)


def cut_by_popping(first: Values, second: Values, room: int) -> KeptLengths:
    """As if the longer text, or on a tie the second, lost a token until both fit. An odd token goes to the first."""
    return _divide(first, second, room, due_to_first=(room + 1) // 2)


def _divide(first: Values, second: Values, room: int, due_to_first: Values | int) -> KeptLengths:
    """Each text may use what is due to it, and whatever the other leaves free."""
    first_kept = first.clip(max=(room - second).clip(min=due_to_first))
    return KeptLengths(first_kept, second.clip(max=room - first_kept))
