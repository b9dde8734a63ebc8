"""Stored rows to a batch, with only the keys that BEiT-3's engine or the recipe's `model` takes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.kind.images import stored_crop, stored_image
from batchmill.kinds.image_text.pixels import evaluation_view
from batchmill.kinds.image_text.recipe import Augment
from batchmill.kinds.image_text.tables import IMAGE_KEYS, IMAGE_TABLE, NO_LABEL, NUMBER_KEYS, VQA_SCORES, view_of
from batchmill.kinds.image_text.task_rules import WITH_CLASSES
from batchmill.loading.request import Batch, Request
from batchmill.ops import routes
from batchmill.ops.devices import send
from batchmill.ops.images import choices, on_cpu, on_device
from batchmill.ops.large_rows import stacked
from batchmill.ops.masking import choose_exactly, hide, is_among

FIRST_RANDOM_TOKEN = 3  # past BOS, PAD and EOS


class _Normalisation(NamedTuple):
    """For each colour, a level from 0 to 255 becomes `level * scale + shift`."""

    scale: Array
    shift: Array


def collate(request: Request) -> Batch:
    contents, rows = request.contents, request.rows
    keys = _own_keys(request)
    image_rows = np.array(contents.table(request.split).views("images", request.positions), np.int64)
    if "pixel_values" in keys:
        return _for_model(request, image_rows[:, 0])
    batch = {key: _images(request, key, column) for key, column in zip(IMAGE_KEYS, image_rows.T, strict=False)}
    batch |= {key: rows[key].to(torch.int64, copy=True) for key in NUMBER_KEYS if key in keys}
    if "language_tokens" in keys:
        tokens = rows["tokens"].to(torch.int64, copy=True)
        lengths = rows["length"].long()
        padding = torch.arange(tokens.shape[1], device=tokens.device) >= lengths[:, None]
        batch |= {"language_tokens": tokens, "padding_mask": padding.long()}
        if "masked_tokens" in keys:
            batch["masked_tokens"], batch["language_masked_pos"] = _masked(request, tokens, lengths, padding)
    if "labels" in keys:
        batch["labels"] = _answer_scores(request)
    return batch


def _own_keys(request: Request) -> set[str]:
    """The split's batch keys, without those that the loader carries by itself."""
    contents = request.contents
    return contents.split(request.split).batch_keys.keys() - contents.table(request.split).carried.values()


def _for_model(request: Request, image_rows: Array) -> Batch:
    rows = request.rows
    keys = _own_keys(request)
    batch = {"pixel_values": _images(request, "image", image_rows)}
    if "input_ids" in keys:
        tokens = rows["tokens"].to(torch.int64, copy=True)
        is_real = torch.arange(tokens.shape[1], device=tokens.device) < rows["length"].long()[:, None]
        batch |= {"input_ids": tokens, "attention_mask": is_real.long()}
        if "labels" in keys:
            batch["labels"] = tokens.where(is_real, NO_LABEL)
    elif "labels" in keys:
        batch["labels"] = rows["label"].to(torch.int64, copy=True)
    return batch


def _images(request: Request, key: str, rows: Array) -> Tensor:
    """These rows of the image table as [B, 3, S, S] float32."""
    info = request.contents.manifest.info
    mean, std = np.array(info["mean"]), np.array(info["std"])
    normalisation = _Normalisation(scale=(1 / (255 * std)).astype(np.float32), shift=(-mean / std).astype(np.float32))
    if request.augment:
        return _augmented_images(request, key, rows, normalisation)
    views = _views(request, rows)
    if routes.is_host(request.device):
        return on_cpu.normalised(views, len(rows), info["input_size"], *normalisation)
    return on_device.normalised(stacked(list(views), request.device), *normalisation)


