"""Caches of any kind can be mixed, and a row of the mix is its own cache's row."""

import json
import pickle
from itertools import islice

import pytest
import torch

import batchmill
from batchmill.cache.manifest import find_manifest
from tests.support import flip_bit, needs_cuda, plain


@pytest.fixture
def caches(own):
    """Two versions with other samples at most positions."""
    before = own.open()
    own.subject.insert(own.folder)
    own.rebuild()
    after = own.open()
    if before.vocab == after.vocab:
        return {"before": before, "after": after}
    with pytest.raises(batchmill.InputError, match="the vocabulary"):
        batchmill.mix({"before": before, "after": after})
    return {"before": before, "after": before}


def test_a_mix_gives_each_caches_own_rows(shared, caches, torch_only):
    mixed = batchmill.mix(caches, {"before": 2, "after": 1})
    size = len(caches["before"].dataset("train"))
    samples = size * 3 // 2 - 9  # the next epoch starts just before the end of a pass

    def loader_of(**options):
        loader = mixed.loader("train", 16, samples=samples, shuffle=True, seed=5, **options)
        loader.set_epoch(1)
        return loader

    def first_batches(**options):
        inexact = dict.fromkeys(shared.subject.inexact)
        return [plain(batch) | inexact for batch in islice(loader_of(augment=True, **options), 2)]

    for augment in (False, True):
        loader = loader_of(augment=augment)
        batch = next(iter(loader))
        rows = list(zip(loader.sources, loader.positions, loader.source_epochs, strict=True))
        assert {(source, epoch) for source, _, epoch in rows} == {("before", 0), ("before", 1), ("after", 0)}
        for index, (source, position, epoch) in enumerate(rows):
            own = caches[source].batch("train", [position], augment=augment, seed=5, epoch=epoch)
            assert shared.subject.sample_of(batch, index) == shared.subject.sample_of(own, 0)

        dataset = pickle.loads(pickle.dumps(mixed.dataset("train", samples=samples, augment=augment, seed=5)))
        dataset.set_epoch(1)
        assert plain(next(iter(torch.utils.data.DataLoader(dataset, 16)))) == plain(batch)

    expected = first_batches()
    assert first_batches(threads=2) == expected
    torch_only()
    assert first_batches(device_budget=1 << 30) == expected


@pytest.mark.parametrize("augment", [False, True])
def test_a_mixed_batch_is_padded_as_one_caches_batch(shared, augment):
    cache = shared.open()
    mixed = batchmill.mix({"a": cache, "b": cache, "c": cache})
    assert mixed.info.keys() == cache.info.keys()
    assert mixed.vocab == cache.vocab
    loader = mixed.loader("train", 7, shuffle=True, augment=augment, bucket="length" not in cache.info)
    for batch in islice(loader, 3):
        assert plain(batch) == plain(cache.batch("train", loader.positions, augment=augment))


def test_a_mix_resumes(shared):
    mixed = batchmill.mix({"a": shared.open(), "b": shared.open()}, {"a": 0.7, "b": 0.3})
    first, second = (mixed.loader("train", 8, samples=40, shuffle=True, augment=True) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert list(map(plain, second)) == list(map(plain, batches))


@needs_cuda
def test_a_gpu_gives_the_same_mix(shared):
    mixed = batchmill.mix({"a": shared.open(), "b": shared.open()})
    on_gpu, on_cpu = (mixed.loader("train", 8, samples=40, shuffle=True, device=name) for name in ("cuda", "cpu"))
    assert list(map(plain, on_gpu)) == list(map(plain, on_cpu))


def test_damage_in_a_source_is_raised(shared, own, monkeypatch):
    monkeypatch.setattr("batchmill.cache.checks.QUICK_CHECK_BYTES", 0)
    manifest = find_manifest(own.path)
    flip_bit(own.path / manifest.tables["train"][-1].path)
    for shuffle in (False, True, "blocks"):
        with pytest.raises(batchmill.CacheError, match="damaged"):
            list(batchmill.mix({"sound": shared.open(), "spoilt": own.open()}).loader("train", 64, shuffle=shuffle))
