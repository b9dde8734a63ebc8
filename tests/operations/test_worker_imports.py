"""Workers import only what their shards need."""

import sys
from pathlib import Path

import pytest

from batchmill.cache.manifest import find_manifest
from batchmill.ops import gpu_drivers
from batchmill.pipeline.targets.versions import substance
from batchmill.registry import find_kind, kind_names
from tests.processes import failed_flow, run, run_flow, worker_preload
from tests.support import build
from tests.text import data

# After each shard, the worker lists its modules in a file of its own.
LISTING = """
import os, sys
from batchmill.pipeline import jobs, worker

def run(job):
    receipt = jobs.run_job(job)
    with open(f"{folder}/{{os.getpid()}}.modules", "w") as file:
        file.write(" ".join(sys.modules))
    return receipt

worker.run_job = run
"""


def test_no_examples_worker_imports_torch_or_transformers_and_the_caches_are_the_same(tmp_path, prefect_url):
    listing = worker_preload(tmp_path, LISTING.format(folder=tmp_path))
    arguments = ("--out", tmp_path / "flow", "--workers", 1, "--device", "cpu")
    datasets = run_flow(*arguments, PREFECT_API_URL=prefect_url, **listing)
    (listed,) = tmp_path.glob("*.modules")
    modules = set(listed.read_text().split())
    assert "batchmill.kinds.text.framing" in modules
    assert modules.isdisjoint({"torch", "transformers", "prefect"})

    for kind, dataset in zip(kind_names(), datasets, strict=True):
        here = build(find_kind(kind).example, tmp_path / "here")
        assert substance(find_manifest(here.path)) == substance(find_manifest(Path(dataset["path"])))


def test_a_fault_in_the_side_process_is_told_as_anywhere(tmp_path, prefect_url):
    recipe = data.write(tmp_path / "films", {"train.tsv": data.tsv(*data.FILMS)}, tokenizer="broken")
    (folder := recipe.with_name("broken")).mkdir()
    (folder / "tokenizer.json").write_text("{")
    said = failed_flow(recipe, "--out", tmp_path / "out", "--workers", 1, PREFECT_API_URL=prefect_url)
    assert f"Transformers cannot load {folder}" in said


def test_the_side_process_hides_torch_and_is_replaced_when_it_dies():
    code = """
import importlib.util, os
from functools import partial
from batchmill.pipeline.side_process import attempt
first = attempt(os.getpid)
print(first != os.getpid(), attempt(partial(importlib.util.find_spec, "torch")), attempt(partial(print, "noise")))
print(attempt(partial(int, "x")), attempt(os.getpid) == first)
print(attempt(partial(os._exit, 1)), attempt(os.getpid) not in (None, first))
"""
    assert run([sys.executable, "-c", code]).stdout.splitlines() == ["True None None", "None True", "None True"]


@pytest.mark.parametrize("sign", [None, "a device file", "the driver's library"])
def test_torch_is_asked_wherever_there_is_a_sign_of_a_gpu(tmp_path, monkeypatch, sign):
    monkeypatch.setattr(gpu_drivers, "sys", type("WithoutTorch", (), {"modules": {}}))
    monkeypatch.setattr(gpu_drivers, "_DEVICE_FILES", [tmp_path if sign == "a device file" else tmp_path / "none"])
    monkeypatch.setattr(gpu_drivers, "_CUDA_DRIVER", None if sign == "the driver's library" else "libnone.so")
    assert gpu_drivers.may_have_gpu() == bool(sign)


def test_auto_imports_no_torch_on_a_machine_without_a_driver(tmp_path):
    recipe = data.write(tmp_path / "films", {"train.tsv": data.tsv(*data.FILMS)}, tokenizer="space")
    code = """
import sys, batchmill
from batchmill.ops.gpu_drivers import may_have_gpu
from batchmill.pipeline.worker import has_gpu
has_driver = may_have_gpu()
has_gpu("auto")
batchmill.build(*sys.argv[1:])
print(has_driver == ("torch" in sys.modules))
"""
    result = run([sys.executable, "-c", code, recipe, tmp_path / "out"])
    assert result.stdout == "True\n", result.stderr
