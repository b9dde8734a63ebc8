"""Choosing tokens to predict, by whole words or by spans, and hiding them. All rows at once, each on its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchmill.columns.arrays import Array
from batchmill.ops import numpy_paths
from batchmill.ops.draws import Draws

IGNORED = -100
MAX_PREDICTIONS = 512
_LOW_HALF = 2**32 - 1
SPAN_WEIGHTS = [0.8**extra for extra in range(10)]  # of the lengths 1 to 10


@dataclass(frozen=True)
class Words:
    """The words of [rows, L] tokens. W is the most words in a row."""

    of_token: Tensor  # [rows, L]: the token's word from 1, or 0 if it is in none
    sizes: Tensor  # [rows, W]: tokens in each word, then zeros

    @classmethod
    def find(cls, in_word: Tensor, starts_word: Tensor) -> "Words":
        of_token = starts_word.cumsum(1) * in_word
        sizes = of_token.new_zeros(len(of_token), max(int(of_token.max()), 1) + 1)
        return cls(of_token, sizes.scatter_add_(1, of_token, in_word.long())[:, 1:])

    def budget(self, share: float) -> Tensor:
        """[rows, 1] tokens to predict."""
        wanted = (self.sizes.sum(1, keepdim=True).double() * share).round().long()
        return wanted.clamp(1, MAX_PREDICTIONS) if share else wanted

    def random_order(self, draws: Draws) -> Tensor:
        """[rows, W]: each row's words shuffled, then its empty slots."""
        ranks = draws.of("word order").bits(self.sizes.shape[1])
        return ranks.masked_fill_(self.sizes == 0, torch.iinfo(torch.int64).max).argsort(dim=1, stable=True)

    def tokens_of(self, chosen: Tensor) -> Tensor:
        """[rows, L] from a [rows, W] choice of words."""
        return torch.nn.functional.pad(chosen, (1, 0)).gather(1, self.of_token)


def choose_words(words: Words, share: float, draws: Draws) -> Tensor:
    """Visit the words in random order, and take each that still fits the budget."""
    order = words.random_order(draws)
    sizes = words.sizes.gather(1, order)
    room = words.budget(share)
    taken = torch.zeros_like(sizes, dtype=torch.bool)
    waiting = sizes > 0
    # Each pass takes the longest run that fits; the word that ended it can never fit again.
    while (waiting := waiting & ~taken & (sizes <= room)).any():
        fitting = waiting & ((sizes * waiting).cumsum(1) <= room)
        taken |= fitting
        room = room - (sizes * fitting).sum(1, keepdim=True)
    return words.tokens_of(torch.zeros_like(taken).scatter_(1, order, taken))


def choose_each(allowed: Tensor, starts: Tensor | None, share: float, draws: Draws) -> Tensor:
    """Take each of the [rows, L] allowed tokens with the chance `share`, and in any case a row's lowest draw.

    With `starts`, a token goes with the last one that starts a unit, such as a word.
    """
    width = allowed.shape[1]
    drawn = draws.of("unit").words(width)
    if starts is not None:
        drawn = drawn.gather(1, (starts * torch.arange(width, device=starts.device)).cummax(1).values)
    drawn = drawn.masked_fill(~allowed, 2**31 - 1)
    return allowed & (drawn <= drawn.amin(1, keepdim=True).clamp_(min=_highest_chosen(share)))


def _highest_chosen(share: float) -> int:
    return max(round(share * 2**32) - 1, 0) - 2**31


def choose_in_runs(
    ids: Array, first: int, stops: Array, special_ids: Array, share: float, draws: Draws
) -> tuple[Array, Array]:
    """The rows and places, by row, that `choose_each` takes of [rows, L] ids.

    Each row allows the places from `first` to its stop, except those of special tokens.
    """
    pairs = (stops + 1) >> 1
    row_of_pair, starts = np.arange(len(stops)).repeat(pairs), pairs.cumsum() - pairs
    drawn = draws.of("unit").flat_words(starts, pairs)
    found = np.flatnonzero(drawn <= _highest_chosen(share))
    rows = row_of_pair[found >> 1]
    places = found - 2 * starts[rows]
    allowed = np.flatnonzero((places >= first) & (places < stops[rows]))
    allowed = allowed[~np.isin(ids[rows[allowed], places[allowed]], special_ids)]
    rows, places = rows[allowed], places[allowed]

    if not len(empty := np.flatnonzero(np.bincount(rows, minlength=len(stops)) == 0)):
        return rows, places
    allowed_there = numpy_paths.before(torch.from_numpy(stops[empty]), int(stops[empty].max()))
    allowed_there[:, :first] = False
    allowed_there &= torch.from_numpy(~np.isin(ids[empty, : allowed_there.shape[1]], special_ids))
    more_rows, more_places = choose_each(allowed_there, None, share, Draws(draws.keys[empty])).numpy().nonzero()
    at = rows.searchsorted(empty[more_rows])
    return np.insert(rows, at, empty[more_rows]), np.insert(places, at, more_places)


