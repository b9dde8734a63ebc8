"""A job that stops goes on with the samples and the draws that it would have had, on any ranks."""

import json
import pickle
from itertools import islice

import pytest

from batchmill.loading import order
from tests.support import epoch, plain

bucketed_or_not = pytest.mark.parametrize("bucket", [False, True])


@pytest.fixture(autouse=True)
def several_pools(monkeypatch):
    monkeypatch.setattr(order, "POOL_GROUPS", 3)


@pytest.fixture(autouse=True)
def no_buckets_of_windows(request):
    chosen = request.node.callspec.params
    if chosen.get("bucket") and chosen["shared"] == "corpus":
        pytest.skip("windows are equally long, so `bucket` is an error")


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


@bucketed_or_not
def test_a_state_from_any_step_gives_all_that_follows(shared, bucket):
    cache = shared.open()
    loader = cache.loader("train", 70, shuffle=True, augment=True, bucket=bucket, seed=9, threads=2)
    loader.set_epoch(4)
    states, batches = [saved(loader)], []
    for batch in loader:
        states.append(saved(loader))
        batches.append(plain(batch))
        assert batches[-1] == plain(cache.batch("train", loader.positions, augment=True, seed=9, epoch=4))
    for step, state in enumerate(states):
        resumed = cache.loader("train", 70, shuffle=True, augment=True, bucket=bucket, seed=9)
        resumed.load_state_dict(state)
        assert list(map(plain, resumed)) == batches[step:]


@bucketed_or_not
def test_two_ranks_resume_as_three_with_another_batch_size(shared, bucket):
    cache, options = shared.open(), {"shuffle": True, "augment": True, "bucket": bucket, "pad": False}

    def job(world_size, size, state=None, steps=None):
        """Each sample in the order of the whole job, and the state after them."""
        found, states = [], []
        for rank in range(world_size):
            loader = cache.loader("train", size, rank=rank, world_size=world_size, **options)
            loader.load_state_dict(state or saved(loader))
            batches = ((batch, loader.positions) for batch in islice(loader, steps))
            own = [(at, shared.subject.sample_of(batch, n)) for batch, places in batches for n, at in enumerate(places)]
            found += [(turn * world_size + rank, *sample) for turn, sample in enumerate(own)]
            states.append(saved(loader))
        assert states == states[:1] * world_size
        return [sample[1:] for sample in sorted(found)], states[0]

    expected, _ = job(2, 16)
    before, state = job(2, 16, steps=4)
    after, _ = job(3, 25, state)
    assert before + after == expected
    assert sorted(position for position, _ in expected) == list(range(shared.summary.samples["train"]))


def test_caches_loaders_and_datasets_pickle_as_a_path_and_a_digest(own):
    cache = own.open()
    loader, dataset = (
        cache.loader("train", 64, augment=True, device_budget=1 << 30),
        cache.dataset("train", augment=True),
    )
    expected, _ = list(map(plain, loader)), (cache.tokenizer, cache.vocab)
    pickles = list(map(pickle.dumps, (cache, loader, dataset)))
    assert max(map(len, pickles)) < 3000
    own.subject.edit(own.folder)
    own.rebuild()
    cache, loader, dataset = map(pickle.loads, pickles)
    assert epoch(cache, augment=True) == list(map(plain, loader)) == expected
    assert plain(dataset.collate([dataset[position] for position in range(64)])) == expected[0]
