import os
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import batchmill
from tests.support import build, built_by_step, change_lines
from tests.text import subject

ROWS = 250


def receipts(out):
    return set((out / ".store/receipts").glob("*/*.json"))


@dataclass(frozen=True)
class Scene:
    """A good cache, and data that has changed since, so that several shards of each step are left to build."""

    recipe: Path
    out: Path
    last_good: str
    known: set
    digest: str  # of a clean build of the changed data
    to_build: int

    @property
    def arguments(self):
        return self.recipe, "--out", self.out

    def opened(self):
        return batchmill.open(self.out / "train", verify=True).digest

    def finished(self):
        return len(receipts(self.out) - self.known)

    def recover(self):
        """The next run reuses every finished shard, and ends with a clean build's digest."""
        left = self.to_build - self.finished()
        summary = build(self.recipe, self.out)
        assert sum(built_by_step(summary).values()) == left
        assert self.opened() == summary.digest == self.digest


@pytest.fixture
def home(tmp_path, prefect_url):
    """A Prefect home of its own, so that schedules stay out of other tests. Copying a database beats making one."""
    (folder := tmp_path / "prefect home").mkdir()
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        database.execute("VACUUM INTO ?", [str(folder / "prefect.db")])
    with closing(sqlite3.connect(folder / "prefect.db", isolation_level=None)) as copy:
        copy.execute("PRAGMA foreign_keys = ON")
        for table in ("flow_run", "deployment"):  # earlier tests may have left some
            copy.execute(f"DELETE FROM {table}")
    return {"PREFECT_HOME": str(folder)}


@pytest.fixture
def scene(first_scene, tmp_path):
    """A copy to change. As in a build, the copies of a cache's parts are links to those of the store."""
    root = first_scene.out.parent
    subprocess.run(["cp", "-a", root / "data", root / "out", tmp_path], check=True)
    known = {tmp_path / receipt.relative_to(root) for receipt in first_scene.known}
    return replace(first_scene, recipe=tmp_path / "data/recipe.toml", out=tmp_path / "out", known=known)


@pytest.fixture(scope="session")
def first_scene(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("scene")
    recipe, out = subject.write_words(tmp_path / "data"), tmp_path / "out"
    table = change_lines(recipe.with_name("train.tsv"), lambda lines: lines.__delitem__(slice(ROWS, None)))
    last_good = build(recipe, out).digest
    table.write_text(table.read_text().replace("trout", "perch"))
    digest, known = build(recipe, tmp_path / "clean").digest, receipts(out)
    to_build = len({file.name for file in receipts(tmp_path / "clean")} - {file.name for file in known})
    return Scene(recipe, out, last_good, known, digest, to_build)
