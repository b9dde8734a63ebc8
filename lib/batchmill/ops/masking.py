"""Masked language modelling: choosing the tokens to predict, and hiding them.

All rows are handled at once, but no row's result depends on another. Values are multiplied by masks throughout, as the
quick way to zero those that do not count.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.compiled import loops
from batchmill.ops import routes
from batchmill.ops.devices import send
from batchmill.ops.draws import Draws
from batchmill.ops.hashing import key_of
from batchmill.ops.ignored import IGNORED

MAX_PREDICTIONS = 512  # in one row
SPAN_WEIGHTS = [0.8**extra for extra in range(10)]  # of the lengths 1 to 10
FATE_SALT = key_of("fate")  # with it, a compiled loop does the work of `Draws.of`

_MASKED_TENTHS = 8  # of the chosen tokens; the next tenth is replaced at random, and the last is kept
_LOW_HALF = 2**32 - 1  # the lower 32 of 64 bits
_LARGEST_INT32 = 2**31 - 1
_LARGEST_INT64 = 2**63 - 1


class MaskedIds(NamedTuple):
    inputs: Tensor
    labels: Tensor  # the original id of each chosen token, and `IGNORED` elsewhere


@dataclass(frozen=True)
class Words:
    """The words of [rows, L] tokens. W is the most words in a row."""

    of_token: Tensor  # [rows, L]: the token's word from 1, or 0 if it is in none
    sizes: Tensor  # [rows, W]: tokens in each word, then zeros

    @classmethod
    def find(cls, in_word: Tensor, starts_word: Tensor) -> "Words":
        of_token = starts_word.cumsum(1) * in_word
        most_words = max(int(of_token.max()), 1)
        sizes = of_token.new_zeros(len(of_token), most_words + 1).scatter_add_(1, of_token, in_word.long())
        return cls(of_token, sizes[:, 1:])  # column 0 stood for no word

    def budget(self, share: float) -> Tensor:
        """[rows, 1]: how many tokens to predict."""
        wanted = (self.sizes.sum(1, keepdim=True).double() * share).round().long()
        return wanted.clamp(1, MAX_PREDICTIONS) if share else wanted

    def random_order(self, draws: Draws) -> Tensor:
        """[rows, W]: each row's words shuffled, then its empty slots."""
        ranks = draws.of("word order").bits(self.sizes.shape[1])
        return ranks.masked_fill_(self.sizes == 0, _LARGEST_INT64).argsort(dim=1, stable=True)

    def tokens_of(self, chosen: Tensor) -> Tensor:
        """[rows, L] flags for the tokens of the words that [rows, W] flags choose."""
        return torch.nn.functional.pad(chosen, (1, 0)).gather(1, self.of_token)


def is_among(ids: Tensor, special_ids: Array) -> Tensor:
    """Like `torch.isin` for int64 ids, in a third of its time on a CPU."""
    is_special = np.zeros(special_ids.max(initial=0) + 2, bool)  # the last stands for all higher ids
    is_special[special_ids] = True
    return send(is_special, ids.device).take(ids.clamp(0, len(is_special) - 1))


def choose_words(words: Words, share: float, draws: Draws) -> Tensor:
    """Visit the words in random order, and take each that still fits the budget."""
    order = words.random_order(draws)
    sizes = words.sizes.gather(1, order)
    room = words.budget(share)
    taken = torch.zeros_like(sizes, dtype=torch.bool)
    waiting = (sizes > 0) & (sizes <= room)
    # Each pass takes the longest run of waiting words that fits. The word that ended the run can never fit again.
    while waiting.any():
        fitting = waiting & ((sizes * waiting).cumsum(1) <= room)
        taken |= fitting
        room = room - (sizes * fitting).sum(1, keepdim=True)
        waiting = waiting & ~taken & (sizes <= room)
    in_text_order = torch.zeros_like(taken).scatter_(1, order, taken)
    return words.tokens_of(in_text_order)


