"""A user's transform against `datasets.map`, and near duplicates against DataTrove's MinHash.

Only the index stages are run, since the peers do not tokenize here either.
"""

import json
import random
import re
import runpy
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import batchmill
from batchmill.api.building import start_build
from batchmill.cache.manifest import StageRecord
from batchmill.pipeline.build import FinishedJob
from batchmill.pipeline.destination import Destination
from batchmill.pipeline.jobs import run_job
from benchmarks.generated import write_text
from benchmarks.processes import call_apart, cpu_seconds, measure_apart
from benchmarks.real_text import paragraphs
from benchmarks.results import Figure, Ratio, Result, Target, ratio, require
from benchmarks.settings import Settings
from benchmarks.turns import take_turns

ROWS = 1_000_000
DOCUMENTS = 20_000
BUDGET_SECONDS = 60
SCRIPT = """
def tidy(row):
    return {"text": row["text"].strip().lower(), "label": row["label"]}
"""
TRANSFORM = 'transform = "clean.py:tidy"'


def write_recipe(folder: Path, file: str, *keys: str) -> None:
    (folder / "clean.py").write_text(SCRIPT)
    (folder / "recipe.toml").write_text("\n".join(['kind = "text"', *keys, "[splits.train]", f'files = "{file}"', ""]))


def run_index_stages(folder: Path) -> dict[str, StageRecord]:
    def execute(jobs: Any) -> Iterator[FinishedJob]:
        return (FinishedJob(job, run_job(job)) for job in jobs)

    with start_build(folder, Destination.of(folder / "out", None), "cpu") as build:
        stages = [stage for stage in build.plan.stages if stage.step == "index"]
        return {stage.name: build.run_stage(stage, execute, lambda *_: None) for stage in stages}


def time_ours(folder: Path) -> float:
    import batchmill.kinds.text.plan  # noqa: F401 (imports are not timed)

    shutil.rmtree(folder / "out", ignore_errors=True)
    start = cpu_seconds()
    run_index_stages(folder)
    return cpu_seconds() - start


