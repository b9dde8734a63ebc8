"""What RandAugment's operations are, apart from how a device carries them out."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array

LUMA = (0.299, 0.587, 0.114)
SMOOTHING_WEIGHTS = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32)
SMOOTHING = SMOOTHING_WEIGHTS / SMOOTHING_WEIGHTS.sum()
NEED_COUNTS = ("AutoContrast", "Equalize", "Contrast")


def _auto_contrast(levels: Tensor, _: Tensor, counts: Tensor) -> Tensor:
    low, high = levels.where(counts > 0, 255).amin(2, True), levels.where(counts > 0, 0).amax(2, True)
    return ((levels - low) * 255 // (high - low).clamp(min=1)).where(high > low, levels)


def _equalize(levels: Tensor, _: Tensor, counts: Tensor) -> Tensor:
    highest = counts.gather(2, levels.where(counts > 0, 0).amax(2, True))
    step = (counts.sum(2, True) - highest) // 255
    return ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).where(step > 0, levels)


def _contrast(levels: Tensor, factor: Tensor, counts: Tensor) -> Tensor:
    means = (counts * levels).sum(2, True).double() / counts.sum(2, True)
    base = (means[:, :1] * LUMA[0] + means[:, 1:2] * LUMA[1] + means[:, 2:] * LUMA[2]).round()
    return base + factor * (levels - base)


# From the 256 levels, [n, 1, 1] amounts and [n, 3, 256] counts of each level.
_TABLES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "AutoContrast": _auto_contrast,
    "Equalize": _equalize,
    "Contrast": _contrast,
    "Brightness": lambda levels, factor, _: levels * factor,
    "Invert": lambda levels, *_: 255 - levels,
    "Posterize": lambda levels, bits, _: levels & -(256 >> bits.long()),
    "Solarize": lambda levels, threshold, _: levels.where(levels < threshold, 255 - levels),
    "SolarizeAdd": lambda levels, more, _: levels + more * (levels < 128),
}


def is_table(operation: str) -> bool:
    return operation in _TABLES


def level_tables(operation: str, amounts: Tensor, counts: Tensor | None) -> Tensor:
    """[n, 3, 256] uint8: what each level of each channel becomes."""
    levels = torch.arange(256, device=amounts.device).expand(len(amounts), 3, 256)
    tables = _TABLES[operation](levels, amounts[:, None, None], levels if counts is None else counts)
    return tables.clamp(0, 255).to(torch.uint8)


def warp_matrix(operation: str, amount: float, side: int) -> Array:
    """[2, 3]: from a point of the result to the point that it shows, with (0, 0) at the image's outer corner."""
    matrix = np.eye(2, 3)
    if operation == "Rotate":
        cos, sin = math.cos(math.radians(amount)), math.sin(math.radians(amount))
        matrix[:, :2] = [[cos, -sin], [sin, cos]]
        matrix[:, 2] = (1 - matrix.sum(1)) * side / 2
    else:
        matrix[{"ShearX": (0, 1), "ShearY": (1, 0), "TranslateX": (0, 2), "TranslateY": (1, 2)}[operation]] = amount
    return matrix
