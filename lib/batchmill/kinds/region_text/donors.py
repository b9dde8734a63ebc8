"""Wrong texts: which samples get one, and from whom. Donors come from the whole split, and never need a second try."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from batchmill.columns.arrays import Array, Columns
from batchmill.errors import InputError
from batchmill.kinds.region_text.recipe import Augment
from batchmill.kinds.region_text.tables import links_table, questions_table
from batchmill.loading.request import Request
from batchmill.ops.draws import Draws

if TYPE_CHECKING:
    from batchmill.cache.contents import Contents

ANY_TEXT, _, ANSWERS = range(3)  # the values of `textb_sample_mode`


@dataclass(frozen=True)
class Donors:
    """For each sample, its donor if its text a is to be wrong, and its donor if its text b is."""

    of_a: Array
    of_b: Array
    b_links: Columns


def check_donors(contents: Contents, split: str, augment: Augment) -> None:
    info = contents.manifest.info
    if (pictures := info["num_pictures"][split]) < 2:
        raise InputError(
            f"wrong texts need at least 2 pictures; the split `{split}` has {pictures}. Turn `augment` off."
        )
    if _takes_answers(augment, info["use_b"]) and (questions := info["num_questions"][split]) < 2:
        raise InputError(
            f"`textb_sample_mode = 2` needs at least 2 QA rows; the split `{split}` has {questions}. Use mode 0 or 1."
        )


def _takes_answers(augment: Augment, use_b: bool) -> bool:
    return augment.textb_sample_mode == ANSWERS and use_b and augment.texta_false_prob < 0.5


def draw_donors(request: Request, links: Columns) -> Donors:
    """On the host, which holds the tables."""
    contents, draws = request.contents, request.draws("cpu")
    table = contents.table(links_table(request.split))
    places = _outside(len(table), links["run_start"], links["run_length"], draws.of("donor"))
    of_a = of_b = table.take(places)["by_picture"].astype(np.int64)
    if _takes_answers(request.augment, contents.manifest.info["use_b"]):
        questions, own = contents.table(questions_table(request.split)), links["question"]
        of_b = questions.take(_outside(len(questions), own, own >= 0, draws.of("answer")))["sample"].astype(np.int64)
    return Donors(of_a, of_b, table.take(of_b))


def _outside(count: int, starts: Array, lengths: Array, draws: Draws) -> Array:
    """For each row, a uniform number below `count` that is not in its run."""
    lengths = lengths.astype(np.int64)
    drawn = draws.below(torch.from_numpy(count - lengths)[:, None], 1).numpy()[:, 0]
    places: Array = drawn + lengths * (drawn >= starts)
    return places
