"""A forked child has none of its parent's threads, and goes on without them."""

import multiprocessing
import threading
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

import batchmill
from batchmill.kind import Kind
from batchmill.kinds.image_text import features
from batchmill.registry import find_kind
from batchmill.storage.forks import thread_lock
from tests.support import epoch, needs_cuda, plain

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

HUNG_SECONDS = 60


def in_child(function):
    """What the function gives in a forked child."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(function()))
    child.start()
    writer.close()
    try:
        assert reader.poll(HUNG_SECONDS), "the child hangs"
        return reader.recv()
    finally:
        child.kill()
        child.join()


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return batchmill.build(find_kind("image_text").example, tmp_path_factory.mktemp("images"), device="cpu")


@pytest.mark.parametrize("taken", [0, 1, 4, 99])
@pytest.mark.parametrize(
    "options",
    [{}, {"bucket": True, "drop_last": True}, {"rank": 2, "world_size": 3, "pad": False}, {"device_budget": 1 << 20}],
)
def test_a_threaded_iterator_goes_on_in_the_child_and_in_the_parent(cache, taken, options):
    def rest(loader, batches):
        return [(plain(batch), loader.positions, loader.state_dict()) for batch in batches], loader.state_dict()

    def begun(threads):
        loader = cache.loader("train", 10, shuffle=True, augment=True, threads=threads, **options)
        batches = iter(loader)
        list(islice(batches, min(taken, len(loader))))
        return loader, batches

    threaded = begun(2)
    assert in_child(lambda: rest(*threaded)) == rest(*threaded) == rest(*begun(0))


def test_a_batch_that_was_half_made_at_the_fork_is_made_anew(cache):
    own, changed, forked = batchmill.open(cache.path), threading.Event(), threading.Event()

    def collate(request):
        request.rows["ids.lengths"] += 1000  # in place, so a second try on the same rows would show
        if request.positions[0] == 100 and not multiprocessing.parent_process():
            changed.set()
            forked.wait(HUNG_SECONDS)
        return {"thousands": request.rows["ids.lengths"] // 1000}

    own._contents.kind = Kind(own._contents.kind.recipe, collate=collate, padded=True, in_bulk=lambda *_: None)
    batches = iter(own.loader("train", 100, threads=1))
    next(batches)
    assert changed.wait(HUNG_SECONDS)
    try:
        assert in_child(lambda: [batch["thousands"].tolist() for batch in batches]) == [[1] * 100, [1] * 3]
    finally:
        forked.set()


def test_locks_that_were_held_at_the_fork_are_free_in_the_child(images, monkeypatch):
    def work():
        photo = next(find_kind("image_text").example.rglob("*.png")).read_bytes()
        return epoch(images, "train", device_budget=1 << 20), features.decode_image(
            photo, False, False, False
        ).image.size

    monkeypatch.setattr("batchmill.ops.buffers.SMALLEST", 1)
    expected = work()
    with thread_lock("buffers"), thread_lock("residents"), thread_lock("truncated images"):
        assert in_child(work) == expected


def test_data_loader_workers_may_be_forked_beside_a_threaded_loader(images, monkeypatch):
    monkeypatch.setattr("batchmill.ops.buffers.SMALLEST", 1)
    busy = iter(images.loader("train", 2, augment=True, threads=2))
    next(busy)
    with thread_lock("buffers"):
        options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": HUNG_SECONDS}
        batches = iter(DataLoader(images.dataset("train", augment=True), 64, **options))
    assert list(map(plain, batches)) == epoch(images, "train", augment=True)


def test_a_child_may_use_torchs_threads_after_the_parent_has(images):
    def work():
        return epoch(images, "train", augment=True), torch.ones(1 << 20).sum().item(), torch.get_num_threads()

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = work()
        assert in_child(work) == work() == expected
    finally:
        torch.set_num_threads(before)


@needs_cuda
@pytest.mark.parametrize("threads", [0, 2])
def test_an_iterator_on_a_gpu_raises_in_the_child(cache, threads):
    def message():
        with pytest.raises(RuntimeError) as error:
            next(batches)
        return str(error.value)

    batches = iter(cache.loader("train", 10, device="cuda", threads=threads))
    next(batches)
    assert "CUDA" in in_child(message)