def _views(request: Request, rows: Array) -> Iterator[Array]:
    table = request.contents.table(IMAGE_TABLE)
    info = request.contents.manifest.info
    side = info["input_size"]
    for view, data in zip(table.views("view", rows), table.views("data", rows), strict=True):
        if not len(view):  # the `jpeg` store has none for an image that is only in `train`
            view = evaluation_view(stored_image(data, info["exif"]), view_of(info))
        yield view.reshape(3, side, side)


def _augmented_images(request: Request, key: str, rows: Array, normalisation: _Normalisation) -> Tensor:
    """The draws go by `key`, so that a sample's two images are augmented differently."""
    info = request.contents.manifest.info
    augment, device = request.augment, request.device
    side = info["input_size"]
    draws = request.draws("cpu").of(key)
    sizes = np.array(request.contents.table(IMAGE_TABLE).views("size", rows), np.int64)
    policy = _policy(augment, info["task"])
    chosen = choices.choose(sizes, side, augment.crop_scale, augment.flip_prob, policy, draws)

    crops = _crops(request, rows, sizes, chosen.boxes)
    if routes.is_host(device):
        images = on_cpu.normalised(on_cpu.augmented(crops, chosen), len(rows), side, *normalisation)
    else:
        images = on_device.normalised(on_device.augmented(crops, chosen, device), *normalisation)
    if augment.erase_prob:
        boxes = choices.erased_boxes(len(rows), side, augment.erase_prob, draws.of("erase"))
        on_device.erase(images, boxes, request.draws().of(f"{key} noise"))
    return images


def _policy(augment: Augment, task: str) -> choices.Policy | None:
    if not augment.randaug:
        return None
    if task in WITH_CLASSES:  # BEiT-3 leaves these to timm, whose AutoContrast is sound
        return choices.IMAGENET
    return choices.FIXED_WASHING if augment.auto_contrast == "beit3" else choices.FIXED


def _crops(request: Request, rows: Array, sizes: Array, boxes: Array) -> Iterator[Array]:
    table = request.contents.table(IMAGE_TABLE)
    exif = request.contents.manifest.info["exif"]
    stored = zip(table.views("data", rows), table.views("is_pixels", rows), sizes.tolist(), boxes.tolist(), strict=True)
    for data, is_pixels, size, (top, left, height, width) in stored:
        if is_pixels:
            yield data.reshape(*size, 3)[top : top + height, left : left + width]
        else:
            yield stored_crop(data, exif, top, left, height, width)


def _masked(request: Request, tokens: Tensor, lengths: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
    """The captions with some tokens hidden, and a 1 at each place that the model should predict."""
    if not request.augment:
        return tokens.clone(), torch.zeros_like(tokens)
    info = request.contents.manifest.info
    draws = request.draws()
    is_special = is_among(tokens, request.contents.special_ids)
    is_last = torch.arange(tokens.shape[1], device=tokens.device) == lengths[:, None] - 1
    allowed = ~padding
    allowed &= is_last | ~is_special  # the EOS that ends a row stays allowed: it is how a model learns to stop
    if info["bos_token_id"] is not None:
        allowed[:, 0] = False

    # The share is taken of a length that includes BOS, and is rounded half up.
    most = allowed.sum(1)
    wanted = ((most + 1).double() * request.augment.mask_prob + 0.5).long()
    chosen = choose_exactly(allowed, wanted.minimum(most).clamp(min=1), draws)
    own_ids = info["vocab_size"] - info.get("added_tokens", 0)
    masked, _ = hide(tokens, chosen, info["mask_token_id"], own_ids, draws, FIRST_RANDOM_TOKEN)
    return masked, chosen.long()


def _answer_scores(request: Request) -> Tensor:
    """[B, answers]. A stored row is padded with label 0 and no votes, which adds nothing."""
    scores = send(np.array(VQA_SCORES, np.float32), request.device)[request.rows["votes"].long()]
    targets = scores.new_zeros(len(scores), len(request.contents.manifest.info["labels"]))
    return targets.scatter_add_(1, request.rows["labels"].long(), scores)
