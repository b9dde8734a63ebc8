"""Shuffled and masked batches of text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from batchmill.compiled import loops
from benchmarks import text_peers
from benchmarks.loaders import batchmill_epochs, build_cache
from benchmarks.processes import call_apart
from benchmarks.results import Result, Target, ratio, require, require_same
from benchmarks.settings import Settings
from benchmarks.text_peers import IGNORED, MASK_PROB
from benchmarks.turns import Batch, Epochs, race_loaders
from benchmarks.tweets import MAX_LENGTH, load_tokenizer, write_tweets

ROWS = 100_000
BATCH_SIZE = 256
SPECIAL_TOKENS = 2  # in each row


@dataclass(frozen=True)
class Summary:
    rows_digest: int
    mean_tokens: float
    chosen: float  # the share of ordinary tokens that are to be predicted
    masked: float  # the share of those that became the mask
    kept: float  # the share of those that stayed

    @property
    def masks_like_bert(self) -> bool:
        return abs(self.chosen - MASK_PROB) < 0.01 and abs(self.masked - 0.8) < 0.02 and abs(self.kept - 0.1) < 0.02


def summarise(folder: Path, batches: Iterable[Batch]) -> Summary:
    """The digest is of the rows with their masking undone, in any order."""
    weights = np.random.default_rng(0).integers(1 << 40, size=MAX_LENGTH)
    mask_id = load_tokenizer(folder).mask_token_id
    hashes = []
    tokens = predicted = masked = kept = 0
    for batch in batches:
        ids, real, labels = (batch[key].numpy() for key in ("input_ids", "attention_mask", "labels"))
        require(ids.dtype == real.dtype == labels.dtype == np.int64, "a batch is not int64")
        require(real[:, -1].any(), "a batch is wider than its longest row")
        chosen = labels != IGNORED
        unmasked = np.where(chosen, labels, ids)
        hashes += ((unmasked + real) @ weights[: ids.shape[1]]).tolist()
        tokens += int(real.sum())
        predicted += int(chosen.sum())
        masked += int((ids[chosen] == mask_id).sum())
        kept += int((ids == labels).sum())
    return Summary(
        rows_digest=hash(tuple(sorted(hashes))),
        mean_tokens=tokens / len(hashes),
        chosen=predicted / (tokens - SPECIAL_TOKENS * len(hashes)),
        masked=masked / predicted,
        kept=kept / predicted,
    )


def prepare(folder: Path, rows: int) -> Path:
    write_tweets(folder, rows, "lm")
    text_peers.write_stores(folder)
    return build_cache(folder)


def uncompiled_epochs(cache: Path) -> Epochs:
    loops._library = "turned off"  # in this side's own process
    return batchmill_epochs(cache, BATCH_SIZE, augment=True)


def run(settings: Settings) -> list[Result]:
    folder = settings.folder
    rows = settings.sized(ROWS, 2000)
    cache = call_apart(prepare, folder, rows)
    openers = {
        "batchmill": partial(batchmill_epochs, cache, BATCH_SIZE, augment=True),
        "datasets": partial(text_peers.datasets_epochs, folder, BATCH_SIZE),
        "TensorDict, masked by hand": partial(text_peers.tensordict_epochs, folder, BATCH_SIZE),
        "LitData, masked by hand": partial(text_peers.litdata_epochs, folder, BATCH_SIZE),
        "batchmill without compiled loops": partial(uncompiled_epochs, cache),
    }
    figures, summaries = race_loaders(openers, partial(summarise, folder), rows, "rows/s", settings)
    require_same("token ids", {side: summary.rows_digest for side, summary in summaries.items()})
    for side, summary in summaries.items():
        require(summary.masks_like_bert, f"{side} masks by other shares: {summary}")
    ours, datasets, tensordict, litdata, uncompiled = figures
    ratios = [
        ratio("masked text: speed against datasets", ours, datasets, Target("at least", 20)),
        ratio("masked text: speed against TensorDict", ours, tensordict, Target("at least", 2)),
        ratio("masked text: speed against LitData", ours, litdata),
        ratio("masked text: speed against torch alone", ours, uncompiled),
    ]
    work = f"{rows:,} rows of {summaries['batchmill'].mean_tokens:.0f} tokens on average, in batches of {BATCH_SIZE}"
    return [Result(f"{work}. Token ids are equal, and 14% to 16% are predicted.", figures, ratios)]
