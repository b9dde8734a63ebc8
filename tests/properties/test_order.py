"""An epoch's order holds each sample once, and the ranks share it out."""

import random

import numpy as np
import pytest

import batchmill
from batchmill.loading import loader as loader_module
from batchmill.loading.order import Order
from batchmill.loading.permutation import shuffled
from batchmill.loading.state import LARGEST_SEED, State


def test_an_order_of_any_size_is_a_permutation_and_each_place_stands_alone():
    rng = random.Random(0)
    near_squares = [side * side + more for side in (16, 31, 100) for more in (-1, 0, 1, side, side + 1)]
    for count in [*range(1, 150), *near_squares, *rng.sample(range(150, 20_000), 10)]:
        seed, epoch = (rng.choice([0, LARGEST_SEED, rng.getrandbits(64)]) for _ in range(2))
        order = shuffled(np.arange(count), count, seed, epoch)
        assert np.array_equal(np.sort(order), np.arange(count))
        places = np.array(rng.choices(range(count), k=5))
        assert np.array_equal(shuffled(places, count, seed, epoch), order[places])


@pytest.mark.parametrize("count", [2**31 + 1, 2**32, 10**12 + 1, 2**61])
def test_a_huge_order_stays_in_range_and_repeats_nothing(count):
    samples = shuffled(np.r_[:3000, count - 3000 : count], count, 1, 2).tolist()
    assert len(set(samples)) == 6000
    assert 0 <= min(samples) <= max(samples) < count


def test_bucketing_keeps_it_a_permutation():
    rng = random.Random(0)
    for seed in range(60):
        count, bucket = rng.randint(1, 700), rng.choice([1, 2, 5, 64, 1000])
        state = State(digest="", split="", seed=seed, shuffle=seed % 3 > 0, bucket=bucket)
        order, again = (Order(count, state, lambda samples: samples * 7 % 11) for _ in range(2))
        samples, places = order.at(np.arange(count)), np.array(rng.choices(range(count), k=5))
        assert sorted(samples) == list(range(count))
        assert np.array_equal(again.at(places), samples[places])


@pytest.mark.parametrize("count", [1, 12, 61])
def test_ranks_partition_the_order(tmp_path, monkeypatch, count):
    (tmp_path / "rows.csv").write_text(
        "text,label\n" + "".join(f"{'a ' * (n % 7 + 1)},{n % 2}\n" for n in range(count))
    )
    (tmp_path / "recipe.toml").write_text('kind = "text"\ntokenizer = "space"\nsplits.train.files = "rows.csv"')
    cache, rng = batchmill.build(tmp_path, tmp_path / "out", device="cpu"), random.Random(count)
    monkeypatch.setattr(loader_module, "ORDER_BLOCK", 16)

    def positions(size, **options):
        loader = cache.loader("train", size, shuffle=True, seed=seed, **options)
        return [position for _ in loader for position in loader.positions]

    for seed in range(10):
        ranks, size, bucket = rng.randint(1, 7), rng.randint(1, 9), seed % 2 == 0
        alone = positions(size * ranks, bucket=bucket)
        assert sorted(alone) == list(range(count))
        evened = (alone * ranks)[: -(-count // ranks) * ranks]
        for rank in range(ranks):
            options = {"rank": rank, "world_size": ranks, "bucket": bucket}
            assert positions(size, pad=False, **options) == alone[rank::ranks]
            assert positions(size, **options) == evened[rank::ranks]
