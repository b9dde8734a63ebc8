"""The state, ranks, bucketing and threads, on one kind. `promises/test_resuming.py` covers all kinds."""

import threading
import time
from itertools import islice

import numpy as np
import pytest

import batchmill
from batchmill.loading import loader as loader_module
from batchmill.loading import order
from batchmill.loading.prefetch import THREAD_NAME
from tests.support import plain

COUNT = 203


def positions(loader):
    return [loader.positions for _ in loader]


def flat(batches):
    return [position for batch in batches for position in batch]


def test_a_loaded_state_holds_for_one_iteration_of_its_epoch(cache):
    first, again = cache.loader("train", 10, shuffle=True, seed=5), cache.loader("train", 10)
    first.set_epoch(2)
    whole = positions(first)
    assert first.state_dict()["cursor"] == COUNT
    list(islice(first, 3))
    again.load_state_dict(state := first.state_dict())
    again.set_epoch(2)
    iter(again)
    assert (again.state_dict(), len(again), again.positions) == (state, 21, [])
    assert (positions(again), positions(again)) == (whole[3:], whole)
    again.load_state_dict(state)
    for loader in (first, again):
        loader.set_epoch(3)
    assert again.state_dict()["cursor"] == 0 and positions(again) == positions(first)


def test_an_abandoned_iteration_cannot_move_the_state(cache):
    loader = cache.loader("train", 10)
    old = iter(loader)
    next(iter(loader))
    list(old)
    assert (loader.state_dict()["cursor"], loader.positions) == (10, list(range(10)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"digest": "abc"}, r'other data.*batchmill.open\(path, digest="abc"\)'),
        ({"split": "val"}, 'of split "val"'),
        ({"version": 99}, "random streams of version 99"),
        ({"cursor": COUNT + 1}, "has 203 samples"),
        ({"epoch": "1"}, "wrong `epoch`"),
        ({"cursor": None}, "lacks `cursor`"),
    ],
)
def test_a_wrong_state_is_refused_and_changes_nothing(cache, change, message):
    state = (loader := cache.loader("train")).state_dict()
    with pytest.raises(batchmill.InputError, match=message):
        loader.load_state_dict({key: value for key, value in (state | change).items() if value is not None})
    assert loader.state_dict() == state


@pytest.mark.parametrize("world_size", [2, 5, 300])
@pytest.mark.parametrize("bucket", [False, True])
def test_ranks_have_equal_batches_or_without_padding_each_sample_once(cache, world_size, bucket):
    def ranks(**options):
        options |= {"shuffle": True, "bucket": bucket, "world_size": world_size}
        loaders = [cache.loader("train", 4, rank=rank, **options) for rank in range(world_size)]
        found = list(map(positions, loaders))
        assert list(map(len, found)) == list(map(len, loaders))
        return found

    padded = ranks()
    assert len({tuple(map(len, own)) for own in padded}) == 1 and set(flat(flat(padded))) == set(range(COUNT))
    assert sorted(flat(flat(ranks(pad=False)))) == list(range(COUNT))
    if world_size < COUNT:
        assert {tuple(map(len, own)) for own in ranks(pad=False, drop_last=True)} == {(4,) * (COUNT // world_size // 4)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0, "world_size": 51, "pad": False, "drop_last": True}, "leaves no batch.*from 1 to 3"),
        ({"rank": 0, "world_size": 204, "pad": False, "drop_last": True}, "Use fewer ranks"),
        ({"threads": -1}, "`threads` should be a whole number from 0 to 256"),
        ({"device_budget": "1GB"}, "`device_budget` should be a whole number"),
        ({"bucket": "no"}, "`bucket` should be True or False"),
    ],
)
def test_wrong_options(cache, options, message):
    with pytest.raises(batchmill.InputError, match=message):
        cache.loader("train", 4, **options)


