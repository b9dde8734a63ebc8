"""A mix of ten caches, against one cache that holds as much as all ten."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import batchmill
from benchmarks.enlarged import enlarge_corpus
from benchmarks.loaders import batchmill_epochs, epochs_of
from benchmarks.processes import call_apart
from benchmarks.results import Result, Target, ratio, require_same
from benchmarks.sections.corpus import RACED_TOKENS
from benchmarks.settings import Settings
from benchmarks.turns import Batch, Epochs, race_loaders
from benchmarks.tweets import MAX_LENGTH, write_tweets

SOURCES = 10
ROWS = 200_000
BATCH_SIZE = 32
ONE, MIX = "one cache", "a mix of ten caches"
RECIPES = {
    "classification": {"kind": "text", "task": "classification", "max_length": MAX_LENGTH},
    "masked text": {"kind": "text", "task": "lm", "max_length": MAX_LENGTH},
    "corpus": {"kind": "corpus", "length": 1024},
}


def write_tables(folder: Path, rows: int) -> list[Path]:
    """The whole table, and then its rows dealt to the sources."""
    write_tweets(folder, rows, "classification")
    header, *lines = (folder / "train.csv").read_text().splitlines(keepends=True)
    tables = [folder / f"source-{number}.csv" for number in range(SOURCES)]
    for number, table in enumerate(tables):
        table.write_text(header + "".join(lines[number::SOURCES]))
    return [folder / "train.csv", *tables]


def build_all(tables: Sequence[Path], title: str) -> list[Path]:
    folder = tables[0].parent
    keys = RECIPES[title] | {"tokenizer": str(folder / "tokenizer")}
    recipes = [keys | {"name": table.stem, "splits": {"train": {"files": str(table)}}} for table in tables]
    return [batchmill.build(recipe, folder / title, store=folder / "store", device="cpu").path for recipe in recipes]


def enlarged(corpora: Sequence[Path], tokens: int) -> list[Path]:
    """The rows make only a few thousand windows, so streams of a real size are drawn from them."""
    sizes = [tokens] + [tokens // SOURCES] * SOURCES
    return [enlarge_corpus(path, path.with_suffix(".large"), size) for path, size in zip(corpora, sizes, strict=True)]


def mixed_epochs(paths: Sequence[Path], samples: int) -> Epochs:
    mixed = batchmill.mix({str(number): batchmill.open(path) for number, path in enumerate(paths)})
    return epochs_of(mixed.loader("train", BATCH_SIZE, samples=samples, shuffle=True))


def count_tokens(batches: Iterable[Batch]) -> int:
    """Windows are not counted, since each stream is its own draw of documents."""
    return sum(int(batch["attention_mask"].sum()) for batch in batches if "attention_mask" in batch)


def race(caches: Sequence[Path], title: str, settings: Settings) -> Result:
    whole, *sources = caches
    samples = len(batchmill.open(whole).dataset("train"))
    openers = {ONE: partial(batchmill_epochs, whole, BATCH_SIZE), MIX: partial(mixed_epochs, sources, samples)}
    (one, mixed), tokens = race_loaders(openers, count_tokens, samples, "samples/s", settings)
    require_same("tokens", tokens)
    against_one = ratio(f"mix, {title}: speed against one cache", mixed, one, Target("at least", 0.7))
    return Result(f"{title}: {samples:,} shuffled samples, in batches of {BATCH_SIZE}.", [one, mixed], [against_one])


def run(settings: Settings) -> list[Result]:
    tables = call_apart(write_tables, settings.folder, settings.sized(ROWS, 5_000))
    caches = {title: call_apart(build_all, tables, title) for title in RECIPES}
    caches["corpus"] = call_apart(enlarged, caches["corpus"], settings.sized(RACED_TOKENS, 10**6))
    return [race(own, title, settings) for title, own in caches.items()]
