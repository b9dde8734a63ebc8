"""`batchmill plan` names the cause of each redone stage. That it foretells the build is among the promises."""

import dataclasses
import json
import shutil
import time

import pytest

from batchmill.pipeline import keys
from batchmill.registry import find_kind
from tests.text import data


@pytest.fixture
def films(cli, tmp_path):
    recipe = data.write(tmp_path / "films", {name: data.tsv(*data.FILMS) for name in ("train.tsv", "dev.tsv")})
    recipe.with_name("dev.tsv").write_text(data.tsv(*data.FILMS[:3]))
    cli("build films --in-process")
    return recipe


def planned(cli, name="films"):
    """The changes, and the reason for each stage that will be built."""
    (dataset,) = json.loads(cli(f"plan {name} --json"))["datasets"]
    return dataset["changes"], {s["name"]: s["reason"] for s in dataset["stages"] if s["action"] == "build"}


def test_before_a_first_build_it_makes_no_folder(cli, tmp_path):
    assert cli("plan").count("not built yet\n") >= 5
    assert not list(tmp_path.iterdir())


def test_a_touched_or_moved_file_is_no_cause(cli, films, tmp_path):
    films.with_name("dev.tsv").touch()
    assert "films: nothing to redo; last built 20" in cli("plan films")
    (tmp_path / "moved").mkdir()
    shutil.move(films.parent, tmp_path / "moved/films")
    changes, reasons = planned(cli, "moved/films")
    assert [change.split()[0] for change in changes] == ["`splits.train.files`", "`splits.dev.files`"]
    assert not reasons


def test_a_changed_file_is_blamed_for_the_stage_that_reads_it(cli, films):
    (dev := films.with_name("dev.tsv")).write_text(data.tsv(*data.FILMS[:2]))
    assert planned(cli) == ([f"{dev} has changed"], {"index dev": f"{dev} has changed"})
    said = cli("plan films")
    assert "will build 1 of 1" in said
    assert "may build some" in said


def test_a_changed_setting_is_given_with_both_values(cli, films):
    films.write_text("min_count = 2\nmax_bad_rows = 0.5\n" + films.read_text())
    changes, reasons = planned(cli)
    assert sorted(changes) == ["`max_bad_rows` was 0.0, and is 0.5", "`min_count` was 1, and is 2"]
    assert reasons == {"vocab": "`min_count` was 1, and is 2"}


def test_a_new_library_and_a_new_version_of_a_stage(cli, tmp_path, monkeypatch):
    data.write(tmp_path / "films", {"train.tsv": data.tsv(*data.FILMS)}, tokenizer=data.TINY_BERT)
    cli("build films --in-process")
    installed, listed = keys.library_version, find_kind("text").plan
    for module in ("keys", "changes"):
        newer = lambda name: "99" if name == "transformers" else installed(name)  # noqa: E731
        monkeypatch.setattr(f"batchmill.pipeline.{module}.library_version", newer)

    def raised(kind, recipe, inputs):
        plan = listed(recipe, inputs)
        stages = [dataclasses.replace(one, version=99) if one.step == "index" else one for one in plan.stages]
        return dataclasses.replace(plan, stages=stages)

    monkeypatch.setattr(type(find_kind("text")), "plan", raised)
    assert planned(cli)[1] == {
        "tokenizer": f"transformers was {installed('transformers')}, and is 99",
        "index train": "batchmill's version of the stage was 3, and is 99",
    }


def test_results_that_have_left_the_store(cli, films, tmp_path):
    shutil.rmtree(tmp_path / "caches/.store/blobs")
    assert set(planned(cli)[1].values()) == {"its results are damaged, or no longer in the store"}


def test_a_changed_image_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("batchmill.sources.folders.SETTLE_SECONDS", 0)
    folder = shutil.copytree(find_kind("image_text").example, tmp_path / "photos")
    time.sleep(0.05)
    cli("build photos --in-process")
    image = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))[0]
    image.write_bytes(image.read_bytes() + b"\0")
    (reason,) = planned(cli, "photos")[1].values()
    assert reason.startswith(str(folder))
    assert reason.endswith(image.name)


def test_it_fails_where_the_build_is_known_to(cli, films):
    films.with_name("dev.tsv").write_text("text\tlabel\nlonely\n")
    cli("build films --in-process", 1)
    assert "dev.tsv, line 2" in cli("plan films", 1)
