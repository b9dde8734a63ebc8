"""Nothing is redone, and nothing stale is served."""

import shutil

import pytest

import batchmill
from batchmill.registry import find_kind, kind_names
from tests.processes import modules_after
from tests.support import build, built_by_step, epoch, needs_cuda, snapshot


def test_the_data_has_several_shards(shared):
    assert max(stage.built for stage in shared.summary.stages if stage.step == shared.subject.sharded_step) >= 4


def test_a_second_run_builds_and_writes_nothing(own):
    before = snapshot(own.path)
    assert not built_by_step(own.rebuild())
    assert snapshot(own.path) == before


def test_touching_the_inputs_builds_nothing(own):
    for file in own.folder.rglob("*"):
        file.touch()
    assert not built_by_step(own.rebuild())


def test_moving_the_inputs_builds_nothing_and_origins_follow(own, tmp_path):
    moved = shutil.move(own.folder, str(tmp_path / "elsewhere" / own.folder.name))
    again = build(tmp_path / moved / own.recipe.name, own.out)
    assert not built_by_step(again)
    assert again.digest == own.summary.digest
    assert all(origin["file"].startswith(moved) for origin in own.open().trace("train", 0))


def test_an_edit_redoes_one_or_two_shards_and_equals_a_clean_build(own, tmp_path):
    own.subject.edit(own.folder)
    again = own.rebuild()
    built = built_by_step(again)
    assert built[own.subject.sharded_step] in (1, 2)
    assert all(stage.built <= 2 for stage in again.stages)
    assert not any(built[step] for step in own.subject.untouched_by_edit)
    assert own.summary.digest != again.digest == build(own.recipe, tmp_path / "clean").digest


def test_an_insertion_redoes_one_or_two_shards_and_no_origin_is_stale(own, tmp_path):
    last = own.summary.samples["train"] - 1
    before = own.open().trace("train", last)
    own.subject.insert(own.folder)
    again = own.rebuild()
    assert all(stage.built <= 2 for stage in again.stages)
    clean = batchmill.build(own.recipe, tmp_path / "clean")
    assert again.digest == clean.digest
    assert before != own.open().trace("train", last + 1) == clean.trace("train", last + 1)


def test_changing_augment_rebuilds_no_data_but_takes_effect(own):
    if not own.subject.augment:
        pytest.skip("this kind draws nothing")
    before = epoch(own.open(), augment=True)
    own.recipe.write_text(own.recipe.read_text() + own.subject.augment)
    again = own.rebuild()
    assert not built_by_step(again)
    assert again.digest == own.summary.digest
    assert epoch(own.open(), augment=True) != before


def test_a_build_never_writes_to_its_inputs(shared, tmp_path):
    before = snapshot(shared.folder)
    build(shared.recipe, tmp_path)
    assert snapshot(shared.folder) == before


def test_the_gpus_code_path_gives_the_same_bytes(shared, tmp_path, torch_only):
    torch_only()
    assert build(shared.recipe, tmp_path).digest == shared.summary.digest


@needs_cuda
def test_a_gpu_gives_the_same_bytes(shared, tmp_path):
    assert build(shared.recipe, tmp_path, "cuda").digest == shared.summary.digest


@pytest.mark.slow
def test_a_cached_build_imports_nothing_heavy(own):
    modules = modules_after("import batchmill; batchmill.build(*sys.argv[1:])", own.recipe, own.out)
    assert "batchmill" in modules
    assert not modules & {"torch", "transformers", "prefect", "dask", "distributed"}


@pytest.mark.parametrize("kind", kind_names())
def test_the_bundled_example_builds_and_serves(kind, tmp_path):
    cache = batchmill.build(find_kind(kind).example, tmp_path)
    assert cache.path.name == kind
    assert all(epoch(cache, split, augment=True) for split in cache.splits)
