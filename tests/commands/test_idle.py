"""A run with nothing to do starts no server, and one with anything to do is never taken for such a run."""

import json
import shutil
import sys
from contextlib import ExitStack

import pytest

from batchmill.api.up_to_date import WorkToDo, confirm_up_to_date
from batchmill.cache.manifest import find_manifest
from batchmill.pipeline.destination import Destination, cache_lock
from batchmill.sources import inputs
from batchmill.storage.locks import locked
from flows.idle_run import finish_if_idle
from flows.watching import Watcher
from tests.prefect_api import ask
from tests.processes import eventually, flow_command, lineage_to, run, started
from tests.support import build, change_lines, flip_bit, snapshot, write_files
from tests.text import data

TELLING_MODULES = """
import atexit, sys
from flows.cli import main
atexit.register(lambda: open("modules", "w").write(" ".join(sys.modules)))
main()
"""
URL = "http://127.0.0.1:1/api"  # only read from the settings, and never called
PROFILES = f'[profiles.far]\nPREFECT_API_URL = "{URL}"\n[profiles.near]\nPREFECT_LOGGING_LEVEL = "INFO"\n'


def built_films(root, name="films", **keys):
    """Its one bad row gives it a note."""
    table = data.tsv(*data.FILMS) + "no label\t\n"
    recipe = data.write(root / name, {"train.tsv": table}, **{"max_bad_rows": 0.5} | keys)
    build(recipe, root / "caches")
    return recipe


def is_idle(root, *recipes):
    return finish_if_idle(recipes, Destination.of(root / "caches", None), "cpu", Watcher())


def test_it_says_what_a_build_says_and_imports_neither_prefect_nor_dask(tmp_path):
    recipes = [built_films(tmp_path, name) for name in ("one", "two")]
    for recipe in recipes:
        recipe.with_name("train.tsv").touch()
    events = tmp_path / "events"
    idle = run([sys.executable, "-c", TELLING_MODULES, "build", *recipes, "--json"], tmp_path, **lineage_to(events))
    here = run(flow_command(*recipes, "--json", "--in-process"), tmp_path)
    assert (idle.returncode, idle.stdout, idle.stderr) == (0, here.stdout, here.stderr)
    assert "bad row" in idle.stderr
    modules = set((tmp_path / "modules").read_text().split())
    assert "batchmill" in modules
    assert modules.isdisjoint({"prefect", "dask", "distributed", "torch", "flows.server"})
    sent = [json.loads(line) for line in events.read_text().splitlines()]
    assert [(event["job"]["name"], event["eventType"]) for event in sent] == [
        (f"build.{name}", state) for name in ("one", "two") for state in ("START", "COMPLETE")
    ]


def test_it_waits_for_another_build(tmp_path):
    recipe = built_films(tmp_path)
    with ExitStack() as other_build:
        other_build.enter_context(locked(cache_lock(tmp_path / "caches/films")))
        with started(flow_command(recipe), tmp_path) as job:
            eventually(lambda: "waiting for another build" in job.said())
            assert job.process.poll() is None
            other_build.close()
            assert job.process.wait(120) == 0


def damage_store(recipe):
    caches = recipe.parents[1] / "caches"
    flip_bit(next((caches / "two/parts").iterdir()))  # the store's file is the same one


