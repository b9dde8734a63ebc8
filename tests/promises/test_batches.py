"""A batch depends on its samples, the seed and the epoch, and on nothing else."""

import pytest
import torch

from batchmill.cache.manifest import find_manifest
from tests.support import epoch, needs_cuda, plain

both_ways = pytest.mark.parametrize("augment", [False, True])


def samples(shared, loader, size):
    count = shared.summary.samples["train"]
    return [
        shared.subject.sample_of(batch, index)
        for number, batch in zip(range(24 // size), loader, strict=False)
        for index in range(min(size, count - number * size))
    ]


@both_ways
def test_batch_size_changes_no_sample(shared, augment):
    loaders = {size: shared.open().loader("train", size, shuffle=True, augment=augment) for size in (1, 3, 24)}
    one, three, all_at_once = (samples(shared, loader, size) for size, loader in loaders.items())
    assert len(one) == 24
    assert one == three == all_at_once


def test_ranks_change_no_sample(shared):
    def of_rank(rank, world_size):
        loader = shared.open().loader("train", 4, shuffle=True, augment=True, rank=rank, world_size=world_size)
        return samples(shared, loader, 4)

    alone = of_rank(0, 1)
    assert [of_rank(rank, 3)[:8] for rank in range(3)] == [alone[rank::3] for rank in range(3)]


@both_ways
def test_batch_gives_the_loaders_rows(shared, augment):
    loader = shared.open().loader("train", 5, augment=augment, seed=7)
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches)
    assert plain(next(batches)) == plain(shared.open().batch("train", range(5, 10), augment=augment, seed=7, epoch=3))


def test_draws_follow_seed_and_epoch_and_no_global_state(shared):
    def drawn(seed, number):
        return plain(shared.open().batch("train", range(20), augment=True, seed=seed, epoch=number))

    state, first = torch.random.get_rng_state(), drawn(0, 0)
    assert torch.equal(torch.random.get_rng_state(), state)
    torch.rand(1)
    assert drawn(0, 0) == first
    if shared.subject.augment:
        assert first != drawn(0, 1) != drawn(1, 0) != first


@both_ways
def test_a_batch_belongs_to_the_caller(shared, augment, monkeypatch):
    monkeypatch.setattr("batchmill.ops.buffers.SMALLEST", 1)
    cache = shared.open()
    expected = epoch(cache, augment=augment)
    held = list(cache.loader("train", 64, augment=augment))
    for batch, wanted in zip(held, expected, strict=True):
        for key, value in batch.items():
            assert plain({key: value})[key] == wanted[key]  # nor is it another key's memory
            if isinstance(value, torch.Tensor):
                assert value.is_contiguous()
                value.fill_(1)
    assert epoch(cache, augment=augment) == expected


def exact_keys(shared, augment, **options):
    inexact = dict.fromkeys(shared.subject.inexact * augment)
    return [batch | inexact for batch in epoch(shared.open(), augment=augment, shuffle=True, **options)]


@both_ways
def test_cpu_shortcuts_equal_the_gpus_code_path(shared, augment, torch_only):
    expected = exact_keys(shared, augment)
    torch_only()
    assert exact_keys(shared, augment) == expected


@needs_cuda
@both_ways
def test_a_gpu_gives_the_same_batches(shared, augment):
    batch = shared.open().batch("train", [0], augment=augment, device="cuda")
    assert all(value.is_cuda for value in batch.values() if isinstance(value, torch.Tensor))
    assert exact_keys(shared, augment, device="cuda") == exact_keys(shared, augment)


def test_the_manifest_describes_the_batch_keys(shared):
    described = find_manifest(shared.path).splits["train"].batch_keys
    batch = shared.open().batch("train", range(7))
    assert described.keys() == batch.keys()
    for key, value in batch.items():
        dtype, shape = described[key].rstrip("]").split(" [")
        actual = ("str", [len(value)]) if isinstance(value, list) else (str(value.dtype)[6:], value.shape)
        assert dtype == actual[0]
        for said, size in zip(shape.split(", "), actual[1], strict=True):
            assert size == (7 if said == "B" else int(said) if said.isdigit() else size)
