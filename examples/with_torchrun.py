"""torchrun --nproc-per-node 2 examples/with_torchrun.py caches/reviews-lm checkpoint.pt

Stop it at any time and start it again, with any number of processes: it goes on from its last checkpoint.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from tiny_model import LEARNING_RATE, tiny_bert
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

import batchmill

EPOCHS, SAVE_EVERY = 3, 5


def save(parts: dict[str, Any], checkpoint: Path) -> None:
    """The loader's state is the same on all ranks, so one saves it."""
    if distributed.get_rank() == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, new := checkpoint.with_suffix(".new"))
        new.replace(checkpoint)


def train(path: str, checkpoint: Path) -> None:
    saved = torch.load(checkpoint) if checkpoint.exists() else {}
    cache = batchmill.open(path, digest=saved["loader"]["digest"] if saved else None)  # even if rebuilt since
    loader = cache.loader("train", 4, shuffle=True, augment=True, bucket=True, threads=1)
    model = DistributedDataParallel(tiny_bert(cache))
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    for name, state in saved.items():
        parts[name].load_state_dict(state)

    for epoch in range(loader.state_dict()["epoch"], EPOCHS):
        loader.set_epoch(epoch)
        for step, batch in enumerate(loader, 1):
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % SAVE_EVERY == 0:
                save(parts, checkpoint)
    save(parts, checkpoint)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train(sys.argv[1], Path(sys.argv[2]))
    distributed.destroy_process_group()
