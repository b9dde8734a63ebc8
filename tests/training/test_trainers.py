"""`cache.dataset` under DataLoader, and the scripts in `examples/`."""

import importlib
import os
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch.utils.data import DataLoader

import batchmill
from batchmill.loading.dataset import Dataset
from tests.processes import run
from tests.support import plain

EXAMPLES = Path(__file__).parents[2] / "examples"
WORKERS = [
    {},
    {"num_workers": 1, "multiprocessing_context": "fork"},
    {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True},
    {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
]


@pytest.mark.parametrize("workers", WORKERS, ids=["none", "forked", "forked to persist", "spawned to persist"])
@pytest.mark.slow
def test_a_data_loader_gives_the_loaders_batches_in_each_epoch(cache, workers):
    dataset = pickle.loads(pickle.dumps(cache.dataset("train", augment=True, seed=3)))
    theirs, ours = (
        DataLoader(dataset, 50, collate_fn=dataset.collate, **workers),
        cache.loader("train", 50, augment=True, seed=3),
    )
    for epoch in (0, 4):
        dataset.set_epoch(epoch)
        ours.set_epoch(epoch)
        assert list(map(plain, theirs)) == list(map(plain, ours))


def test_items_know_their_dataset(cache):
    train, fixed = cache.dataset("train", augment=True), cache.dataset("train")
    expected = plain(cache.batch("train", [0, 1]))
    assert plain(train.collate([fixed[0], fixed[1]])) == plain(next(iter(DataLoader(fixed, 2)))) == expected
    with pytest.raises(batchmill.InputError, match="items of the same"):
        train.collate([train[0], fixed[1]])
    with pytest.raises(IndexError):
        train[len(train)]


@pytest.mark.parametrize(("augment", "warnings"), [(True, 1), (False, 0)])
def test_a_forgotten_set_epoch_gets_one_warning(cache, caplog, augment, warnings):
    loader = DataLoader(cache.dataset("train", augment=augment), 50, shuffle=True)
    list(loader)
    assert "set_epoch" not in caplog.text
    list(loader), list(loader)
    assert caplog.text.count("set_epoch") == warnings


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", ["plain_loop", "with_trainer", "with_lightning"])
@pytest.mark.slow
def test_an_example_trains_with_new_draws_in_each_epoch(cache, monkeypatch, tmp_path, script):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    epochs, batch = set(), Dataset._batch
    monkeypatch.setattr(Dataset, "_batch", lambda self, rows: epochs.add(int(self._shared[0])) or batch(self, rows))
    losses = importlib.import_module(script).train(str(cache.path), epochs=3)
    assert len(losses) == 3 and losses[-1] < 0.9 * losses[0]
    assert epochs == (set() if script == "plain_loop" else {0, 1, 2})


def test_the_examples_recipe_builds(tmp_path):
    assert "labels" in batchmill.build(EXAMPLES, tmp_path).batch("train", [0])


def torchrun(cache, checkpoint):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = ["--master-addr", "127.0.0.1", "--master-port", str(free.getsockname()[1]), "--nproc-per-node", "2"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *place,
        EXAMPLES / "with_torchrun.py",
        cache.path,
        checkpoint,
    ]


@pytest.mark.slow
def test_a_killed_torchrun_job_resumes_to_the_same_weights(cache, tmp_path):
    broken, unbroken = tmp_path / "broken.pt", tmp_path / "unbroken.pt"
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    job, deadline = (
        psutil.Popen(torchrun(cache, broken), env=os.environ | loopback, stderr=subprocess.DEVNULL),
        time.monotonic() + 200,
    )
    while not broken.exists() and job.poll() is None and time.monotonic() < deadline:
        time.sleep(0.002)
    for process in [*job.children(recursive=True), job]:
        process.kill()
    job.wait()
    assert 0 < torch.load(broken)["loader"]["cursor"] < 203

    for checkpoint in (broken, unbroken):
        result = run(torchrun(cache, checkpoint), **loopback)
        assert result.returncode == 0, result.stderr
    resumed, expected = torch.load(broken), torch.load(unbroken)
    assert resumed["loader"] == expected["loader"] and resumed["loader"]["epoch"] == 2
    assert plain(resumed["model"]) == plain(expected["model"])
