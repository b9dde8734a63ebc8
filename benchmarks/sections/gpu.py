"""Masked text on a GPU: batches a second, and the share of BERT's training step that waits for them."""

import time
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.loaders import batchmill_epochs, build_cache
from benchmarks.processes import call_apart, new_side
from benchmarks.results import Result
from benchmarks.settings import Settings
from benchmarks.turns import Batch, take_turns
from benchmarks.tweets import write_tweets

ROWS = 100_000
BATCH_SIZE = 256
BATCHES = 1000  # in a turn of the loader alone
STEPS = 50  # in a turn of training
SMALL_BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}


class Trainer(NamedTuple):
    model: Any
    optimizer: Any


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def clock(device: str) -> float:
    """Waits for the training stream alone, as the loader may be working ahead on another."""
    import torch

    if device != "cpu":
        torch.cuda.current_stream(device).synchronize()
    return time.perf_counter()


@cache
def endless(path: Path, batch_size: int, device: str) -> Iterator[Batch]:
    return chain.from_iterable(map(batchmill_epochs(path, batch_size, True, device), count()))


@cache
def trainer(device: str) -> Trainer:
    """BERT-base with random weights; a CPU only tries the code, with a small one."""
    import torch
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(**SMALL_BERT) if device == "cpu" else BertConfig()
    model = BertForMaskedLM(config).to(device).train()
    return Trainer(model, torch.optim.AdamW(model.parameters(), 1e-4, fused=True))


def batch_rate(path: Path, batch_size: int, device: str, batches: int) -> float:
    start = clock(device)
    for _ in islice(endless(path, batch_size, device), batches):
        pass
    return batches / (clock(device) - start)


def waiting_percent(path: Path, batch_size: int, device: str, steps: int) -> float:
    """The device is idle before each batch is asked for, so no wait hides behind queued work."""
    import torch

    model, optimizer = trainer(device)
    batches = endless(path, batch_size, device)
    waited = 0.0
    start = clock(device)
    for _ in range(steps):
        asked = clock(device)
        batch = next(batches)
        waited += clock(device) - asked
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=device != "cpu"):
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return 100 * waited / (clock(device) - start)


def run(settings: Settings) -> list[Result]:
    if settings.device is None and not call_apart(has_gpu):
        return [Result("Skipped: there is no GPU.")]
    device = settings.device or "cuda"
    batch_size = 8 if device == "cpu" else BATCH_SIZE
    measures = [
        ("loader alone", "batches/s", batch_rate, settings.sized(BATCHES, 10)),
        ("waiting for data", "% of a step", waiting_percent, settings.sized(STEPS, 2)),
    ]
    call_apart(write_tweets, settings.folder, settings.sized(ROWS, 1000), "lm")
    path = call_apart(build_cache, settings.folder)
    figures = []
    with new_side() as side:
        for name, unit, function, amount in measures:
            turn = partial(side.measure, function, path, batch_size, device, amount)
            turn()  # a warm-up
            figures += take_turns({name: turn}, unit, settings.turns)
    model = "a small BERT" if device == "cpu" else "BERT-base in bfloat16"
    return [Result(f"Masked text on {device} in batches of {batch_size}, and {model}, by the wall clock.", figures)]
