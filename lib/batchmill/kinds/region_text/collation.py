"""Stored rows to a batch: replace a text with a wrong one, cut the new pair to fit, and mask it.

A *donor* is the sample that a wrong text is taken from.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.columns.padding import in_batches
from batchmill.errors import InputError
from batchmill.kinds.region_text.recipe import WRONG_SHARE, Augment
from batchmill.kinds.region_text.tables import FEATURE_TABLE, LABEL_TABLE, Info, links_table, questions_table
from batchmill.loading.request import Request
from batchmill.loading.served import Batch, BatchJobs
from batchmill.ops.devices import send, to_device
from batchmill.ops.draws import Draws
from batchmill.ops.large_rows import padded_floats
from batchmill.ops.masking import hide, is_among
from batchmill.ops.pairs import cut_by_popping
from batchmill.ops.token_rows import as_long, before

NO_LABEL = -1
SPECIAL_TOKENS = 3  # in a pair
TEXTS_AT_ONCE = 1024
CHANCE_STEPS = 1 << 31  # a chance is compared with a draw below this
TRUE_PAIR, WRONG_B, WRONG_A = range(3)  # what may become of a sample
ANY_TEXT, TEXTS_B, ANSWERS = range(3)  # the values of `textb_sample_mode`


class _Text(NamedTuple):
    tokens: Tensor  # [B, L], padded
    lengths: Tensor

    @classmethod
    def of(cls, rows: Mapping[str, Tensor], width: int) -> Self:
        tokens = rows["tokens"].long()
        return cls(torch.nn.functional.pad(tokens, (0, width - tokens.shape[1])), rows["tokens.lengths"])

    def replaced(self, where: Tensor, other: "_Text") -> "_Text":
        return _Text(other.tokens.where(where[:, None], self.tokens), other.lengths.where(where, self.lengths))


class _Pair(NamedTuple):
    a: _Text
    b: _Text
    is_next: Tensor
    is_mismatch: Tensor
    may_mask_b: Tensor | bool = True


class _Framed(NamedTuple):
    """The ids of [CLS] a [SEP] b [SEP], and masks of their positions. All are [B, L]."""

    ids: Tensor
    in_a: Tensor
    in_b: Tensor
    in_second_segment: Tensor
    is_real: Tensor


class _Donors(NamedTuple):
    of_a: Array  # for each sample, its donor in case its text a is to be wrong
    b_links: Columns  # the links of its donor in case its text b is


def collate(request: Request) -> Batch:
    info = Info.of(request.contents)
    texts, pictures = _all_but_features(request, info)
    features = request.tables.padded_floats(FEATURE_TABLE, "boxes", pictures, info.max_img_seq_length)
    return {"img_feat": features} | texts


def compiled_jobs(request: Request, columns: Columns, batch_size: int) -> BatchJobs:
    """Each job has only its features to copy. The texts are made for many batches at once, by the code of `collate`.

    That copy empties the processor's caches, so small work is slow between two of them.
    """
    info = Info.of(request.contents)
    block_size = batch_size * max(TEXTS_AT_ONCE // batch_size, 1)

    def with_features(texts: Batch, boxes: list[Array]) -> Batch:
        return {"img_feat": padded_floats(boxes, info.max_img_seq_length, request.device)} | texts

    blocks = np.split(request.positions, range(block_size, len(request.positions), block_size))
    for positions, own in zip(blocks, in_batches(columns, len(request.positions), block_size, True), strict=True):
        rows = to_device(own, request.device)
        texts, pictures = _all_but_features(replace(request, positions=positions, rows=rows), info)
        boxes = request.contents.table(FEATURE_TABLE).views("boxes", pictures)
        jobs = []  # all are made before the first one can run
        for start in range(0, len(positions), batch_size):
            cut = slice(start, start + batch_size)
            batch_texts = {key: _copy_rows(values, cut) for key, values in texts.items()}
            jobs.append(partial(with_features, batch_texts, boxes[cut]))
        yield from jobs


def check_donors(contents: Contents, split: str, augment: Augment) -> None:
    info = Info.of(contents)
    pictures = info.num_pictures[split]
    if pictures < 2:
        raise InputError(
            f"wrong texts need at least 2 pictures; the split `{split}` has {pictures}. Turn `augment` off."
        )
    questions = info.num_questions[split]
    if _takes_answers(augment, info) and questions < 2:
        raise InputError(
            f"`textb_sample_mode = 2` needs at least 2 QA rows; the split `{split}` has {questions}. Use mode 0 or 1."
        )


def _copy_rows(values: Tensor | list[str], rows: slice) -> Tensor | list[str]:
    return values[rows] if isinstance(values, list) else torch.from_numpy(values.numpy()[rows].copy())


def _all_but_features(request: Request, info: Info) -> tuple[Batch, Array]:
    """A batch without `img_feat`, and its samples' rows in the feature table."""
    count = len(request.positions)
    links = request.contents.table(links_table(request.split)).take(request.positions)
    # One gather serves twice: its first half has each text b, and its second half each picture's size.
    labels = request.tables.gather(LABEL_TABLE, np.concatenate([links["b"], links["label"]], dtype=np.int64))
    a = _Text.of(request.rows, info.max_length)
    b = _Text.of({name: column[:count] for name, column in labels.items()}, info.max_length)
    pair = _Pair(a, b, is_next=b.lengths.new_zeros(count), is_mismatch=b.lengths.new_zeros(count))
    if request.augment:
        pair = _with_wrong_texts(pair, request, info, links)

    framed = _frame(pair, info)
    ids = framed.ids
    targets = ids.new_full((count, info.max_length + info.max_img_seq_length), NO_LABEL)
    if request.augment:
        draws = request.draws()
        chosen = _choose_targets(framed, pair.may_mask_b, request, draws)
        targets[:, : info.max_length] = ids.where(chosen, NO_LABEL)
        ids, _ = hide(ids, chosen, info.mask_token_id, info.vocab_size, draws)

    pictures = links["features"].astype(np.int64)
    box_counts = request.contents.table(FEATURE_TABLE).lengths("boxes", pictures)
    is_real_box = before(send(box_counts, request.device), info.max_img_seq_length)
    batch = {
        "input_ids": ids,
        "segment_ids": framed.in_second_segment.long(),
        "input_mask": torch.cat([framed.is_real, is_real_box], 1).long(),
        "lm_label_ids": targets,
        "is_next": pair.is_next,
        "is_img_match": pair.is_mismatch,
        "index": send(request.positions, request.device),
        "height": as_long(labels["size"][count:, 0]),
        "width": as_long(labels["size"][count:, 1]),
        "img_id": request.rows["img_id"],
    }
    return batch, pictures


