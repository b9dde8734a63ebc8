"""Stored rows to a batch: replace a text, cut the new pair, and mask it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array, Columns
from batchmill.kinds.region_text.donors import ANY_TEXT, draw_donors
from batchmill.kinds.region_text.tables import FEATURE_TABLE, LABEL_TABLE, links_table
from batchmill.loading.request import Batch, Request
from batchmill.ops.devices import send
from batchmill.ops.large_rows import padded_floats
from batchmill.ops.masking import hide
from batchmill.ops.numpy_paths import as_long, before
from batchmill.ops.pairs import cut_by_popping

NO_LABEL = -1
TEXTS_AT_ONCE = 1024
TRUE_PAIR, WRONG_B, WRONG_A = range(3)


class Text(NamedTuple):
    tokens: Tensor  # [B, L], padded
    lengths: Tensor

    @classmethod
    def of(cls, rows: Mapping[str, Any], width: int) -> "Text":
        tokens = rows["tokens"].long()
        return cls(torch.nn.functional.pad(tokens, (0, width - tokens.shape[1])), rows["tokens.lengths"])

    def replaced(self, where: Tensor, other: "Text") -> "Text":
        return Text(other.tokens.where(where[:, None], self.tokens), other.lengths.where(where, self.lengths))


class Pair(NamedTuple):
    a: Text
    b: Text
    is_next: Tensor
    is_mismatch: Tensor
    masks_b: Tensor | bool = True


def collate(request: Request) -> Batch:
    texts, pictures = _texts(request)
    most_boxes = request.contents.manifest.info["max_img_seq_length"]
    return {"img_feat": request.tables.padded_floats(FEATURE_TABLE, "boxes", pictures, most_boxes)} | texts


def in_bulk(request: Request, size: int) -> Iterator[Callable[[], Batch]]:
    """Copying a batch's features empties the processor's caches, so small work is slow between two such copies."""
    step, most_boxes = size * max(TEXTS_AT_ONCE // size, 1), request.contents.manifest.info["max_img_seq_length"]

    def finish(texts: Batch, boxes: list[Array]) -> Batch:
        return {"img_feat": padded_floats(boxes, most_boxes, request.device)} | texts

    for positions in np.split(request.positions, range(step, len(request.positions), step)):
        rows = request.tables.gather(request.split, positions)
        texts, pictures = _texts(replace(request, positions=positions, rows=rows))
        boxes = request.contents.table(FEATURE_TABLE).views("boxes", pictures)
        cuts = [slice(start, start + size) for start in range(0, len(positions), size)]
        yield from [partial(finish, {key: _copy(texts[key], cut) for key in texts}, boxes[cut]) for cut in cuts]


def _copy(values: Tensor | list[str], rows: slice) -> Tensor | list[str]:
    return values[rows] if isinstance(values, list) else torch.from_numpy(values.numpy()[rows].copy())


def _texts(request: Request) -> tuple[Batch, Array]:
    """All of a batch but its features, and their rows."""
    contents, device = request.contents, request.device
    info, count = contents.manifest.info, len(request.positions)
    length, most_boxes = info["max_length"], info["max_img_seq_length"]
    links = contents.table(links_table(request.split)).take(request.positions)
    labels = request.tables.gather(LABEL_TABLE, np.concatenate([links["b"], links["label"]], dtype=np.int64))
    b = Text.of({name: column[:count] for name, column in labels.items()}, length)
    pair = Pair(Text.of(request.rows, length), b, *(b.lengths.new_zeros(count) for _ in range(2)))
    if request.augment:
        pair = _with_wrong_texts(pair, request, links)

    ids, in_a, in_b, segments, real = _framed(pair, info)
    targets = ids.new_full((count, length + most_boxes), NO_LABEL)
    if request.augment:
        draws = request.draws()
        drawn = draws.of("chosen").below(1 << 31, length) < round(request.augment.mask_prob * (1 << 31))
        is_special = torch.isin(ids, send(contents.special_ids, device))
        chosen = drawn & (in_a | (in_b & pair.masks_b)) & ~is_special
        targets[:, :length] = ids.where(chosen, NO_LABEL)
        ids, _ = hide(ids, chosen, info["mask_token_id"], info["vocab_size"], draws)

    pictures = links["features"].astype(np.int64)
    boxes = send(contents.table(FEATURE_TABLE).extents("boxes", pictures)[1], device)
    batch = {
        "input_ids": ids,
        "segment_ids": segments.long(),
        "input_mask": torch.cat([real, before(boxes, most_boxes)], 1).long(),
        "lm_label_ids": targets,
        "is_next": pair.is_next,
        "is_img_match": pair.is_mismatch,
        "index": send(request.positions, device),
        "height": as_long(labels["size"][count:, 0]),
        "width": as_long(labels["size"][count:, 1]),
        "img_id": request.rows["img_id"],
    }
    return batch, pictures


def _with_wrong_texts(pair: Pair, request: Request, links: Columns) -> Pair:
    augment, info, draws = request.augment, request.contents.manifest.info, request.draws()
    donors, width, share = draw_donors(request, links), info["max_length"], augment.texta_false_prob
    other_a = Text.of(request.tables.gather(request.split, donors.of_a), width)
    other_b = Text.of(request.tables.gather(LABEL_TABLE, donors.b_links["b"].astype(np.int64)), width)
    if augment.textb_sample_mode == ANY_TEXT:
        other_b = other_b.replaced(draws.of("either text").below(2, 1)[:, 0] == 0, other_a)

    outcome = draws.of("outcome").choice([0.5, 0.5 - share, share], 1)[:, 0]
    wrong_b = (outcome == WRONG_B) & (pair.b.lengths > 0)
    wrong_a = (outcome != TRUE_PAIR) & ~wrong_b
    foreign_b = wrong_b & send(donors.b_links["run_start"] != links["run_start"], request.device)
    return Pair(
        pair.a.replaced(wrong_a, other_a),
        pair.b.replaced(wrong_b, other_b),
        wrong_b + wrong_a * (augment.contrast_classes(info["use_b"]) - 1),
        (wrong_a | foreign_b).long(),
        augment.mask_loss_for_unmatched or ~foreign_b[:, None],
    )


def _framed(pair: Pair, info: Mapping[str, Any]) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """[CLS] a [SEP] b [SEP]; and which positions are in a, in b, in the second segment, and no padding."""
    length, has_b = info["max_length"], pair.b.lengths > 0
    kept_a, kept_b = cut_by_popping(pair.a.lengths, pair.b.lengths, length - 3)
    first_sep = kept_a.where(has_b, pair.a.lengths)[:, None] + 1
    last_sep = first_sep + (kept_b + has_b)[:, None]
    places = torch.arange(length, device=has_b.device)
    in_a, in_b = (places > 0) & (places < first_sep), (places > first_sep) & (places < last_sep)
    real = places <= last_sep
    b_tokens = pair.b.tokens.gather(1, (places - first_sep - 1).clamp_(min=0))
    ids = pair.a.tokens.roll(1, 1).where(in_a, b_tokens.where(in_b, real * info["sep_token_id"]))
    ids[:, 0] = info["cls_token_id"]
    return ids, in_a, in_b, real & (places > first_sep), real