def choose_spans(words: Words, share: float, draws: Draws) -> Tensor:
    """From words in random order, take spans of whole words that overlap no earlier one, until the budget is met."""
    first = words.random_order(draws)
    width = first.shape[1]
    ends = words.sizes.cumsum(1)
    begins = (ends - words.sizes).gather(1, first)
    stop = torch.searchsorted(ends, begins + draws.of("span length").choice(SPAN_WEIGHTS, width) + 1, right=True)
    sizes = torch.nn.functional.pad(ends, (1, 0)).gather(1, stop) - begins

    room = words.budget(share)[:, 0]
    slots = torch.arange(width, device=first.device)
    taken = torch.zeros_like(first, dtype=torch.bool)
    word_counts = (words.sizes > 0).sum(1)
    for attempt in range(width):
        trying = (room > 0) & (attempt < word_counts)
        if not trying.any():
            break
        span = (slots >= first[:, attempt, None]) & (slots < stop[:, attempt, None])
        accepted = trying & ~(span & taken).any(1)
        taken |= span & accepted[:, None]
        room = room - sizes[:, attempt] * accepted
    return words.tokens_of(taken)


def choose_exactly(allowed: Tensor, counts: Tensor, draws: Draws) -> Tensor:
    """`counts[r]` of the allowed tokens of row r, each such set being equally likely."""
    ranks = draws.of("token order").bits(allowed.shape[1]).masked_fill_(~allowed, torch.iinfo(torch.int64).max)
    firsts = torch.arange(allowed.shape[1], device=allowed.device) < counts[:, None]
    return torch.zeros_like(allowed).scatter_(1, ranks.argsort(dim=1, stable=True), firsts)


def hide(
    ids: Tensor, chosen: Tensor, mask_id: int, vocab_size: int, draws: Draws, lowest: int = 0
) -> tuple[Tensor, Tensor]:
    """Inputs and labels for [rows, L] ids: a chosen token is masked (0.8), replaced at random (0.1) or kept (0.1)."""
    width = ids.shape[1]
    if not numpy_paths.numpy_serves(ids.device):
        hidden = _hidden(ids, draws.of("fate").bits(width), mask_id, vocab_size, lowest, torch.where)
        return hidden.where(chosen, ids), ids.where(chosen, IGNORED)
    # Most tokens are not chosen, and need no draw.
    places = np.flatnonzero(chosen.numpy())
    rows = places // width
    inputs, labels = ids.numpy().copy(), np.full(ids.shape, IGNORED)
    labels.put(places, originals := inputs.take(places))
    inputs.put(places, hidden_at(originals, rows, places - rows * width, mask_id, vocab_size, draws, lowest))
    return torch.from_numpy(inputs), torch.from_numpy(labels)


def hidden_at(
    ids: Array, rows: Array, places: Array, mask_id: int, vocab_size: int, draws: Draws, lowest: int = 0
) -> Array:
    """What `hide` makes of these chosen tokens."""
    bits = draws.of("fate").at(torch.from_numpy(rows), torch.from_numpy(places)).keys.numpy()
    hidden: Array = _hidden(ids, bits, mask_id, vocab_size, lowest, np.where)
    return hidden


def _hidden(ids: Any, bits: Any, mask_id: int, vocab_size: int, lowest: int, where: Callable[..., Any]) -> Any:
    """One half of a token's 64 bits gives its fate, and the other its replacement."""
    tenth = (bits & _LOW_HALF) * 10 >> 32
    replacement = ((bits >> 32 & _LOW_HALF) * (vocab_size - lowest) >> 32) + lowest
    return where(tenth < 8, mask_id, where(tenth == 8, replacement, ids))