def _with_wrong_texts(pair: _Pair, request: Request, info: Info, links: Columns) -> _Pair:
    augment: Augment = request.augment
    draws = request.draws()
    donors = _draw_donors(request, info, links)
    other_a = _Text.of(request.tables.gather(request.split, donors.of_a), info.max_length)
    other_b = _Text.of(request.tables.gather(LABEL_TABLE, donors.b_links["b"].astype(np.int64)), info.max_length)
    if augment.textb_sample_mode == ANY_TEXT:
        takes_text_a = draws.of("either text").below(2, 1)[:, 0] == 0
        other_b = other_b.replaced(takes_text_a, other_a)

    chances = [1 - WRONG_SHARE, WRONG_SHARE - augment.texta_false_prob, augment.texta_false_prob]
    outcome = draws.of("outcome").choice(chances, 1)[:, 0]
    wrong_b = (outcome == WRONG_B) & (pair.b.lengths > 0)
    wrong_a = (outcome != TRUE_PAIR) & ~wrong_b  # also in place of a wrong b, in a sample that has no text b
    # A wrong answer may be about the same picture. Samples of one picture share their `run_start`.
    foreign_b = wrong_b & send(donors.b_links["run_start"] != links["run_start"], request.device)
    last_class = augment.contrast_classes(info.use_b) - 1
    return _Pair(
        a=pair.a.replaced(wrong_a, other_a),
        b=pair.b.replaced(wrong_b, other_b),
        is_next=torch.where(wrong_a, last_class, wrong_b.long()),
        is_mismatch=(wrong_a | foreign_b).long(),
        may_mask_b=True if augment.mask_loss_for_unmatched else ~foreign_b[:, None],
    )