def time_datasets(folder: Path, batched: bool) -> float:
    from datasets import Dataset

    tidy = runpy.run_path(str(folder / "clean.py"))["tidy"]

    def tidy_many(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        rows = [
            tidy({"text": text, "label": label}) for text, label in zip(columns["text"], columns["label"], strict=True)
        ]
        return {name: [row[name] for row in rows] for name in rows[0]}

    shutil.rmtree(folder / "datasets", ignore_errors=True)
    start = cpu_seconds()
    dataset = Dataset.from_csv(str(folder / "train.csv"), cache_dir=str(folder / "datasets"))
    mapped = dataset.map(tidy_many, batched=True) if batched else dataset.map(tidy)
    seconds = cpu_seconds() - start
    require(mapped[-1]["text"] == dataset[-1]["text"].lower(), "datasets did not apply the function")
    return seconds


def transforming(settings: Settings, folder: Path, rows: int) -> Result:
    write_recipe(folder, "train.csv", TRANSFORM)
    sides = {
        "batchmill": partial(measure_apart, time_ours, folder),
        "datasets.map": partial(measure_apart, time_datasets, folder, False),
        "datasets.map, wrapped to take batches": partial(measure_apart, time_datasets, folder, True),
    }
    ours, theirs, in_batches = take_turns(sides, "CPU s", settings.turns, settings.budget(BUDGET_SECONDS))
    ratios = [
        ratio("transform: speed against datasets.map", theirs, ours, Target("at least", 1)),
        ratio("transform: against map in batches", in_batches, ours),
    ]
    return Result(f"Reading {rows:,} rows of CSV, and lowering their letter case.", [ours, theirs, in_batches], ratios)


def growing(small: Path, large: Path, rows: int) -> Result:
    figures = []
    for folder, count in ((small, rows // 10), (large, rows)):
        write_recipe(folder, "train.csv", TRANSFORM, 'dedup = "near"')
        figures.append(Figure(f"{count:,} rows", "CPU s", [measure_apart(time_ours, folder)]))
    with (large / "train.csv").open("a") as file:
        file.write("One more row at the end.,1\n")
    redone = call_apart(run_index_stages, large)["transform train"].built
    ratios = [
        ratio("cleaning: time for ten times the rows", figures[1], figures[0], Target("at most", 12)),
        Ratio("cleaning: memory for ten times the rows", [figures[1].peak_mb / figures[0].peak_mb], None),
        Ratio("cleaning: shards of user code for a new row", [redone], Target("at most", 2)),
    ]
    return Result("The same with near duplicates dropped, and then one more row.", figures, ratios)


# Near duplicates


def similarity(one: str, other: str) -> float:
    """Jaccard's, on word 5-grams, written plainly."""

    def grams(text: str) -> set[tuple[str, ...]]:
        words = re.findall(r"[^\W_]+", text.lower())
        return {tuple(words[start : start + 5]) for start in range(max(len(words) - 4, 1))}

    first, second = grams(one), grams(other)
    return len(first & second) / len(first | second)


def write_planted(folder: Path, count: int) -> list[tuple[int, int]]:
    """Documents of three paragraphs, and edited copies of a fifth. Gives the row of each copy and its source."""
    rng = random.Random(0)
    pool = paragraphs(least_words=25)
    rng.shuffle(pool)
    texts = [" ".join(pool[start : start + 3]) for start in range(0, min(len(pool), 3 * count), 3)]
    planted = []
    for source in rng.sample(range(len(texts)), len(texts) // 5):
        words = texts[source].split()
        for _ in range(rng.choice([1, 1, 1, 2, 4, 8, 12])):
            words[rng.randrange(len(words))] = rng.choice(rng.choice(pool).split())
        planted.append((len(texts), source))
        texts.append(" ".join(words))
    (folder / "train.jsonl").write_text("".join(json.dumps({"text": text, "label": 0}) + "\n" for text in texts))
    write_recipe(folder, "train.jsonl", 'dedup = "near"', "max_length = 8")
    return planted


def texts_in(folder: Path) -> list[str]:
    return [json.loads(line)["text"] for line in (folder / "train.jsonl").read_text().splitlines()]


def dropped_by_us(folder: Path) -> dict[int, int]:
    """Each dropped row, with the row that stayed."""
    dropped = batchmill.build(folder, folder / "out").dropped
    return {
        line - 1: int(cause.rpartition(" ")[2]) - 1
        for line, cause in zip(dropped["line"], dropped["cause"], strict=True)
    }


def time_datatrove(folder: Path) -> float:
    """Its four stages in one process, with the quickest of word splitters in place of spaCy."""
    import xxhash
    from datatrove.data import Document
    from datatrove.pipeline.dedup import minhash
    from datatrove.utils.word_tokenizers import WhitespaceTokenizer
    from loguru import logger

    class AtSpaces(WhitespaceTokenizer):  # type: ignore[misc]
        def word_tokenize(self, text: str) -> list[str]:
            return text.split()

    def documents() -> Iterator[Any]:
        return (Document(text, str(row)) for row, text in enumerate(texts_in(folder)))

    logger.remove()
    work = folder / "datatrove"
    shutil.rmtree(work, ignore_errors=True)
    signatures, buckets, clusters = (str(work / name) for name in ("signatures", "buckets", "clusters"))
    start = cpu_seconds()
    signing = minhash.MinhashDedupSignature(signatures, language=AtSpaces())
    signing._hash_func = lambda text: xxhash.xxh64_intdigest(
        text.encode()
    )  # its own passes a str, which xxhash 4 refuses
    signing.run(documents())
    for bucket in range(signing.config.num_buckets):
        minhash.MinhashDedupBuckets(signatures, buckets).run(None, bucket, signing.config.num_buckets)
    minhash.MinhashDedupCluster(buckets, clusters).run()
    kept = [int(document.id) for document in minhash.MinhashDedupFilter(clusters).run(documents())]
    (folder / "kept.json").write_text(json.dumps(kept))
    return cpu_seconds() - start


def near_duplicates(settings: Settings, folder: Path) -> Result:
    planted = call_apart(write_planted, folder, settings.sized(DOCUMENTS, 200))
    sides = {
        "batchmill": partial(measure_apart, time_ours, folder),
        "DataTrove": partial(measure_apart, time_datatrove, folder),
    }
    ours, theirs = take_turns(sides, "CPU s", settings.turns, settings.budget(BUDGET_SECONDS))

    texts = texts_in(folder)
    kept_for = call_apart(dropped_by_us, folder)
    gone = {
        "batchmill": set(kept_for),
        "DataTrove": set(range(len(texts))).difference(json.loads((folder / "kept.json").read_text())),
    }
    similarities = {pair: similarity(texts[pair[0]], texts[pair[1]]) for pair in planted}
    close = [pair for pair in planted if similarities[pair] > 0.9]
    far = [pair for pair in planted if similarities[pair] < 0.6]
    ratios = [ratio("near duplicates: speed against DataTrove", theirs, ours, Target("at least", 1))]
    for side, rows in gone.items():
        found = len([pair for pair in close if rows.intersection(pair)]) / len(close)
        wrong = len([copy for copy, source in far if copy in rows and source not in rows])
        is_ours = side == "batchmill"
        ratios.append(Ratio(f"{side}: share found above 0.9", [found], Target("at least", 0.95) if is_ours else None))
        ratios.append(Ratio(f"{side}: copies dropped below 0.6", [wrong], Target("at most", 0) if is_ours else None))
    least = min(similarity(texts[row], texts[kept]) for row, kept in kept_for.items())
    ratios.append(Ratio("batchmill: least similarity to a kept row", [least], Target("at least", 0.6)))
    work = f"{len(texts):,} real documents, with {len(close):,} planted pairs above 0.9 and {len(far):,} below 0.6."
    return Result(work, [ours, theirs], ratios)


def run(settings: Settings) -> list[Result]:
    rows = settings.sized(ROWS, 2000)
    small, large, real = (settings.folder / name for name in ("small", "large", "real"))
    for folder in (small, large, real):
        folder.mkdir()
    call_apart(write_text, small, rows // 10)
    call_apart(write_text, large, rows)
    return [transforming(settings, large, rows), growing(small, large, rows), near_duplicates(settings, real)]
