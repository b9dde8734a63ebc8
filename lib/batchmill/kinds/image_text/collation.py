"""Stored rows to a batch, with only the keys that BEiT-3's engine takes."""

import numpy as np
import torch
from torch import Tensor

from batchmill.kinds.image_text.answers import SCORES
from batchmill.kinds.image_text.pixels import image_batch
from batchmill.kinds.image_text.samples import IMAGE_KEYS
from batchmill.loading.request import Batch, Request
from batchmill.ops.devices import send
from batchmill.ops.masking import choose_exactly, hide

FIRST_RANDOM_TOKEN = 3  # past BOS, PAD and EOS


def collate(request: Request) -> Batch:
    contents, rows = request.contents, request.rows
    keys = contents.split(request.split).batch_keys
    images = np.array(contents.table(request.split).views("images", request.positions), np.int64)
    batch = {key: image_batch(request, key, own) for key, own in zip(IMAGE_KEYS, images.T, strict=False)}
    batch |= {key: rows[key].to(torch.int64, copy=True) for key in ("label", "image_id", "qid") if key in keys}
    if "language_tokens" in keys:
        tokens, lengths = rows["tokens"].to(torch.int64, copy=True), rows["length"].long()
        padding = torch.arange(tokens.shape[1], device=tokens.device) >= lengths[:, None]
        batch |= {"language_tokens": tokens, "padding_mask": padding.long()}
        if "masked_tokens" in keys:
            batch["masked_tokens"], batch["language_masked_pos"] = _masked(request, tokens, lengths, padding)
    if "labels" in keys:
        # A row is padded with label 0 and no votes, which adds nothing.
        scores = send(np.array(SCORES, np.float32), request.device)[rows["votes"].long()]
        targets = scores.new_zeros(len(scores), len(contents.manifest.info["labels"]))
        batch["labels"] = targets.scatter_add_(1, rows["labels"].long(), scores)
    return batch


def _masked(request: Request, tokens: Tensor, lengths: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
    if not request.augment:
        return tokens.clone(), torch.zeros_like(tokens)
    info, draws, allowed = request.contents.manifest.info, request.draws(), ~padding
    # The EOS that ends a row stays allowed: it is how a model learns to stop.
    is_last = torch.arange(tokens.shape[1], device=tokens.device) == lengths[:, None] - 1
    allowed &= is_last | ~torch.isin(tokens, send(request.contents.special_ids, request.device))
    allowed[:, 0] = False
    most = allowed.sum(1)
    counts = ((most + 1).double() * request.augment.mask_prob + 0.5).long().minimum(most).clamp(min=1)
    chosen = choose_exactly(allowed, counts, draws)
    masked, _ = hide(tokens, chosen, info["mask_token_id"], info["vocab_size"], draws, FIRST_RANDOM_TOKEN)
    return masked, chosen.long()