def _draw_donors(request: Request, info: Info, links: Columns) -> _Donors:
    """From the whole split, and never with a second try. This is done on the host, which holds the tables."""
    draws = request.draws("cpu")
    all_links = request.contents.table(links_table(request.split))
    places = _draw_outside(len(all_links), links["run_start"], links["run_length"], draws.of("donor"))
    of_other_picture = all_links.take(places)["by_picture"].astype(np.int64)
    if not _takes_answers(request.augment, info):
        return _Donors(of_other_picture, all_links.take(of_other_picture))

    questions = request.contents.table(questions_table(request.split))
    is_question = links["question"] >= 0  # as the length of a run: a question skips itself, and a caption nothing
    places = _draw_outside(len(questions), links["question"], is_question, draws.of("answer"))
    other_question = questions.take(places)["sample"].astype(np.int64)
    return _Donors(of_other_picture, all_links.take(other_question))


def _takes_answers(augment: Augment, info: Info) -> bool:
    """Whether some texts b are replaced, and by answers."""
    return augment.textb_sample_mode == ANSWERS and info.use_b and augment.texta_false_prob < WRONG_SHARE


def _draw_outside(count: int, run_starts: Array, run_lengths: Array, draws: Draws) -> Array:
    """For each sample, a uniform number below `count` that is not in its run."""
    run_lengths = run_lengths.astype(np.int64)
    drawn = draws.below(torch.from_numpy(count - run_lengths)[:, None], 1).numpy()[:, 0]
    return np.where(drawn >= run_starts, drawn + run_lengths, drawn)


def _frame(pair: _Pair, info: Info) -> _Framed:
    """Cut the pair to fit, and add the special tokens. A text a without a text b was already cut by the build."""
    has_b = pair.b.lengths > 0
    kept_a, kept_b = cut_by_popping(pair.a.lengths, pair.b.lengths, info.max_length - SPECIAL_TOKENS)
    first_sep = kept_a.where(has_b, pair.a.lengths)[:, None] + 1
    last_sep = first_sep + torch.where(has_b, kept_b + 1, 0)[:, None]

    places = torch.arange(info.max_length, device=has_b.device)
    in_a = (places > 0) & (places < first_sep)
    after_first_sep = places > first_sep
    in_b = after_first_sep & (places < last_sep)
    is_real = places <= last_sep

    a_tokens = pair.a.tokens.roll(1, 1)
    b_tokens = pair.b.tokens.gather(1, (places - first_sep - 1).clamp_(min=0))
    sep_or_padding = torch.where(is_real, info.sep_token_id, 0)
    ids = a_tokens.where(in_a, b_tokens.where(in_b, sep_or_padding))
    ids[:, 0] = info.cls_token_id
    return _Framed(ids, in_a, in_b, is_real & after_first_sep, is_real)


def _choose_targets(framed: _Framed, may_mask_b: Tensor | bool, request: Request, draws: Draws) -> Tensor:
    """[B, L]: the tokens that the model is to predict."""
    augment: Augment = request.augment
    threshold = round(augment.mask_prob * CHANCE_STEPS)
    is_drawn = draws.of("chosen").below(CHANCE_STEPS, framed.ids.shape[1]) < threshold
    is_special = is_among(framed.ids, request.contents.special_ids)
    return is_drawn & (framed.in_a | (framed.in_b & may_mask_b)) & ~is_special
