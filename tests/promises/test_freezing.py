"""Frozen epochs are the loader's batches, in files that need no batchmill."""

import re
from pathlib import Path

import pytest

import batchmill
from batchmill.api import freezing
from batchmill.cache.manifest import find_manifest
from batchmill.loading.state import STREAMS_VERSION
from batchmill.pipeline.verifying import audit
from tests.processes import run_flow
from tests.support import built_by_step, flip_bit, needs_cuda, plain

DOC = Path(__file__).parents[2] / "docs" / "training.md"


@pytest.fixture(scope="module")
def frozen_epoch():
    """The reader that the manual prints."""
    (code,) = [
        block for block in re.findall(r"```python\n(.*?)```", DOC.read_text(), re.DOTALL) if "safe_open" in block
    ]
    assert "batchmill" not in code
    exec(code, names := {})
    return names["frozen_epoch"]


def freeze(own, epochs, split="train"):
    recipe = own.recipe.read_text().partition("[freeze]")[0]
    own.recipe.write_text(f'{recipe}[freeze]\nsplit = "{split}"\nbatch_size = 70\nepochs = {epochs}\nseed = 3\n')


def assert_frozen(own, frozen_epoch, epochs):
    loader = own.open().loader("train", 70, shuffle=True, augment=True, seed=3)
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        assert list(map(plain, frozen_epoch(own.path, epoch))) == list(map(plain, loader))


def test_frozen_epochs_equal_the_loaders_and_only_new_ones_are_built(own, frozen_epoch, monkeypatch, caplog):
    monkeypatch.setattr(freezing, "FILE_BATCHES", 4)
    freeze(own, 2)
    assert own.rebuild().digest == own.summary.digest
    assert "batch frozen will write about" in caplog.text
    freeze(own, 3)
    built, files = built_by_step(own.rebuild()), find_manifest(own.path).frozen[2]
    assert built == {"batch": len(files)} and len(files) > 1
    assert_frozen(own, frozen_epoch, 3)

    flip_bit(own.path / files[0].path)
    assert len(audit(own.path)[1]) == 1
    assert built_by_step(own.rebuild()) == {"batch": 1}
    own.subject.edit(own.folder)
    own.recipe.write_text(own.recipe.read_text() + own.subject.augment)
    own.rebuild()
    assert_frozen(own, frozen_epoch, 3)


@pytest.mark.parametrize("shared", ["text masked"], indirect=True)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_flow_freezes_on_its_workers_and_follows_augment(own, frozen_epoch, prefect_url, device):
    freeze(own, 1)
    own.rebuild()
    own.recipe.write_text(own.recipe.read_text() + own.subject.augment)
    run_flow(own.recipe, "--out", own.out, "--workers", 1, "--device", device, PREFECT_API_URL=prefect_url)
    assert_frozen(own, frozen_epoch, 1)


@pytest.mark.parametrize("shared", ["text masked"], indirect=True)
def test_epochs_frozen_before_a_correction_are_made_again(own, monkeypatch):
    freeze(own, 1)
    with monkeypatch.context() as earlier:
        earlier.setattr(freezing, "VERSION", STREAMS_VERSION)
        own.rebuild()
    stages = own.rebuild().stages
    assert {stage.name for stage in stages if stage.built} == {freezing.SIZE, freezing.FROZEN}


def test_an_unknown_split_fails_at_once(own):
    freeze(own, 1, "trian")
    with pytest.raises(batchmill.InputError, match="did you mean `train`"):
        own.rebuild()
