"""From the weights and the length that a user asks for to the leg of a whole epoch."""

import math
import numbers
from collections.abc import Collection, Mapping
from fractions import Fraction

from batchmill.errors import InputError, log, quoted
from batchmill.loading.arguments import whole_number
from batchmill.loading.mixing.course import leg_counts
from batchmill.loading.mixing.schedule import MOST_PLACES, WHOLE_WEIGHT
from batchmill.loading.mixing.state import Leg


def whole_weights(weights: object, names: Collection[str]) -> dict[str, int]:
    """In the same proportion, as the whole numbers that a schedule takes."""
    if not isinstance(weights, Mapping):
        raise InputError(f"`weights` should be a dict with a number for each source, not {quoted(weights)}")
    for name, weight in weights.items():
        if name not in names:
            raise InputError(f"`weights` names {quoted(name)}, and the sources are {', '.join(names)}")
        if isinstance(weight, bool) or not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise InputError(f"the weight of `{name}` should be a finite number of at least 0, not {quoted(weight)}")
    if missing := [name for name in names if name not in weights]:
        raise InputError(f"`weights` lacks the source `{missing[0]}`. A weight of 0 leaves a source out.")
    exact = {name: Fraction(float(weights[name])) for name in names}
    total = sum(exact.values())
    if not total:
        raise InputError("`weights` should have a weight above 0")
    return {name: round(weight / total * WHOLE_WEIGHT) for name, weight in exact.items()}


def whole_epoch(weights: Mapping[str, int] | None, sizes: Mapping[str, int], samples: object) -> Leg:
    """Without weights, the sizes stand in for them."""
    places = whole_number("samples", sum(sizes.values()) if samples is None else samples, 1, MOST_PLACES)
    leg = Leg(places=places, weights=dict(weights or sizes))
    for name, count in leg_counts(leg, places).items():
        if leg.weights[name] and not count:
            log.warning("the share of source `%s` is too small for one sample in an epoch of %d", name, places)
    return leg
