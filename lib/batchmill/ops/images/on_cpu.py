"""Augmenting images on a CPU.

They go one at a time, so that each stays in the processor's cache, and every step uses the fastest native call.
"""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.ops.buffers import empty
from batchmill.ops.devices import HOST
from batchmill.ops.images.choices import IDENTITY, Choices, Policy
from batchmill.ops.images.operations import NEED_COUNTS, SMOOTHING, is_table, level_tables, warp_matrix

Planes = Any  # an image's three [S, S] uint8 channels, as a sequence or as one array


def normalised(images: Iterable[Planes], count: int, side: int, scale: Array, shift: Array) -> Tensor:
    """[B, 3, S, S] float32: each level times its channel's scale, plus its shift."""
    out = empty((count, 3, side, side), torch.float32, HOST)
    tables = np.arange(256, dtype=np.float32) * scale[:, None] + shift[:, None]
    for planes, targets in zip(images, out.numpy(), strict=True):
        for plane, table, target in zip(planes, tables, targets, strict=True):
            cv2.LUT(plane, table, target)
    return out


def augmented(crops: Iterable[Array], choices: Choices) -> Iterable[Planes]:
    """Each [height, width, 3] crop after resizing, flipping and its RandAugment steps."""
    for crop, flip, names, amounts in zip(crops, choices.flips, choices.operations, choices.amounts, strict=True):
        image = resized(crop, choices.side)
        if flip:
            image = cv2.flip(image, 1)
        for name, amount in zip(names, amounts, strict=True):
            if choices.policy and name != IDENTITY:
                image = apply(name, image, float(amount), choices.policy)
        yield cv2.split(image)


def resized(crop: Array, side: int) -> Array:
    # With the channels last in memory, torch resizes uint8 in vector instructions.
    pixels = torch.from_numpy(crop.copy())[None].permute(0, 3, 1, 2)
    pixels = torch.nn.functional.interpolate(pixels, (side, side), mode="bicubic", antialias=True)
    return np.ascontiguousarray(pixels[0].permute(1, 2, 0).numpy())


def apply(operation: str, image: Array, amount: float, policy: Policy) -> Array:
    """One operation on one [S, S, 3] uint8 image."""
    if is_table(operation):
        return _looked_up(operation, image, amount)
    if operation == "Color":
        return cv2.addWeighted(image, amount, _grey(image), 1 - amount, 0)
    if operation == "Sharpness":
        return cv2.addWeighted(image, amount, _smoothed(image), 1 - amount, 0)
    return _warped(operation, image, amount, policy)


def _looked_up(operation: str, image: Array, amount: float) -> Array:
    counts = _level_counts(image) if operation in NEED_COUNTS else None
    tables = level_tables(operation, torch.tensor([amount], dtype=torch.float64, device=HOST), counts)
    return cv2.LUT(image, np.ascontiguousarray(tables.numpy().transpose(2, 0, 1)))


def _level_counts(image: Array) -> Tensor:
    counts = [cv2.calcHist([image], [channel], None, [256], [0, 256]).ravel() for channel in range(3)]
    return torch.from_numpy(np.array([counts], np.int64))


def _grey(image: Array) -> Array:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _smoothed(image: Array) -> Array:
    """The outermost pixels stay as they are."""
    smooth = cv2.filter2D(image, -1, SMOOTHING)
    smooth[[0, -1]] = image[[0, -1]]
    smooth[:, [0, -1]] = image[:, [0, -1]]
    return smooth


def _warped(operation: str, image: Array, amount: float, policy: Policy) -> Array:
    side = len(image)
    matrix = warp_matrix(operation, amount, side)
    matrix[:, 2] += (matrix[:, :2].sum(1) - 1) / 2  # OpenCV has (0, 0) in the middle of the first pixel
    interpolation = cv2.INTER_CUBIC if policy.is_bicubic else cv2.INTER_LINEAR
    flags = cv2.WARP_INVERSE_MAP | interpolation
    return cv2.warpAffine(image, matrix, (side, side), flags=flags, borderValue=policy.fill)
