"""Block order holds each sample once, needs only a window's worth of parts at a time, and says which."""

import random

import numpy as np
import pytest

from batchmill.loading import permutation
from batchmill.loading.blocks import Blocks
from batchmill.loading.order import Order
from batchmill.loading.state import LARGEST_SEED, State


def blocks_of(counts, form="rows"):
    """A sample takes 10 bytes."""
    counts, parts = np.array(counts), np.arange(len(counts))
    members = None
    if form == "linked":
        members = np.random.default_rng(0).permutation(parts.repeat(counts)).argsort(kind="stable")
    last_parts = np.minimum(parts + 1, parts[-1]) if form == "stream" else None
    return Blocks("train", parts, counts * 10, np.append(0, counts.cumsum()), members, last_parts)


def order_of(blocks, window, seed=0, epoch=0, bucket=0, shuffle="blocks"):
    window = window if shuffle == "blocks" else None
    state = State(digest="", split="", seed=seed, epoch=epoch, shuffle=shuffle, shuffle_window=window, bucket=bucket)
    return Order(blocks.samples, state, lambda positions: positions * 7919 % 101, blocks)


def random_cases(count):
    for seed in range(count):
        rng = random.Random(seed)
        counts = [rng.randint(1, rng.choice([1, 4, 60])) for _ in range(rng.choice([1, 2, 7, 40, 200]))]
        blocks = blocks_of(counts, rng.choice(["rows", "linked", "stream"]))
        window = rng.randint(1, sum(counts) * rng.choice([1, 4, 12]))
        bucket = rng.choice([0, 0, 1, 6, 16, 64, 2**62])
        shuffle = rng.choice(["blocks", "blocks", "blocks", False])
        yield rng, blocks, (window, rng.choice([seed, LARGEST_SEED]), rng.randint(0, 9), bucket, shuffle)


def test_every_sample_comes_once_and_each_place_stands_alone():
    for rng, blocks, options in random_cases(200):
        positions = order_of(blocks, *options).at(np.arange(blocks.samples))
        assert np.array_equal(np.sort(positions), np.arange(blocks.samples))
        places = np.array(rng.choices(range(blocks.samples), k=5))
        assert np.array_equal(order_of(blocks, *options).at(places), positions[places])


def test_a_rank_is_told_of_every_part_for_as_long_as_it_needs_it():
    for rng, blocks, options in random_cases(200):
        order = order_of(blocks, *options)
        place, stride = rng.randrange(blocks.samples), rng.choice([1, 2, 3, 8, 12])
        visits = order.visits(blocks, place, stride)
        places = np.arange(place, blocks.samples, stride)
        indices = blocks.positions(np.arange(blocks.samples)).argsort()[order.at(places)]
        parts = blocks.starts.searchsorted(indices, side="right") - 1
        during = (visits.firsts <= places[:, None]) & (places[:, None] < visits.stops)
        assert (during & (visits.parts == parts[:, None])).any(1).all()
        if blocks.last_parts is not None:
            ends = np.where(indices + 1 == blocks.starts[parts + 1], blocks.last_parts[parts], parts)
            assert (during & (visits.parts == ends[:, None])).any(1).all()


@pytest.mark.parametrize("form", ["rows", "linked", "stream"])
@pytest.mark.parametrize("held", [8, 20, 200])
def test_a_process_holds_about_its_window_and_a_rank_reads_its_share(form, held):
    blocks = blocks_of(np.random.default_rng(0).integers(90, 110, held * 15), form)
    order = order_of(blocks, held * 1010)
    visits = order.visits(blocks, 0, 1)
    for place in range(100, blocks.samples, blocks.samples // 50):
        needed = visits.parts[(visits.firsts <= place) & (place < visits.stops)]
        assert len(set(needed.tolist())) <= held * 1.15
    for rank in range(8):
        assert len(set(order.visits(blocks, rank, 8).parts.tolist())) <= len(blocks) / 6


def test_bucketing_groups_like_lengths_and_keeps_a_rank_in_its_lanes():
    blocks = blocks_of([400] * 160)
    order = order_of(blocks, 16 * 4000, bucket=128)
    positions = order.at(np.arange(blocks.samples))
    lengths = (positions * 7919 % 101).reshape(-1, 128)
    assert lengths.max(1).mean() < 1.2 * lengths.mean()
    assert len(set((positions[3::8] // 400).tolist())) == 20


def test_the_seed_and_the_epoch_choose_the_order_and_it_never_changes():
    blocks, places = blocks_of([5, 9, 3, 7] * 10), np.arange(8)
    orders = [order_of(blocks, 300, *key).at(places).tolist() for key in [(0, 0), (1, 0), (0, 1)]]
    assert len(set(map(tuple, orders))) == 3
    assert orders[0] == [75, 167, 147, 90, 73, 165, 148, 89]


def test_a_split_that_fits_the_window_gets_the_full_shuffle():
    blocks, places = blocks_of([50] * 4), np.arange(200)
    assert np.array_equal(order_of(blocks, 2000).at(places), order_of(blocks, None, shuffle=True).at(places))


@pytest.mark.parametrize("count", [1, 2, 17, 1000, 40_001, 10**8 + 7])
def test_tables_give_the_permutation_that_hashing_gives(monkeypatch, count):
    places = np.arange(min(count, 40_001))
    tabled = permutation.shuffled(places, count, 3, 4)
    monkeypatch.setattr(permutation, "WIDEST_TABLED", 0)
    assert np.array_equal(permutation.shuffled(places, count, 3, 4), tabled)