CHANGES = {
    "a row": lambda recipe: change_lines(recipe.with_name("train.tsv"), lambda lines: lines.append("new\tpos\n")),
    "a key that no shard reads": lambda recipe: recipe.write_text(recipe.read_text().replace("0.5", "0.6")),
    "a stricter limit": lambda recipe: recipe.write_text(recipe.read_text().replace("0.5", "0.0")),
    "a broken recipe": lambda recipe: recipe.write_text("kind = "),
    "a missing input": lambda recipe: recipe.with_name("train.tsv").unlink(),
    "a damaged part": damage_store,
    "no cache": lambda recipe: shutil.rmtree(recipe.parents[1] / "caches/two"),
    "no store": lambda recipe: shutil.rmtree(recipe.parents[1] / "caches/.store"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_any_change_to_one_recipe_leaves_the_run_to_the_flow(tmp_path, monkeypatch, change):
    recipes = [built_films(tmp_path, name) for name in ("one", "two")]
    assert is_idle(tmp_path, *recipes)
    change(recipes[1])
    before = snapshot(tmp_path / "caches/two")
    for name, value in lineage_to(tmp_path / "events").items():
        monkeypatch.setenv(name, value)
    assert not is_idle(tmp_path, *recipes)
    assert snapshot(tmp_path / "caches/two") == before
    assert not (tmp_path / "events").exists()


def test_two_recipes_for_one_cache_are_left_to_the_flow(tmp_path):
    recipe = built_films(tmp_path)
    twin = shutil.copy(recipe, recipe.with_name("films.toml"))
    assert is_idle(tmp_path, twin)
    assert not is_idle(tmp_path, recipe, twin)


@pytest.mark.parametrize("settle_seconds", [-1, 3600], ids=["old enough for a note", "just written"])
def test_a_large_new_input_is_read_once(tmp_path, monkeypatch, settle_seconds):
    recipe = built_films(tmp_path)
    CHANGES["a row"](recipe)
    monkeypatch.setattr(inputs, "SENT_BYTES", 0)
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", settle_seconds)
    reads = []
    read = inputs._read_if_untouched
    monkeypatch.setattr(inputs, "_read_if_untouched", lambda path, *rest: reads.append(path.name) or read(path, *rest))
    with pytest.raises(WorkToDo):
        confirm_up_to_date(recipe, Destination.of(tmp_path / "caches", None), "cpu", lambda *_: None)
    build(recipe, tmp_path / "caches")
    assert reads == ["train.tsv"]


# For each: the files, the variables, whether a server is configured, and whether Prefect is imported to learn that.
SETTINGS = {
    "nothing": ({}, {}, False, False),
    "other tools' files": ({".env": "KEY=1", "pyproject.toml": "[tool.ruff]"}, {}, False, False),
    "another profile": ({"home/profiles.toml": f'active = "near"\n{PROFILES}'}, {}, False, False),
    "other settings": ({"prefect.toml": '[logging]\nlevel = "INFO"'}, {}, False, True),
    "a variable": ({}, {"PREFECT_API_URL": URL}, True, True),
    "in lower case": ({}, {"prefect_api_url": URL}, True, True),
    ".env": ({".env": f"export PREFECT_API_URL={URL}"}, {}, True, True),
    "prefect.toml": ({"prefect.toml": f'api.url = "{URL}"'}, {}, True, True),
    "pyproject.toml": ({"pyproject.toml": f'[tool.prefect.api]\nurl = "{URL}"'}, {}, True, True),
    "the active profile": ({"home/profiles.toml": f'active = "far"\n{PROFILES}'}, {}, True, True),
    "a chosen profile": ({"home/profiles.toml": PROFILES}, {"PREFECT_PROFILE": "far"}, True, True),
    "profiles elsewhere": ({"p.toml": f'active = "far"\n{PROFILES}'}, {"PREFECT_PROFILES_PATH": "p.toml"}, True, True),
}
ASKING = """
import sys
from flows.server_choice import has_configured_server
print(has_configured_server(), "prefect" in sys.modules)
from prefect.settings import get_current_settings
print(bool(get_current_settings().api.url))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("files", "variables", "has_server", "asks"), SETTINGS.values(), ids=SETTINGS)
def test_a_server_is_found_wherever_prefect_finds_it(tmp_path, files, variables, has_server, asks):
    (tmp_path / "home").mkdir()
    write_files(tmp_path, files)
    result = run([sys.executable, "-c", ASKING], tmp_path, PREFECT_HOME=str(tmp_path / "home"), **variables)
    assert result.stdout.split() == [str(has_server), str(asks), str(has_server)], result.stderr


def test_a_configured_server_records_it(tmp_path, prefect_url):
    recipe = built_films(tmp_path, "recorded though idle")
    (tmp_path / "prefect.toml").write_text(f'api.url = "{prefect_url}"')
    assert run(flow_command(recipe), tmp_path).returncode == 0
    named = {"flow_runs": {"name": {"any_": ["recorded though idle"]}}}
    assert [found["state_type"] for found in ask(prefect_url, "/flow_runs/filter", named)] == ["COMPLETED"]


@pytest.mark.usefixtures("prefect_url")  # which has made the database
def test_with_one_of_two_recipes_cached_all_is_said_once(tmp_path):
    recipes = [built_films(tmp_path, name) for name in ("one", "two")]
    CHANGES["a row"](recipes[1])
    result = run(flow_command(*recipes, "--workers", 1, "--json"), tmp_path, **lineage_to(tmp_path / "events"))
    assert result.returncode == 0, result.stderr
    datasets = json.loads(result.stdout)["datasets"]
    assert [any(stage["built"] for stage in dataset["stages"]) for dataset in datasets] == [False, True]
    assert find_manifest(tmp_path / "caches/two").lineage.prefect_run
    assert len((tmp_path / "events").read_text().splitlines()) == 4
    here = run(flow_command(*recipes, "--in-process"), tmp_path)
    assert sorted(result.stderr.splitlines()) == sorted(here.stderr.splitlines())


@pytest.mark.slow
def test_a_cache_in_a_bucket(tmp_path, bucket):
    recipe = built_films(tmp_path)
    destination = Destination.of(bucket.url, None)
    assert not finish_if_idle([recipe], destination, "cpu", Watcher())
    build(recipe, bucket.url)
    assert finish_if_idle([recipe], destination, "cpu", Watcher())
    CHANGES["a row"](recipe)
    assert not finish_if_idle([recipe], destination, "cpu", Watcher())
