"""What RandAugment's operations are, apart from how a device carries them out.

There are three families. Most operations are tables that map each of a channel's 256 levels to another. `Color` and
`Sharpness` blend the image with a grey or a smoothed copy. The others are warps, which move the pixels.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array

LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in a pixel's brightness
SMOOTHING_WEIGHTS = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32)
SMOOTHING = SMOOTHING_WEIGHTS / SMOOTHING_WEIGHTS.sum()
# Their tables depend on how often the image has each level.
NEED_COUNTS = ("AutoContrast", "WashingAutoContrast", "Equalize", "Contrast")

# The entry of a warp's matrix that holds the amount.
_WARP_ENTRIES = {"ShearX": (0, 1), "ShearY": (1, 0), "TranslateX": (0, 2), "TranslateY": (1, 2)}


def is_table(operation: str) -> bool:
    return operation in _TABLES


def level_tables(operation: str, amounts: Tensor, counts: Tensor | None) -> Tensor:
    """[n, 3, 256] uint8: what each level of each channel becomes. Only the operations in `NEED_COUNTS` use `counts`."""
    levels = torch.arange(256, device=amounts.device).expand(len(amounts), 3, 256)
    tables = _TABLES[operation](levels, amounts[:, None, None], levels if counts is None else counts)
    return tables.clamp(0, 255).to(torch.uint8)


def warp_matrix(operation: str, amount: float, side: int) -> Array:
    """[2, 3]: from a point of the result to the point that it shows, with (0, 0) at the image's outer corner."""
    matrix = np.eye(2, 3)
    if operation == "Rotate":
        angle = math.radians(amount)
        cos, sin = math.cos(angle), math.sin(angle)
        matrix[:, :2] = [[cos, -sin], [sin, cos]]
        matrix[:, 2] = (1 - matrix.sum(1)) * side / 2  # keeps the centre in its place
    else:
        matrix[_WARP_ENTRIES[operation]] = amount
    return matrix


def luma(colours: Tensor) -> Tensor:
    """[n, 1, ...] brightness from [n, 3, ...] colours."""
    return colours[:, :1] * LUMA[0] + colours[:, 1:2] * LUMA[1] + colours[:, 2:] * LUMA[2]


def _auto_contrast(levels: Tensor, _: Tensor, counts: Tensor) -> Tensor:
    """Stretch the levels that a channel uses over the whole range."""
    low = levels.where(counts > 0, 255).amin(2, keepdim=True)
    high = levels.where(counts > 0, 0).amax(2, keepdim=True)
    stretched = (levels - low) * 255 // (high - low).clamp(min=1)
    return stretched.where(high > low, levels)


def _washing_auto_contrast(levels: Tensor, _: Tensor, counts: Tensor) -> Tensor:
    """BEiT-3's. It negates the lowest level as a uint8, so a channel without the level 0 turns white."""
    low = levels.where(counts > 0, 255).amin(2, keepdim=True)
    high = levels.where(counts > 0, 0).amax(2, keepdim=True)
    spread = (high - low).clamp(min=1).double()
    scale = torch.full_like(spread, 255) / spread  # `255 / spread` multiplies by a reciprocal, which rounds otherwise
    stretched = levels * scale + (-low % 256) * scale
    return stretched.where(high > low, levels)


def _equalize(levels: Tensor, _: Tensor, counts: Tensor) -> Tensor:
    """Spread a channel's pixels evenly over the levels."""
    high = levels.where(counts > 0, 0).amax(2, keepdim=True)
    pixels_per_level = (counts.sum(2, keepdim=True) - counts.gather(2, high)) // 255
    darker_pixels = counts.cumsum(2) - counts
    equalized = (darker_pixels + pixels_per_level // 2) // pixels_per_level.clamp(min=1)
    return equalized.where(pixels_per_level > 0, levels)


def _contrast(levels: Tensor, factor: Tensor, counts: Tensor) -> Tensor:
    """Scale each level's distance from the image's mean brightness."""
    channel_means = (counts * levels).sum(2, keepdim=True).double() / counts.sum(2, keepdim=True)
    grey = luma(channel_means).round()
    return grey + factor * (levels - grey)


def _posterize(levels: Tensor, bits: Tensor, _: Tensor) -> Tensor:
    """Keep only this many of the highest bits."""
    return levels & -(256 >> bits.long())


def _solarize_add(levels: Tensor, added: Tensor, _: Tensor) -> Tensor:
    return torch.where(levels < 128, levels + added, levels)


# Each takes the 256 levels, [n, 1, 1] amounts, and [n, 3, 256] counts of each level.
_TABLES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "AutoContrast": _auto_contrast,
    "WashingAutoContrast": _washing_auto_contrast,
    "Equalize": _equalize,
    "Contrast": _contrast,
    "Brightness": lambda levels, factor, _: levels * factor,
    "Invert": lambda levels, *_: 255 - levels,
    "Posterize": _posterize,
    "Solarize": lambda levels, threshold, _: levels.where(levels < threshold, 255 - levels),
    "SolarizeAdd": _solarize_add,
}
