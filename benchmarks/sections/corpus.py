"""Windows on a stream of tokens, and opening a billion tokens at a new length.

Megatron's side needs megatron-core, or a checkout with built helpers that MEGATRON_PATH names. Without, it is left out.
"""

import importlib.util
import json
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

import batchmill
from batchmill.api.export import write_export
from batchmill.api.opening import open_version
from benchmarks.enlarged import enlarge_corpus
from benchmarks.loaders import batchmill_epochs, build_cache, shuffled
from benchmarks.processes import call_apart, measure_apart
from benchmarks.real_text import paragraphs
from benchmarks.results import Figure, Ratio, Result, Target, ratio, require, require_same
from benchmarks.settings import Settings
from benchmarks.turns import Batch, Epochs, race_loaders

LENGTH = 1024
BATCH_SIZES = (8, 64)
PARAGRAPHS, PARAGRAPHS_IN_DOCUMENT = 15_000, 15
RACED_TOKENS, OPENED_TOKENS = 50_000_000, 10**9
OURS, BY_HAND, MEGATRON = "batchmill", "slices of a memory map", "Megatron's GPTDataset"


def build_real(folder: Path) -> Path:
    texts = paragraphs(least_words=20)[:PARAGRAPHS]
    firsts = range(0, len(texts), PARAGRAPHS_IN_DOCUMENT)
    documents = ("\n\n".join(texts[first : first + PARAGRAPHS_IN_DOCUMENT]) for first in firsts)
    (folder / "train.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    keys = f'kind = "corpus"\ntokenizer = "openai-community/gpt2"\nlength = {LENGTH}\n'
    (folder / "recipe.toml").write_text(keys + '[splits.train]\nfiles = "train.jsonl"\n')
    return build_cache(folder)


def by_hand_epochs(exported: Path, batch_size: int) -> Epochs:
    stream = np.asarray(np.memmap(exported / "train.bin", np.uint16, "r"))  # a plain array is quicker to slice

    def epoch(number: int) -> Iterator[Batch]:
        for windows in shuffled(len(stream) // LENGTH, batch_size, number):
            slices = [stream[start : start + LENGTH] for start in (windows * LENGTH).tolist()]
            ids = torch.from_numpy(np.stack(slices, dtype=np.int64))
            yield {"input_ids": ids, "labels": ids.clone()}

    return epoch


def find_megatron() -> bool:
    if checkout := os.environ.get("MEGATRON_PATH"):
        sys.path.append(checkout)
    return importlib.util.find_spec("megatron") is not None


def megatron_epochs(exported: Path, cache: Path, batch_size: int) -> Epochs:
    """Its index is built before the timing, and it makes no attention mask."""
    find_megatron()
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import Split

    prefix = str(exported / "train")
    indexed = IndexedDataset(prefix)
    contents = open_version(cache, None)
    table, info = contents.table("train"), contents.manifest.info
    ours = table.views("ids", np.arange(len(table)))
    require(len(indexed) == len(ours), "Megatron finds another number of documents in the export")
    require(all(np.array_equal(indexed[row], ids) for row, ids in enumerate(ours)), "Megatron reads other ids")
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=LENGTH,
        blend=([prefix], None),
        split="1,0,0",
        path_to_cache=str(exported / "index"),
        tokenizer=SimpleNamespace(vocab_size=info["vocab_size"], eod=info["eos_id"], unique_identifiers="gpt2"),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    dataset = GPTDataset(indexed, prefix, np.arange(len(indexed), dtype=np.int32), None, Split.train, config)
    loader = torch.utils.data.DataLoader(dataset, batch_size)
    return lambda _: ({"input_ids": batch["tokens"]} for batch in loader)


@dataclass(frozen=True)
class Summary:
    windows: int
    digest: int  # of the windows, in any order


def summarise(batches: Iterable[Batch]) -> Summary:
    weights = np.random.default_rng(0).integers(1 << 30, size=LENGTH)
    hashes = np.concatenate([batch["input_ids"].numpy() @ weights for batch in batches])
    return Summary(len(hashes), hash(tuple(sorted(hashes.tolist()))))


def race(cache: Path, exported: Path, batch_size: int, settings: Settings) -> Result:
    openers = {
        OURS: partial(batchmill_epochs, cache, batch_size),
        BY_HAND: partial(by_hand_epochs, exported, batch_size),
    }
    if find_megatron():
        openers[MEGATRON] = partial(megatron_epochs, exported, cache, batch_size)
    windows = len(batchmill.open(cache).dataset("train"))
    (ours, *peers), summaries = race_loaders(openers, summarise, windows, "windows/s", settings)
    require_same("windows", {side: summaries[side] for side in (OURS, BY_HAND)})
    # Megatron shuffles documents before it cuts windows, and needs one token more.
    require(all(windows - summary.windows in (0, 1) for summary in summaries.values()), "an epoch has another size")
    title = f"corpus, batches of {batch_size}: speed against"
    ratios = [ratio(f"{title} {peer.side}", ours, peer, Target("at least", 1)) for peer in peers]
    return Result(
        f"{windows:,} shuffled windows of {LENGTH:,} tokens, in batches of {batch_size}.", [ours, *peers], ratios
    )


def seconds_to_first_batch(cache: Path, length: int) -> float:
    start = time.monotonic()
    batch = next(iter(batchmill.open(cache).loader("train", 8, shuffle=True, length=length, separate_documents=True)))
    seconds = time.monotonic() - start
    require(batch["input_ids"].shape == (8, length), "the batch has another shape")
    return seconds


def opening(real: Path, settings: Settings) -> Result:
    folder = settings.folder / "large"
    cache = call_apart(enlarge_corpus, real, folder, settings.sized(OPENED_TOKENS, 10**6))
    turns = [measure_apart(seconds_to_first_batch, cache, LENGTH * (turn + 2)) for turn in range(settings.turns)]
    tokens = batchmill.open(cache).info["tokens"]["train"]
    shutil.rmtree(folder)
    figure = Figure(OURS, "s", turns)
    against_a_second = Ratio("corpus: seconds to open at a new length", figure.values, Target("at most", 1))
    work = f"Opening {tokens:,} tokens at a new length, up to the first batch, in a process that has imported torch."
    return Result(work, [figure], [against_a_second])


def run(settings: Settings) -> list[Result]:
    real = call_apart(build_real, settings.folder)
    cache = call_apart(enlarge_corpus, real, settings.folder / "raced", settings.sized(RACED_TOKENS, 10**6))
    exported = settings.folder / "exported"
    write_export(cache, exported, None, overwrite=False)
    return [*(race(cache, exported, size, settings) for size in BATCH_SIZES), opening(real, settings)]