def choose_spans(words: Words, share: float, draws: Draws) -> Tensor:
    """From words in random order, take spans of whole words that overlap no earlier one, until the budget is met."""
    # Each word starts one candidate span, which has as many whole words as fit into a random number of tokens.
    first_words = words.random_order(draws)
    width = first_words.shape[1]
    word_ends = words.sizes.cumsum(1)
    span_starts = (word_ends - words.sizes).gather(1, first_words)
    span_limits = span_starts + draws.of("span length").choice(SPAN_WEIGHTS, width) + 1
    stop_words = torch.searchsorted(word_ends, span_limits, right=True)
    span_sizes = torch.nn.functional.pad(word_ends, (1, 0)).gather(1, stop_words) - span_starts

    room = words.budget(share)[:, 0]
    slots = torch.arange(width, device=first_words.device)
    taken = torch.zeros_like(first_words, dtype=torch.bool)
    word_counts = (words.sizes > 0).sum(1)
    for attempt in range(width):
        trying = (room > 0) & (attempt < word_counts)
        if not trying.any():
            break
        span = (slots >= first_words[:, attempt, None]) & (slots < stop_words[:, attempt, None])
        accepted = trying & ~(span & taken).any(1)
        taken |= span & accepted[:, None]
        room = room - span_sizes[:, attempt] * accepted
    return words.tokens_of(taken)


def choose_exactly(allowed: Tensor, counts: Tensor, draws: Draws) -> Tensor:
    """`counts[r]` of the allowed tokens of row r, each such set being equally likely."""
    ranks = draws.of("token order").bits(allowed.shape[1]).masked_fill_(~allowed, _LARGEST_INT64)
    within_count = torch.arange(allowed.shape[1], device=allowed.device) < counts[:, None]
    return torch.zeros_like(allowed).scatter_(1, ranks.argsort(dim=1, stable=True), within_count)


def choose_each(allowed: Tensor, starts: Tensor | None, share: float, draws: Draws) -> Tensor:
    """Take each of the [rows, L] allowed tokens with the chance `share`. A row that gets none takes its lowest draw.

    `starts` may flag the first token of each unit, such as a word. A unit's tokens then share that token's draw.
    """
    width = allowed.shape[1]
    drawn = draws.of("unit").words(width)
    if starts is not None:
        unit_starts = (starts * torch.arange(width, device=starts.device)).cummax(1).values
        drawn = drawn.gather(1, unit_starts)
    drawn = drawn.masked_fill(~allowed, _LARGEST_INT32)
    thresholds = drawn.amin(1, keepdim=True).clamp_(min=highest_chosen(share))
    return allowed & (drawn <= thresholds)


def highest_chosen(share: float) -> int:
    """A uniform int32 is at most this with the chance `share`."""
    return max(round(share * 2**32) - 1, 0) - 2**31


def hide(ids: Tensor, chosen: Tensor, mask_id: int, vocab_size: int, draws: Draws, lowest: int = 0) -> MaskedIds:
    """Of [rows, L] int64 ids, a chosen token is masked (80%), replaced by an id from `lowest` on (10%) or kept."""
    width = ids.shape[1]
    if routes.is_compiled(ids.device):
        inputs = ids.clone(memory_format=torch.contiguous_format)
        labels = torch.empty_like(inputs)
        fate = (FATE_SALT, mask_id, lowest, vocab_size)
        loops.run("hide", inputs, labels, chosen.contiguous(), draws.keys.contiguous(), width, *fate)
        return MaskedIds(inputs, labels)

    # The low half of a token's 64 bits gives its fate, and the high half its replacement.
    bits = draws.of("fate").bits(width)
    tenth = ((bits & _LOW_HALF) * 10) >> 32  # `(half * n) >> 32` is uniform below n
    replacement = ((((bits >> 32) & _LOW_HALF) * (vocab_size - lowest)) >> 32) + lowest
    hidden = torch.where(tenth < _MASKED_TENTHS, mask_id, replacement.where(tenth == _MASKED_TENTHS, ids))
    return MaskedIds(hidden.where(chosen, ids), ids.where(chosen, IGNORED))