def test_bucketing_saves_padding_gives_ranks_like_widths_and_keeps_their_order_random(cache, monkeypatch):
    def widths(rank, epoch, bucket=True):
        loader = cache.loader("train", 4, shuffle=True, bucket=bucket, rank=rank, world_size=2)
        loader.set_epoch(epoch)
        return [batch["input_ids"].shape[1] for batch in loader][:-1]

    first, second = (np.array([widths(rank, epoch) for epoch in range(12)]) for rank in range(2))
    assert first.mean() < 0.7 * np.mean(widths(0, 0, bucket=False))
    assert np.abs(first - second).mean() < 2
    assert abs(np.corrcoef(first.ravel(), np.tile(np.arange(25), 12))[0, 1]) < 0.15
    assert abs(np.corrcoef(first[:-1].ravel(), first[1:].ravel())[0, 1]) < 0.15

    monkeypatch.setattr(order, "POOL_GROUPS", 5)
    expected = positions(cache.loader("train", 4, shuffle=True, bucket=True))
    monkeypatch.setattr(loader_module, "ORDER_BLOCK", 7)
    assert positions(cache.loader("train", 4, shuffle=True, bucket=True)) == expected
    assert sorted(flat(expected)) == list(range(COUNT))


def prefetchers():
    return [thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)]


@pytest.fixture
def watched(cache):
    """A cache whose collation lists the batches begun, and fails at the sixth."""
    own, begun = batchmill.open(cache.path), []

    class Watched(type(own._contents.kind)):
        def collate(self, request):
            begun.append(request.positions[0])
            if request.positions[0] == 50:
                raise OSError("a fault in a thread")
            return super().collate(request)

        def compiled_jobs(self, request, columns, batch_size):
            return None

    own._contents.kind = Watched()
    return own, begun


def test_threads_stay_just_ahead_and_end_with_the_loop(watched):
    cache, begun = watched
    loader = cache.loader("train", 10, threads=2)
    for _ in loader:
        time.sleep(0.3)
        assert len(begun) <= 3 and prefetchers() and loader.state_dict()["cursor"] == 10
        break
    assert not prefetchers()


def test_an_error_in_a_thread_reaches_the_caller_in_its_turn(watched):
    loader, served = watched[0].loader("train", 10, threads=3), []
    with pytest.raises(OSError, match="a fault in a thread"):
        served.extend(map(plain, loader))
    assert (len(served), loader.state_dict()["cursor"], prefetchers()) == (5, 50, [])


def test_the_epoch_and_the_state_are_bound_at_the_first_batch(cache):
    loader, other = (cache.loader("train", 10, shuffle=True) for _ in range(2))
    other.set_epoch(4)
    expected = list(map(plain, other))
    batches = iter(loader)
    loader.sampler.set_epoch(4)
    assert plain(next(batches)) == expected[0]
    state = loader.state_dict()
    assert (state["epoch"], state["cursor"]) == (4, 10)
    loader.set_epoch(5)
    assert list(map(plain, batches)) == expected[1:]

    batches = iter(loader)
    loader.load_state_dict(state)
    assert list(map(plain, batches)) == expected[1:]


def test_iterators_made_ahead_for_several_epochs_keep_their_own(cache):
    def iterators():
        loader = cache.loader("train", 100, shuffle=True)
        for epoch in range(3):
            loader.set_epoch(epoch)
            yield iter(loader)

    one_by_one = [list(map(plain, batches)) for batches in iterators()]
    assert [list(map(plain, batches)) for batches in list(iterators())] == one_by_one


@pytest.mark.parametrize(
    ("options", "warnings"),
    [({"shuffle": True}, 1), ({"augment": True}, 1), ({"shuffle": True, "drop_last": True}, 1), ({}, 0)],
)
def test_finishing_an_epoch_twice_gets_one_warning(cache, caplog, options, warnings):
    loader = cache.loader("train", 50, **options)
    for epoch in range(2):
        loader.set_epoch(epoch)
        list(islice(loader, len(loader) - 1))
        state = loader.state_dict()
        list(loader)
    loader.load_state_dict(state)
    list(loader)
    assert not caplog.text
    for _ in range(2):
        list(islice(loader, len(loader)))  # as trainers do, which never ask for one more
        assert caplog.text.count("served epoch 1 twice") == warnings
