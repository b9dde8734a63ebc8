"""What `auto` means, and GPUs that fail. Without a GPU, torch is made to list some, which then really do not work."""

import sys

import pytest
import torch

import batchmill
from batchmill.ops import gpus
from batchmill.ops.devices import find_device
from batchmill.pipeline import cpu_fallback, worker
from batchmill.registry import find_kind
from tests.processes import run
from tests.support import epoch, needs_cuda

without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPUs do not work")


@pytest.fixture
def listed(monkeypatch):
    """Four GPUs, and nothing known of them."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: pytest.fail("this would start CUDA"))
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    remembering = gpus._works, cpu_fallback._warn_once
    for function in remembering:
        function.cache_clear()
    yield
    for function in remembering:
        function.cache_clear()


@pytest.fixture
def passing(listed, monkeypatch):
    """They pass their trial."""
    monkeypatch.setattr(gpus, "_works", lambda gpu: True)


@pytest.mark.parametrize(
    ("local_rank", "selected", "expected"),
    [
        ("", None, "cuda"),
        ("-1", None, "cuda"),
        ("2", None, "cuda:2"),
        ("2", 0, "cuda:2"),
        ("5", None, "cuda:1"),
        ("2", 3, "cuda"),
    ],
)
def test_auto_is_the_selected_gpu_or_the_local_ranks(passing, monkeypatch, local_rank, selected, expected):
    monkeypatch.setenv("LOCAL_RANK", local_rank)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: selected is not None)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: selected)
    assert find_device("auto") == torch.device(expected)


@without_cuda
@pytest.mark.slow
def test_a_gpu_that_fails_its_trial_leaves_all_to_the_cpu(listed, tmp_path, caplog):
    example = find_kind("graph_qa").example
    cache = batchmill.build(example, tmp_path / "auto")
    assert cache.digest == batchmill.build(example, tmp_path / "cpu", device="cpu").digest
    assert epoch(cache, device="auto") == epoch(cache)
    assert not worker.has_gpu("auto") and not torch.cuda.is_initialized()
    assert caplog.text.count("cuda:0 cannot be used, so `auto` means the CPU: ") == 1
    assert "Error: " in caplog.text and "the GPU failed" not in caplog.text


@pytest.mark.slow
def test_the_trial_passes_on_a_device_that_works():
    assert gpus._fault_in_new_process(torch.device("cpu")) is None


@without_cuda
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a torch for CUDA, to raise CUDA's errors")
@pytest.mark.parametrize("kind", ["text", "graph_qa", "region_text", "visual_dialog", "image_text"])
def test_a_gpu_that_fails_later_leaves_its_shards_to_the_cpu_unless_it_was_named(passing, tmp_path, caplog, kind):
    example = find_kind(kind).example
    digest = batchmill.build(example, tmp_path / "auto").digest
    assert digest == batchmill.build(example, tmp_path / "cpu", device="cpu").digest
    assert caplog.text.count("the GPU failed") == 1
    with pytest.raises(RuntimeError):
        batchmill.build(example, tmp_path / "cuda", device="cuda")


def test_a_full_gpu_is_told_once_and_a_fault_of_the_shard_is_raised(passing, caplog):
    def compute(device):
        tried.append(device)
        if device == "auto":
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {len(tried)} GiB.")
        return device

    tried = []
    assert [cpu_fallback.on_gpu_or_cpu(compute, "auto") for _ in range(2)] == ["cpu", "cpu"]
    with pytest.raises(RuntimeError, match="must match"):
        cpu_fallback.on_gpu_or_cpu(lambda _: torch.ones(2) + torch.ones(3), "auto")
    assert tried == ["auto", "cpu"] * 2
    assert caplog.text.count("the GPU failed") == caplog.text.count("out of memory") == 1


@needs_cuda
def test_choosing_a_gpu_leaves_it_to_forked_children(cache):
    code = """import os, sys, batchmill
loader = batchmill.open(sys.argv[1]).loader("train", device="auto")
if not os.fork():
    print(next(iter(loader))["input_ids"].device.type, flush=True)
    os._exit(0)
os.wait()"""
    assert run([sys.executable, "-c", code, cache.path]).stdout == "cuda\n"


@needs_cuda
def test_later_epochs_reserve_no_more_of_the_gpu(cache):
    def reserved_after_an_epoch():
        for _ in cache.loader("train", 64, device="cuda", threads=2, device_budget=0):
            torch.cuda.synchronize()
        return torch.cuda.memory_reserved()

    reserved = [reserved_after_an_epoch() for _ in range(8)]
    assert reserved[-1] == reserved[2]
