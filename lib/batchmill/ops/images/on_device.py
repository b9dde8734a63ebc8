"""The same with torch alone, for a GPU. Pixels travel as uint8, and images that share an operation go together.

No matrix product or convolution is used, as the program's TF32, bfloat16 and autocast settings would round them.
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
from batchmill.ops.images.operations import LUMA, NEED_COUNTS, SMOOTHING_WEIGHTS, is_table, level_tables, warp_matrix

MOST_SHRINKING = 16  # CUDA's antialiasing keeps its filter in shared memory, which a far wider one overflows


def normalised(images: Tensor, scale: Array, shift: Array) -> Tensor:
    """A product and then a sum, never fused, which every device rounds alike."""
    factors, terms = (send(values, images.device)[:, None, None] for values in (scale, shift))
    return images.float().mul_(factors).add_(terms)


def augmented(crops: Iterable[Array], choices: Choices, device: torch.device) -> Tensor:
    """[B, 3, S, S] uint8, from each [height, width, 3] crop."""
    images = torch.empty(len(choices.flips), 3, choices.side, choices.side, dtype=torch.uint8, device=device)
    for out, crop, flip in zip(images, crops, choices.flips, strict=True):
        if max(crop.shape) > MOST_SHRINKING * choices.side:
            crop = on_cpu.resized(crop, choices.side)
        pixels = send(crop, device).permute(2, 0, 1)[None].float()
        resized = functional.interpolate(pixels, out.shape[1:], mode="bicubic", antialias=True)[0]
        out.copy_(_levels(resized.flip(2) if flip else resized))
    for names, amounts in zip(choices.operations.T, choices.amounts.T, strict=True):
        for name in sorted(set(names) - {IDENTITY}):
            assert choices.policy
            rows = send(own := np.flatnonzero(names == name), device)
            images[rows] = apply(name, images[rows], amounts[own], choices.policy)
    return images


def apply(operation: str, images: Tensor, amounts: Array, policy: Policy) -> Tensor:
    device = images.device
    if is_table(operation):
        levels, counts = images.flatten(2).long(), None
        if operation in NEED_COUNTS:
            counts = levels.new_zeros(len(images), 3, 256).scatter_add_(2, levels, torch.ones_like(levels))
        return level_tables(operation, send(amounts, device), counts).gather(2, levels).view(images.shape)
    values = images.float()
    if operation in ("Color", "Sharpness"):
        base = (_luma(values) if operation == "Color" else _smoothed(values)).round()
        return _levels(base + send(amounts, device).float()[:, None, None, None] * (values - base))
    side = images.shape[-1]
    matrices = np.stack([warp_matrix(operation, amount, side) for amount in amounts])
    matrices[..., 2] = matrices[..., :2].sum(2) + 2 * matrices[..., 2] / side - 1  # torch's axes run from -1 to 1
    grid = _grid(send(matrices.astype(np.float32), device), side)
    fill = send(np.array(policy.fill, np.float32), device)[:, None, None]
    mode = "bicubic" if policy.is_bicubic else "bilinear"
    return _levels(functional.grid_sample(values - fill, grid, mode, align_corners=False) + fill)


def erase(images: Tensor, boxes: Array, draws: Draws) -> None:
    """Fill each box with noise, in place. The draws lie on the images' device."""
    for row in np.flatnonzero(boxes[:, 2]).tolist():
        top, left, height, width = boxes[row].tolist()
        noise = Draws(draws.keys[row : row + 1]).normal(3 * height * width)
        images[row, :, top : top + height, left : left + width] = noise.view(3, height, width)


def _grid(matrices: Tensor, side: int) -> Tensor:
    """[n, S, S, 2]: where each [2, 3] matrix takes the centre of each pixel."""
    centres = send(((2 * np.arange(side) + 1) / side - 1).astype(np.float32), matrices.device)
    by_x, by_y, shift = matrices[:, None, None].unbind(-1)
    return by_x * centres[:, None] + (by_y * centres[:, None, None] + shift)


def _luma(values: Tensor) -> Tensor:
    return values[:, :1] * LUMA[0] + values[:, 1:2] * LUMA[1] + values[:, 2:] * LUMA[2]


def _smoothed(values: Tensor) -> Tensor:
    smooth = values.clone()
    if values.shape[-1] > 2:
        columns = values[..., :-2, :] + values[..., 1:-1, :] + values[..., 2:, :]
        squares = columns[..., :-2] + columns[..., 1:-1] + columns[..., 2:]
        more_of_centre = float(SMOOTHING_WEIGHTS[1, 1] - 1) * values[..., 1:-1, 1:-1]
        smooth[..., 1:-1, 1:-1] = (squares + more_of_centre) / float(SMOOTHING_WEIGHTS.sum())
    return smooth


def _levels(values: Tensor) -> Tensor:
    return values.round().clamp_(0, 255).to(torch.uint8)
