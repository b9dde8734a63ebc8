"""Augmenting images with torch alone, for a GPU.

Pixels travel as uint8, and images that share an operation go through it together. No matrix product or convolution is
used, because the program's TF32, bfloat16 and autocast settings would round them.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from batchmill.columns.arrays import Array
from batchmill.ops.devices import send
from batchmill.ops.draws import Draws
from batchmill.ops.images import on_cpu
from batchmill.ops.images.choices import IDENTITY, Choices, Policy
from batchmill.ops.images.operations import NEED_COUNTS, SMOOTHING_WEIGHTS, is_table, level_tables, luma, warp_matrix

# A crop that must shrink by a larger factor is resized on the CPU. CUDA's antialiasing keeps its filter in shared
# memory, which a far wider filter overflows.
MOST_SHRINKING = 16


def normalised(images: Tensor, scale: Array, shift: Array) -> Tensor:
    """Each level times its channel's scale, plus its shift. The two steps are never fused, so devices round alike."""
    factors = send(scale, images.device)[:, None, None]
    terms = send(shift, images.device)[:, None, None]
    return images.float().mul_(factors).add_(terms)


def augmented(crops: Iterable[Array], choices: Choices, device: torch.device) -> Tensor:
    """[B, 3, S, S] uint8: each [height, width, 3] crop after resizing, flipping and its RandAugment steps."""
    images = torch.empty(len(choices.flips), 3, choices.side, choices.side, dtype=torch.uint8, device=device)
    for out, crop, flip in zip(images, crops, choices.flips, strict=True):
        resized = _resized(crop, choices.side, device)
        out.copy_(_as_levels(resized.flip(2) if flip else resized))
    for names, amounts in zip(choices.operations.T, choices.amounts.T, strict=True):  # one step of all images
        for name in sorted(set(names) - {IDENTITY}):
            assert choices.policy
            host_rows = np.flatnonzero(names == name)
            rows = send(host_rows, device)
            images[rows] = apply(name, images[rows], amounts[host_rows], choices.policy)
    return images


def erase(images: Tensor, boxes: Array, draws: Draws) -> None:
    """Fill each image's box with noise, in place. The draws must lie on the images' device."""
    heights = boxes[:, 2]
    for row in np.flatnonzero(heights).tolist():
        top, left, height, width = boxes[row].tolist()
        noise = Draws(draws.keys[row : row + 1]).normal(3 * height * width)
        images[row, :, top : top + height, left : left + width] = noise.view(3, height, width)


def apply(operation: str, images: Tensor, amounts: Array, policy: Policy) -> Tensor:
    """One operation on [n, 3, S, S] uint8 images, each with its own amount."""
    if is_table(operation):
        return _looked_up(operation, images, amounts)
    values = images.float()
    if operation == "Color":
        return _blended(luma(values).round(), values, amounts)
    if operation == "Sharpness":
        return _blended(_smoothed(values).round(), values, amounts)
    return _warped(operation, values, amounts, policy)


def _resized(crop: Array, side: int, device: torch.device) -> Tensor:
    if max(crop.shape) > MOST_SHRINKING * side:
        crop = on_cpu.resized(crop, side)
    pixels = send(crop, device).permute(2, 0, 1)[None].float()
    resized: Tensor = functional.interpolate(pixels, (side, side), mode="bicubic", antialias=True)[0]
    return resized


def _looked_up(operation: str, images: Tensor, amounts: Array) -> Tensor:
    levels = images.flatten(2).long()
    counts = None
    if operation in NEED_COUNTS:
        counts = levels.new_zeros(len(images), 3, 256).scatter_add_(2, levels, torch.ones_like(levels))
    tables = level_tables(operation, send(amounts, images.device), counts)
    return tables.gather(2, levels).view(images.shape)


def _blended(base: Tensor, values: Tensor, amounts: Array) -> Tensor:
    """An amount of 0 gives the base, 1 gives the values, and more goes beyond them."""
    factors = send(amounts, values.device).float()[:, None, None, None]
    return _as_levels(base + factors * (values - base))


def _smoothed(values: Tensor) -> Tensor:
    """The outermost pixels stay as they are."""
    smooth = values.clone()
    if values.shape[-1] > 2:
        # All weights but the centre's are 1, so this is the sum of each 3 x 3 square plus more of its centre.
        columns = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
        squares = columns[..., :-2] + columns[..., 1:-1] + columns[..., 2:]
        more_of_centre = float(SMOOTHING_WEIGHTS[1, 1] - 1) * values[..., 1:-1, 1:-1]
        smooth[..., 1:-1, 1:-1] = (squares + more_of_centre) / float(SMOOTHING_WEIGHTS.sum())
    return smooth


def _warped(operation: str, values: Tensor, amounts: Array, policy: Policy) -> Tensor:
    side = values.shape[-1]
    matrices = np.stack([warp_matrix(operation, amount, side) for amount in amounts])
    matrices[..., 2] = matrices[..., :2].sum(2) + 2 * matrices[..., 2] / side - 1  # torch's axes run from -1 to 1
    grid = _grid(send(matrices.astype(np.float32), values.device), side)
    fill = send(np.array(policy.fill, np.float32), values.device)[:, None, None]
    mode = "bicubic" if policy.is_bicubic else "bilinear"
    # torch fills with zeros, so the fill colour is made zero for the time of the warp.
    return _as_levels(functional.grid_sample(values - fill, grid, mode, align_corners=False) + fill)


def _grid(matrices: Tensor, side: int) -> Tensor:
    """[n, S, S, 2]: where each [2, 3] matrix takes the centre of each pixel."""
    centres = send(((2 * np.arange(side) + 1) / side - 1).astype(np.float32), matrices.device)
    by_x, by_y, shift = matrices[:, None, None].unbind(-1)
    return by_x * centres[:, None] + (by_y * centres[:, None, None] + shift)


def _as_levels(values: Tensor) -> Tensor:
    return values.round().clamp_(0, 255).to(torch.uint8)
