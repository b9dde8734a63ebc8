"""What a second Dask worker gains."""

import os
import shutil
from functools import partial

import batchmill
from benchmarks.processes import call_apart, time_python
from benchmarks.results import Result, Target, Turn, ratio, require_same
from benchmarks.settings import Settings
from benchmarks.turns import take_turns
from benchmarks.tweets import write_tweets

ROWS = 540_000
BUDGET_SECONDS = 200
LONG_SECONDS = 60  # the target is for builds that take at least this long
SLOWER_TOKENIZER = "google-t5/t5-small"  # with BERT's or GPT-2's, a minute would take several times the rows


def run(settings: Settings) -> list[Result]:
    from flows.server import temporary_server  # Prefect reads the environment on import

    rows = settings.sized(ROWS, 1000)
    folder = settings.folder / "tweets"
    out = settings.folder / "out"
    call_apart(write_tweets, folder, rows, "classification", SLOWER_TOKENIZER)
    digests: dict[str, object] = {}

    def build(workers: str, url: str) -> Turn:
        command = ["-m", "flows.build_all", str(folder), "--out", str(out), "--workers", workers, "--device", "cpu"]
        turn = time_python(command, settings.folder, os.environ | {"PREFECT_API_URL": url})
        digests[workers] = batchmill.open(out / folder.name).digest
        shutil.rmtree(out)
        return turn

    with temporary_server() as url:
        sides = {"one worker": partial(build, "1", url), "two workers": partial(build, "2", url)}
        one, two = take_turns(sides, "wall s", settings.turns, settings.budget(BUDGET_SECONDS))
    require_same("caches", digests)
    work = f"A first build of {rows:,} rows with T5's tokenizer, start-up included. The caches are equal."
    if min(one.values) < LONG_SECONDS:
        work += " The target is for builds of a minute or more, and this one was shorter: raise --scale."
    return [Result(work, [one, two], [ratio("two workers: speed against one", one, two, Target("at least", 1.7))])]
