"""Cleaning through Prefect and Dask."""

import shutil

import batchmill
from batchmill.cache.manifest import find_manifest
from tests.dask_processes import scheduler_in, worker_of
from tests.prefect_api import artifacts, table_rows, task_runs
from tests.processes import failed_flow, run_flow, worker_preload
from tests.text.data import tsv, write

SCRIPT = "import words\ndef tidy(row):\n    return None if row['text'] == words.SPAM else row\n"
TABLE = tsv(("text", "label"), ("spam", 0), *((f"film {n % 30}", n % 2) for n in range(40)))
# To a worker with this, the script's folder is not there.
BLIND = """
import sys
def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith({folder!r}):
        raise FileNotFoundError(2, "No such file or directory", arguments[0])
sys.addaudithook(refuse)
import os
os.access = lambda path, mode, real=os.access: not str(path).startswith({folder!r}) and real(path, mode)
"""


def test_the_digest_is_the_same_anywhere_and_a_fault_is_not_retried(tmp_path, prefect_url):
    files = {"train.tsv": TABLE, "code/clean.py": SCRIPT, "code/words.py": "SPAM = 'spam'"}
    keys = {"transform": "code/clean.py:tidy", "transform_files": ["code/words.py"], "dedup": "near"}
    recipe = write(tmp_path / "films", files, **keys)
    digest = batchmill.build(recipe, tmp_path / "here").digest

    (local,) = run_flow(recipe, "--out", tmp_path / "out", "--workers", 1, PREFECT_API_URL=prefect_url)
    run = find_manifest(tmp_path / "out/films").lineage.prefect_run
    shown = {artifact["key"]: artifact["data"] for artifact in artifacts(prefect_url, run)}
    assert local["digest"] == digest and ["30", "10"] in [row[2:] for row in table_rows(shown["films-cleaning"])]
    assert "a near duplicate of" in shown["films-dropped"] and "transform train" in task_runs(prefect_url, run)

    shutil.rmtree(tmp_path / "out")
    blind = worker_preload(tmp_path, BLIND.format(folder=str(tmp_path / "films/code")))
    with scheduler_in(tmp_path) as client, worker_of(client, tmp_path, "far", "--no-nanny", **blind):
        arguments = recipe, "--out", tmp_path / "out", "--scheduler", client.scheduler.address
        (far,) = run_flow(*arguments, PREFECT_API_URL=prefect_url)
        (tmp_path / "films/code/clean.py").write_text("def tidy(row):\n    raise TimeoutError('late')\n")
        said = failed_flow(*arguments, PREFECT_API_URL=prefect_url)
    assert far["digest"] == digest == batchmill.open(tmp_path / "out/films").digest
    assert "train.tsv, line 2" in said and 'films/code/clean.py", line 2' in said and "trying again" not in said
