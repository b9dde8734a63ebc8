import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from batchmill.loading.permutation import shuffled
from batchmill.ops.draws import Draws
from batchmill.ops.hashing import mix
from batchmill.ops.sampling import without_replacement


def uniform(counts):
    return chisquare(list(counts)).pvalue > 0.001


def test_bits_are_the_splitmix64_sequence():
    assert [value % 2**64 for value in Draws(torch.tensor([0])).bits(2)[0].tolist()] == [
        0xE220A8397B1DCDAF,
        0x6E789E6AA1B965F4,
    ]
    assert mix(np.arange(-9, 9)).tolist() == mix(torch.arange(-9, 9)).tolist()


def test_draws_are_uniform_and_unrelated():
    def drawn(seed=0, epoch=0, shift=0, operation="a"):
        return Draws.for_samples(seed, epoch, torch.arange(20_000) + shift).of(operation).below(7, 3)

    base = drawn()
    others = [drawn(seed=1), drawn(epoch=1), drawn(shift=1), drawn(operation="b"), base[:, 1:], base[:, 2:]]
    assert all(uniform(torch.bincount(base[:, 0] * 7 + other[:, 0], minlength=49)) for other in others)


def test_a_draw_does_not_depend_on_how_many_are_asked_for():
    draws = Draws.for_samples(0, 0, torch.arange(5))
    assert torch.equal(draws.below(2**31, 3), draws.below(2**31, 8)[:, :3])
    assert draws.below(2**31, 99).min() >= 0


def test_every_ordered_sample_is_equally_likely():
    sizes, counts = torch.tensor([5, 0, 2]).repeat(10_000), torch.tensor([3, 0, 2]).repeat(10_000)
    picks = without_replacement(sizes, counts, Draws.for_samples(0, 0, torch.arange(30_000)))
    for rows, size in ((picks[::3], 5), (picks[2::3, :2], 2)):
        seen = Counter(map(tuple, rows.tolist()))
        assert seen.keys() == set(itertools.permutations(range(size), rows.shape[1]))
        assert uniform(seen.values())


@pytest.mark.parametrize("count", [2, 3, 7])
def test_small_splits_are_shuffled_evenly(count):
    starts = Counter(tuple(shuffled(np.arange(2), count, 0, epoch)) for epoch in range(1500))
    assert len(starts) == count * (count - 1)
    assert uniform(starts.values())


def test_a_huge_order_is_global_and_costs_nothing_up_front():
    count = 10**12
    tenths = shuffled(np.arange(20_001), count, 0, 0) * 10 // count
    assert uniform(np.bincount(tenths[:-1] * 10 + tenths[1:], minlength=100))


@pytest.mark.parametrize(("bound", "most"), [(3, 256), (200, 256), (256, 256), (300, 300)])
def test_draws_below_small_bounds_are_uniform(bound, most):
    drawn = Draws.for_samples(0, 0, torch.arange(9_000)).below_few(torch.tensor([[bound]], dtype=torch.int32), 7, most)
    assert len(counts := torch.bincount(drawn.flatten())) == bound
    assert uniform(counts)
    assert uniform(torch.bincount(drawn[:, 0] * 3 // bound * 3 + drawn[:, 1] * 3 // bound))
