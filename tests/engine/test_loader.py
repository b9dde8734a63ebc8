import numpy as np
import pytest
import torch

import batchmill
from batchmill.loading import loader as loader_module
from tests.graph_qa import data

COUNT = 23


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return data.cache_of(tmp_path_factory.mktemp("loader"), [data.question(str(number)) for number in range(COUNT)])


def numbers(loader):
    batches = [list(map(int, batch["qids"])) for batch in loader]
    assert len(batches) == len(loader)
    return batches


def order(loader):
    return [number for batch in numbers(loader) for number in batch]


def test_file_order_and_the_last_batch(cache):
    assert order(cache.loader("dev", 10)) == list(range(COUNT))
    assert list(map(len, numbers(cache.loader("dev", 10)))) == [10, 10, 3]
    assert order(cache.loader("dev", 10, drop_last=True)) == list(range(20))


def test_each_seed_and_epoch_has_its_own_order(cache, monkeypatch):
    loader = cache.loader("dev", 4, shuffle=True)
    first = order(loader)
    assert sorted(first) == list(range(COUNT)) != first == order(loader)
    monkeypatch.setattr(loader_module, "ORDER_BLOCK", 6)
    assert order(loader) == first
    loader.set_epoch(1)
    assert first != order(loader) != order(cache.loader("dev", 4, shuffle=True, seed=1)) != first


@pytest.mark.parametrize("world_size", [2, 5, 23, 50])
def test_ranks_take_turns_and_the_order_starts_over_to_even_them(cache, world_size):
    alone = order(cache.loader("dev", 4, shuffle=True))
    padded = (alone * 3)[: -(-COUNT // world_size) * world_size]
    for rank in range(world_size):
        assert order(cache.loader("dev", 4, shuffle=True, rank=rank, world_size=world_size)) == padded[rank::world_size]


def test_the_rank_comes_from_torch_distributed_before_the_environment(cache, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "12")
    assert order(cache.loader("dev")) == [1, 13]
    assert order(cache.loader("dev", world_size=1)) == list(range(COUNT))
    torch.distributed.init_process_group("fake", rank=3, world_size=10)
    try:
        assert order(cache.loader("dev")) == [3, 13, 0]
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, 'no split "val"; it has dev'),
        ({"batch_size": 0}, "`batch_size` should be a whole number from 1 to .*, not 0"),
        ({"batch_size": 2.5}, "`batch_size` should be a whole number"),
        ({"batch_size": 24, "drop_last": True}, "leaves no batch.*from 1 to 23"),
        ({"rank": 2, "world_size": 2}, "`rank` should be a whole number from 0 to 1"),
        ({"world_size": 2}, "no rank is set"),
        ({"seed": -1}, "`seed` should be"),
        ({"device": "gpu"}, "should be auto, cpu, cuda"),
        ({"device": "cuda:99"}, "GPUs here"),
        ({"augment": "yes"}, "`augment` should be True, False or a dict"),
        ({"augment": {"mask_porb": 0}}, "did you mean `mask_prob`"),
        ({"augment": {"mask_prob": 15}}, "`mask_prob` should be less than or equal to 1"),
    ],
)
def test_wrong_options_fail_when_the_loader_is_made(cache, options, message):
    with pytest.raises(batchmill.InputError, match=message):
        cache.loader(**{"split": "dev"} | options)


def test_positions_in_any_form_and_order(cache):
    for positions in ([7, 2, 7], (7, 2, 7), np.array([7, 2, 7], np.uint8), torch.tensor([7, 2, 7])):
        assert cache.batch("dev", positions)["qids"] == ["7", "2", "7"]


@pytest.mark.parametrize("positions", [[23], [-1], [], [1.5], [True], 3, [[1]]])
def test_wrong_positions(cache, positions):
    with pytest.raises(batchmill.InputError, match="positions 0 to 22"):
        cache.batch("dev", positions)
