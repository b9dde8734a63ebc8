"""Many files through Prefect and Dask."""

import os

import pytest

import batchmill
from tests.processes import run_flow, worker_preload
from tests.support import build
from tests.tables.test_file_groups import write_plain, write_recipe

FILES = 600
# Each worker leaves a mark as it starts, and one for each file that it hashes in a scan.
PRELOAD = """
from pathlib import Path
from batchmill.sources import folders, span_scan

marks = Path({marks!r})
(marks / "started").touch()

def marking(function):
    def marked(path, *arguments):
        (marks / Path(path).name).touch()
        return function(path, *arguments)
    return marked

folders.digest_file = marking(folders.digest_file)
span_scan.raw_lines = marking(span_scan.raw_lines)
"""


@pytest.mark.slow
def test_workers_hash_the_files_and_touched_files_start_no_cluster(tmp_path, prefect_url):
    write_plain(tmp_path, FILES)
    (tmp_path / "in/large.csv").write_text("text,label,unused\n" + f"wide,pos,{'x' * (1 << 20)}\n" * 9)
    recipe = write_recipe(tmp_path)
    (marks := tmp_path / "marks").mkdir()
    environment = worker_preload(tmp_path, PRELOAD.format(marks=str(marks)))
    arguments = [recipe, "--out", tmp_path / "out", "--workers", 1, "--device", "cpu"]

    run_flow(*arguments, **environment)
    assert {mark.name for mark in marks.iterdir()} == {"started", "large.csv", *(f"{n:03}.csv" for n in range(FILES))}
    cache = batchmill.open(tmp_path / "out/rows", verify=True)
    in_process = build(recipe, tmp_path / "alone")
    assert cache.digest == in_process.digest
    assert max(stage.built for stage in in_process.stages) < 20
    assert cache.trace("train", 6 * 500 + 1) == [{"file": f"{tmp_path}/in/500.csv", "line": 3}]

    (marks / "started").unlink()
    for file in (tmp_path / "in").iterdir():
        os.utime(file)
    run_flow(*arguments, **environment)
    assert not (marks / "started").exists()
