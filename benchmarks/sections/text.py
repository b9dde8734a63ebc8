"""Shuffled and masked batches of text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import text_peers
from benchmarks.loaders import batchmill_epochs, build_cache
from benchmarks.processes import call_apart
from benchmarks.results import AHEAD, Result, Target, ratio, require, require_same
from benchmarks.settings import Settings
from benchmarks.text_peers import IGNORED, MASK_PROB
from benchmarks.turns import Batch, race_loaders
from benchmarks.tweets import MAX_LENGTH, load_tokenizer, write_tweets

ROWS, BATCH_SIZE = 100_000, 256


@dataclass(frozen=True)
class Summary:
    rows_digest: int
    mean_tokens: float
    chosen: float
    masked: float
    kept: float


def summarise(folder: Path, batches: Iterable[Batch]) -> Summary:
    """The digest is of the rows with their masking undone, in any order."""
    weights, mask_id = np.random.default_rng(0).integers(1 << 40, size=MAX_LENGTH), load_tokenizer(folder).mask_token_id
    hashes, counts = [], np.zeros(4)
    for batch in batches:
        ids, real, labels = arrays = [batch[key].numpy() for key in ("input_ids", "attention_mask", "labels")]
        require(all(array.dtype == np.int64 for array in arrays), "a batch is not int64")
        require(real[:, -1].any(), "a batch is wider than its longest row")
        chosen = labels != IGNORED
        hashes += ((np.where(chosen, labels, ids) + real) @ weights[: ids.shape[1]]).tolist()
        counts += real.sum(), chosen.sum(), (ids[chosen] == mask_id).sum(), (ids == labels).sum()
    tokens, predicted, masked, kept = counts.tolist()
    share = predicted / (tokens - 2 * len(hashes))
    return Summary(hash(tuple(sorted(hashes))), tokens / len(hashes), share, masked / predicted, kept / predicted)


def prepare(folder: Path, rows: int) -> Path:
    write_tweets(folder, rows, "lm")
    text_peers.write_stores(folder)
    return build_cache(folder)


def run(settings: Settings) -> list[Result]:
    folder, rows = settings.folder, settings.sized(ROWS, 2000)
    openers = {
        "batchmill": partial(batchmill_epochs, call_apart(prepare, folder, rows), BATCH_SIZE, True),
        "datasets": partial(text_peers.datasets_epochs, folder, BATCH_SIZE),
        "TensorDict, masked by hand": partial(text_peers.tensordict_epochs, folder, BATCH_SIZE),
        "LitData, masked by hand": partial(text_peers.litdata_epochs, folder, BATCH_SIZE),
    }
    figures, summaries = race_loaders(openers, partial(summarise, folder), rows, "rows/s", settings)
    require_same("token ids", {side: own.rows_digest for side, own in summaries.items()})
    for side, own in summaries.items():
        close = abs(own.chosen - MASK_PROB) < 0.01 and abs(own.masked - 0.8) < 0.02 and abs(own.kept - 0.1) < 0.02
        require(close, f"{side} masks by other shares: {own}")
    ours, datasets, tensordict, litdata = figures
    ratios = [
        ratio("masked text: speed against datasets", ours, datasets, Target("at least", 20)),
        ratio("masked text: speed against TensorDict", ours, tensordict, AHEAD),
        ratio("masked text: speed against LitData", ours, litdata),
    ]
    work = f"{rows:,} rows of {summaries['batchmill'].mean_tokens:.0f} tokens on average, in batches of {BATCH_SIZE}"
    return [Result(f"{work}. Token ids are equal, and 14% to 16% are predicted.", figures, ratios)]
