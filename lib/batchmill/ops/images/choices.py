"""Every random choice for a batch of images, drawn at once on the host."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.ops.draws import Draws

TRIES, STEPS = 10, 2
CROP_RATIOS, ERASE_RATIOS, ERASE_SHARES = (3 / 4, 4 / 3), (0.3, 1 / 0.3), (0.02, 1 / 3)
IDENTITY = "Identity"


@dataclass(frozen=True)
class Policy:
    """A RandAugment. Each operation's amount follows from a magnitude, a sign and the image's side."""

    amounts: Mapping[str, Callable[[Array, Array, int], Any]]
    is_bicubic: bool
    fill: tuple[int, int, int]


def _signed(size: float) -> Callable[[Array, Array, int], Any]:
    return lambda magnitude, sign, side: sign * size


FIXED = Policy(
    {
        **dict.fromkeys([IDENTITY, "AutoContrast", "Equalize"], _signed(0)),
        **dict.fromkeys(["Brightness", "Sharpness"], lambda magnitude, sign, side: 1.36),
        **dict.fromkeys(["ShearX", "ShearY"], _signed(0.21)),
        **dict.fromkeys(["TranslateX", "TranslateY"], _signed(7)),
        "Rotate": _signed(21),
    },
    is_bicubic=False,
    fill=(128, 128, 128),
)
IMAGENET = Policy(
    {
        **dict.fromkeys(["AutoContrast", "Equalize", "Invert"], _signed(0)),
        **dict.fromkeys(["Brightness", "Sharpness", "Color", "Contrast"], lambda m, sign, side: 1 + 0.9 * m * sign),
        **dict.fromkeys(["ShearX", "ShearY"], lambda m, sign, side: 0.3 * m * sign),
        **dict.fromkeys(["TranslateX", "TranslateY"], lambda m, sign, side: 0.45 * m * sign * side),
        "Rotate": lambda m, sign, side: 30 * m * sign,
        "Posterize": lambda m, sign, side: 4 - np.floor(4 * m),
        "Solarize": lambda m, sign, side: 256 - np.floor(256 * m),
        "SolarizeAdd": lambda m, sign, side: np.floor(110 * m),
    },
    is_bicubic=True,
    fill=(124, 116, 104),
)


@dataclass(frozen=True)
class Choices:
    """A row for each image. A box is top, left, height and width."""

    side: int
    boxes: Array
    flips: Array
    policy: Policy | None
    operations: Array  # [B, steps] names
    amounts: Array  # [B, steps]


def choose(
    sizes: Array, side: int, scale: Sequence[float], flip_prob: float, policy: Policy | None, draws: Draws
) -> Choices:
    """`sizes` are heights and widths."""
    steps = _steps(policy, side, draws.of("randaug")) if policy else (np.empty((len(sizes), 0)),) * 2
    flips = _uniform(draws.of("flip"), 1)[:, 0] < flip_prob
    return Choices(side, crop_boxes(sizes, scale, draws.of("crop")), flips, policy, *steps)


def crop_boxes(sizes: Array, scale: Sequence[float], draws: Draws) -> Array:
    sizes = sizes.astype(np.int64)
    boxes = _placed(sizes, sizes, scale, CROP_RATIOS, draws)
    # Where no try fits: the largest centred box whose ratio is in range.
    largest = np.minimum(sizes, (sizes[:, ::-1] * CROP_RATIOS[1]).round().astype(np.int64))
    return np.where(boxes[:, 2:3] > 0, boxes, np.hstack([(sizes - largest) // 2, largest]))


def erased_boxes(count: int, side: int, chance: float, draws: Draws) -> Array:
    """Empty where nothing is erased."""
    sizes = np.full((count, 2), side)
    boxes: Array = _placed(sizes, sizes - 1, ERASE_SHARES, ERASE_RATIOS, draws) * (_uniform(draws, 1) < chance)
    return boxes


def _placed(sizes: Array, largest: Array, shares: Sequence[float], ratios: Sequence[float], draws: Draws) -> Array:
    """The first try that fits, placed uniformly; or zeros."""
    areas = sizes.prod(1, keepdims=True) * _uniform(draws.of("area"), TRIES, *shares)
    ratio = np.exp(_uniform(draws.of("ratio"), TRIES, *map(math.log, ratios)))
    tries = np.sqrt(np.stack([areas / ratio, areas * ratio], 2)).round().astype(np.int64)
    fits = ((tries > 0) & (tries <= largest[:, None])).all(2)
    extents = tries[np.arange(len(sizes)), fits.argmax(1)]
    corners = (_uniform(draws.of("place"), 2) * (sizes - extents + 1)).astype(np.int64)
    boxes: Array = np.hstack([corners, extents]) * fits.any(1, keepdims=True)
    return boxes


def _steps(policy: Policy, side: int, draws: Draws) -> tuple[Array, Array]:
    picked = draws.of("operation").below(len(policy.amounts), STEPS).numpy()
    signs = draws.of("sign").below(2, STEPS).numpy() * 2 - 1
    magnitudes = (0.9 + 0.05 * draws.of("magnitude").normal(STEPS).numpy()).clip(0, 1)
    amounts = np.choose(picked, [amount(magnitudes, signs, side) for amount in policy.amounts.values()])
    is_applied = _uniform(draws.of("applied"), STEPS) < 0.5
    return np.where(is_applied, np.array(list(policy.amounts))[picked], IDENTITY), amounts


def _uniform(draws: Draws, count: int, low: float = 0, high: float = 1) -> Array:
    values: Array = low + (high - low) * draws.uniform(count).numpy()
    return values
