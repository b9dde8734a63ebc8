import itertools
from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from batchmill.ops.draws import Draws
from batchmill.ops.masking import Words, choose_spans, choose_words, hide

ROWS = 20_000


def draws(rows=ROWS):
    return Draws.for_samples(0, 0, torch.arange(rows))


def words(sizes, rows=ROWS):
    """Rows of these words; a size of 0 is a special token."""
    in_word = [size > 0 for size in sizes for _ in range(max(size, 1))]
    starts = [size > 0 and not place for size in sizes for place in range(max(size, 1))]
    return Words.find(torch.tensor(in_word).repeat(rows, 1), torch.tensor(starts).repeat(rows, 1))


@pytest.mark.parametrize(
    ("sizes", "share", "count"),
    [
        ([1] * 20, 0.15, 3),
        ([3], 0.15, 0),
        ([1], 0.15, 1),
        ([1] * 10, 0.25, 2),
        ([1] * 14, 0.25, 4),
        ([1] * 700, 1, 512),
    ],
)
def test_whole_word_counts(sizes, share, count):
    assert choose_words(words([0, *sizes, 0], 50), share, draws(50)).sum(1).tolist() == [count] * 50


def test_whole_words_have_the_distribution_of_visiting_them_in_random_order():
    sizes, expected = [1, 3, 2, 1, 4, 2], Counter()
    for order in itertools.permutations(range(6)):
        taken, room = set(), 5
        for word in order:
            if sizes[word] <= room:
                taken.add(word)
                room -= sizes[word]
        expected[tuple(word in taken for word, size in enumerate(sizes) for _ in range(size))] += ROWS / 720
    seen = Counter(map(tuple, choose_words(words(sizes), 0.4, draws()).tolist()))
    assert seen.keys() == expected.keys()
    assert chisquare([seen[key] for key in expected], list(expected.values())).pvalue > 0.001


@pytest.mark.parametrize(
    ("tokens", "least", "most", "mean", "deviation"), [(20, 3, 12, 5.02, 2.0), (100, 15, 24, 17.05, 2.1)]
)
def test_span_counts(tokens, least, most, mean, deviation):
    counts = choose_spans(words([1] * tokens), 0.15, draws()).sum(1).double()
    assert (counts.min(), counts.max()) == (least, most)
    assert counts.mean().item() == pytest.approx(mean, abs=0.06)
    assert counts.std().item() == pytest.approx(deviation, abs=0.08)


def test_spans_have_the_distribution_of_the_rule_and_cross_separators():
    sizes, budget = [2, 1, 3], 3
    weights = {length: 0.8 ** (length - 1) * 0.2 / (1 - 0.8**10) for length in range(1, 11)}
    expected = Counter()
    for order, lengths in itertools.product(itertools.permutations(range(3)), itertools.product(weights, repeat=3)):
        taken = set()
        for first, length in zip(order, lengths, strict=True):
            span = {word for word in range(first, 3) if sum(sizes[first : word + 1]) <= length}
            if sum(sizes[word] for word in taken) < budget and not span & taken:
                taken |= span
        chance = weights[lengths[0]] * weights[lengths[1]] * weights[lengths[2]] / 6
        expected[tuple(word in taken for word in range(3))] += chance * ROWS
    chosen = choose_spans(words([2, 0, 1, 3]), 0.5, draws())
    assert not chosen[:, 2].any()
    seen = Counter(map(tuple, chosen[:, [0, 3, 4]].tolist()))
    assert seen.keys() == expected.keys()
    assert chisquare([seen[key] for key in expected], list(expected.values())).pvalue > 0.001


def test_replacement_is_80_10_10_over_the_whole_vocabulary():
    ids = torch.full((ROWS, 10), 500)
    inputs, labels = hide(ids, torch.arange(10).expand(ROWS, 10) < 9, mask_id=400, vocab_size=50, draws=draws())
    assert labels[0].tolist() == [500] * 9 + [-100]
    assert (inputs[:, 9] == 500).all()
    counts = torch.bincount(inputs[:, :9].flatten())
    shares = torch.tensor([0.1 / 50] * 50 + [0.8, 0.1], dtype=torch.float64)
    assert chisquare(counts[counts > 0], shares * 9 * ROWS).pvalue > 0.001
