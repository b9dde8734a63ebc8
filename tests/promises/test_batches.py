"""A batch depends on its samples, the seed and the epoch, and on nothing else."""

import re

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from batchmill.cache.manifest import find_manifest
from tests.support import epoch, needs_cuda, plain

both_ways = pytest.mark.parametrize("augment", [False, True])
each_route = pytest.mark.parametrize("budget", [0, 1 << 30], ids=["streamed", "resident"])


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
    held = list(cache.loader("train", 64, augment=augment, threads=2))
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
def test_batches_are_the_same_without_the_compiled_loops(shared, augment, uncompiled):
    expected = epoch(shared.open(), augment=augment, shuffle=True)
    uncompiled()
    assert epoch(shared.open(), augment=augment, shuffle=True) == expected


@both_ways
@each_route
def test_a_cpus_batches_equal_the_gpus_code_path(shared, augment, budget, torch_only):
    expected = exact_keys(shared, augment)
    torch_only()
    assert exact_keys(shared, augment, device_budget=budget) == expected


def test_the_tables_on_a_device_keep_within_the_budget(shared):
    def sizes(budget):
        list(loader := shared.open().loader("train", 64, device_budget=budget))
        residents = filter(None, loader._collator.tables._residents.values())
        return sum(tensor.nbytes for resident in residents for tensor in resident._tensors.values())

    assert sizes(0) == 0 < (needed := sizes(1 << 30)) == sizes(needed) > sizes(needed - 1)


@both_ways
@each_route
def test_collation_neither_waits_for_its_device_nor_mixes_in_host_tensors(shared, augment, budget, monkeypatch):
    """A `meta` tensor has no values to wait for, and refuses to meet a CPU's."""
    cache = shared.open()
    if (kind := find_manifest(shared.path).kind, augment) == ("graph_qa", True) or cache.info.get("unit"):
        pytest.skip(f"some shapes of {kind} follow from values")
    expected = cache.batch("train", range(9), augment=augment)
    monkeypatch.setattr("batchmill.loading.request.find_device", torch.device)
    batch = next(iter(cache.loader("train", 9, augment=augment, device="meta", device_budget=budget)))
    for key, value in expected.items():
        assert isinstance(value, list) or (batch[key].is_meta, batch[key].shape) == (True, value.shape)


@pytest.mark.parametrize("route", ["cpu", "gpu"])
def test_the_programs_precision_settings_change_no_batch(shared, torch_only, route):
    """TF32 and its like round only matrix products and convolutions, so collation has none."""
    if route == "gpu":
        torch_only()
    expected, precision = epoch(shared.open(), augment=True), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            assert epoch(shared.open(), augment=True) == expected
    finally:
        torch.set_float32_matmul_precision(precision)
    with profile(activities=[ProfilerActivity.CPU]) as ran:
        shared.open().batch("train", range(20), augment=True)
    assert not [event.key for event in ran.key_averages() if re.search(r"::(\w*mm|\w*mv|conv\w*)$", event.key)]


def test_threads_change_no_batch(shared):
    assert epoch(shared.open(), augment=True, threads=3) == epoch(shared.open(), augment=True)


@needs_cuda
@both_ways
@each_route
@pytest.mark.parametrize("threads", [0, 2])
def test_a_gpu_gives_the_same_batches(shared, augment, budget, threads):
    batch = shared.open().batch("train", [0], augment=augment, device="cuda")
    assert all(value.is_cuda for value in batch.values() if isinstance(value, torch.Tensor))
    assert exact_keys(shared, augment, device="cuda", device_budget=budget, threads=threads) == exact_keys(
        shared, augment
    )
