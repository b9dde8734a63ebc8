"""Stored images to a batch's float32."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.kinds.image_text import pictures
from batchmill.kinds.image_text.tables import IMAGE_TABLE
from batchmill.loading.request import Request
from batchmill.ops import numpy_paths
from batchmill.ops.images import choices, on_cpu, on_device
from batchmill.ops.large_rows import stacked


def image_batch(request: Request, key: str, rows: Array) -> Tensor:
    info, augment, device = request.contents.manifest.info, request.augment, request.device
    side, mean, std = info["input_size"], np.array(info["mean"]), np.array(info["std"])
    scale, shift = (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)
    if not augment:
        views = _views(request, rows)
        if numpy_paths.numpy_serves(device):
            return on_cpu.normalised(views, len(rows), side, scale, shift)
        return on_device.normalised(stacked(list(views), device), scale, shift)

    table, draws = request.contents.table(IMAGE_TABLE), request.draws("cpu").of(key)
    sizes = np.array(table.views("size", rows), np.int64)
    policy = (choices.IMAGENET if info["task"] == "imagenet" else choices.FIXED) if augment.randaug else None
    chosen = choices.choose(sizes, side, augment.crop_scale, augment.flip_prob, policy, draws)
    crops = _crops(request, rows, sizes, chosen.boxes)
    if numpy_paths.numpy_serves(device):
        images = on_cpu.normalised(on_cpu.augmented(crops, chosen), len(rows), side, scale, shift)
    else:
        images = on_device.normalised(on_device.augmented(crops, chosen, device), scale, shift)
    if augment.erase_prob:
        boxes = choices.erased_boxes(len(rows), side, augment.erase_prob, draws.of("erase"))
        on_device.erase(images, boxes, request.draws().of(f"{key} noise"))
    return images


def _views(request: Request, rows: Array) -> Iterator[Array]:
    """The `jpeg` store has none for images that are only in `train`."""
    table, info = request.contents.table(IMAGE_TABLE), request.contents.manifest.info
    side = info["input_size"]
    for view, data in zip(table.views("view", rows), table.views("data", rows), strict=True):
        if not len(view):
            short = pictures.short_side(side, info.get("crop_pct"))
            view = pictures.evaluation_view(pictures.stored_image(data, info["exif"]), side, short)
        yield view.reshape(3, side, side)


def _crops(request: Request, rows: Array, sizes: Array, boxes: Array) -> Iterator[Array]:
    table, exif = request.contents.table(IMAGE_TABLE), request.contents.manifest.info["exif"]
    stored = zip(table.views("data", rows), table.views("is_pixels", rows), sizes.tolist(), boxes.tolist(), strict=True)
    for data, is_pixels, size, (top, left, height, width) in stored:
        if is_pixels:
            yield data.reshape(*size, 3)[top : top + height, left : left + width]
        else:
            yield np.asarray(pictures.stored_image(data, exif).crop((left, top, left + width, top + height)))
