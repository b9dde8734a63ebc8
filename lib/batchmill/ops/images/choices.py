"""Every random choice for a batch of images, drawn at once on the host.

A size is a height and a width. A box is top, left, height and width.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.ops.draws import Draws

BOX_TRIES = 10  # random boxes for each image, of which the first that fits is used
CROP_RATIOS = (3 / 4, 4 / 3)  # of width to height
ERASE_RATIOS = (0.3, 1 / 0.3)
ERASE_SHARES = (0.02, 1 / 3)  # of the image's area

# RandAugment gives each image a few steps. Each step has a random operation and magnitude, and may be skipped.
STEPS = 2
STEP_CHANCE = 0.5
MAGNITUDE_MEAN = 0.9
MAGNITUDE_DEVIATION = 0.05
IDENTITY = "Identity"  # the operation of a step that does nothing

# How much an operation does, from magnitudes between 0 and 1, signs of -1 or 1, and the image's side.
Amount = Callable[[Array, Array, int], Array | float]


@dataclass(frozen=True)
class Policy:
    """A variant of RandAugment."""

    amounts: Mapping[str, Amount]  # by operation; a draw is an index into these, so their order must stay
    is_bicubic: bool  # else warps are bilinear
    fill: tuple[int, int, int]  # the colour of what a warp uncovers


def _constant(amount: float) -> Amount:
    return lambda magnitude, sign, side: amount


def _either_way(size: float) -> Amount:
    return lambda magnitude, sign, side: sign * size


def _up_to(size: float) -> Amount:
    return lambda magnitude, sign, side: size * magnitude * sign


def _factor_around_one(magnitude: Array, sign: Array, side: int) -> Array:
    factor: Array = 1 + 0.9 * magnitude * sign
    return factor


def _share_of_side(magnitude: Array, sign: Array, side: int) -> Array:
    pixels: Array = 0.45 * magnitude * sign * side
    return pixels


_NO_AMOUNT = _either_way(0)

FIXED = Policy(
    {
        IDENTITY: _NO_AMOUNT,
        "AutoContrast": _NO_AMOUNT,
        "Equalize": _NO_AMOUNT,
        "Brightness": _constant(1.36),
        "Sharpness": _constant(1.36),
        "ShearX": _either_way(0.21),
        "ShearY": _either_way(0.21),
        "TranslateX": _either_way(7),
        "TranslateY": _either_way(7),
        "Rotate": _either_way(21),
    },
    is_bicubic=False,
    fill=(128, 128, 128),
)
# The same draws, with the AutoContrast that BEiT-3's checkpoints were trained with.
FIXED_WASHING = replace(
    FIXED,
    amounts={name.replace("AutoContrast", "WashingAutoContrast"): amount for name, amount in FIXED.amounts.items()},
)
IMAGENET = Policy(
    {
        "AutoContrast": _NO_AMOUNT,
        "Equalize": _NO_AMOUNT,
        "Invert": _NO_AMOUNT,
        "Brightness": _factor_around_one,
        "Sharpness": _factor_around_one,
        "Color": _factor_around_one,
        "Contrast": _factor_around_one,
        "ShearX": _up_to(0.3),
        "ShearY": _up_to(0.3),
        "TranslateX": _share_of_side,
        "TranslateY": _share_of_side,
        "Rotate": _up_to(30),
        "Posterize": lambda magnitude, sign, side: 4 - np.floor(4 * magnitude),
        "Solarize": lambda magnitude, sign, side: 256 - np.floor(256 * magnitude),
        "SolarizeAdd": lambda magnitude, sign, side: np.floor(110 * magnitude),
    },
    is_bicubic=True,
    fill=(124, 116, 104),
)


@dataclass(frozen=True)
class Choices:
    """How to augment a batch of B images."""

    side: int  # of the square that each crop is resized to
    boxes: Array  # [B, 4]: the crops
    flips: Array  # [B]
    policy: Policy | None
    operations: Array  # [B, steps] names
    amounts: Array  # [B, steps]


def choose(
    sizes: Array, side: int, scale: Sequence[float], flip_prob: float, policy: Policy | None, draws: Draws
) -> Choices:
    """`scale` is the least and the largest share of an image's area that its crop may have."""
    if policy:
        operations, amounts = _steps(policy, side, draws.of("randaug"))
    else:
        operations = amounts = np.empty((len(sizes), 0))
    flips = _uniform(draws.of("flip"), 1)[:, 0] < flip_prob
    boxes = crop_boxes(sizes, scale, draws.of("crop"))
    return Choices(side, boxes, flips, policy, operations, amounts)


def crop_boxes(sizes: Array, scale: Sequence[float], draws: Draws) -> Array:
    """A random box in each image. Where no try fits, it is the largest centred box whose ratio is in range."""
    sizes = sizes.astype(np.int64)
    boxes = _random_boxes(sizes, sizes, scale, CROP_RATIOS, draws)
    largest = np.minimum(sizes, (sizes[:, ::-1] * CROP_RATIOS[1]).round().astype(np.int64))
    centred = np.hstack([(sizes - largest) // 2, largest])
    has_height = boxes[:, 2:3] > 0
    return np.where(has_height, boxes, centred)


def erased_boxes(count: int, side: int, chance: float, draws: Draws) -> Array:
    """The box to erase in each of `count` images, or zeros where nothing is erased."""
    sizes = np.full((count, 2), side)
    boxes = _random_boxes(sizes, sizes - 1, ERASE_SHARES, ERASE_RATIOS, draws)
    is_erased = _uniform(draws, 1) < chance
    return np.where(is_erased, boxes, 0)


def _random_boxes(
    sizes: Array, largest: Array, shares: Sequence[float], ratios: Sequence[float], draws: Draws
) -> Array:
    """For each image, the first try that is no larger than `largest`, placed uniformly. Zeros where none fits."""
    areas = sizes.prod(1, keepdims=True) * _uniform(draws.of("area"), BOX_TRIES, *shares)
    ratio = np.exp(_uniform(draws.of("ratio"), BOX_TRIES, *map(math.log, ratios)))
    tried_sizes = np.sqrt(np.stack([areas / ratio, areas * ratio], 2)).round().astype(np.int64)
    fits = ((tried_sizes > 0) & (tried_sizes <= largest[:, None])).all(2)
    box_sizes = tried_sizes[np.arange(len(sizes)), fits.argmax(1)]
    corners = (_uniform(draws.of("place"), 2) * (sizes - box_sizes + 1)).astype(np.int64)
    return np.where(fits.any(1, keepdims=True), np.hstack([corners, box_sizes]), 0)


def _steps(policy: Policy, side: int, draws: Draws) -> tuple[Array, Array]:
    """The operation and the amount of each step of each image."""
    picked = draws.of("operation").below(len(policy.amounts), STEPS).numpy()
    signs = draws.of("sign").below(2, STEPS).numpy() * 2 - 1
    magnitudes = (MAGNITUDE_MEAN + MAGNITUDE_DEVIATION * draws.of("magnitude").normal(STEPS).numpy()).clip(0, 1)
    amounts = np.choose(picked, [amount(magnitudes, signs, side) for amount in policy.amounts.values()])
    names = np.array(list(policy.amounts))[picked]
    is_applied = _uniform(draws.of("applied"), STEPS) < STEP_CHANCE
    return np.where(is_applied, names, IDENTITY), amounts


def _uniform(draws: Draws, count: int, low: float = 0, high: float = 1) -> Array:
    values: Array = low + (high - low) * draws.uniform(count).numpy()
    return values
