"""python examples/with_trainer.py caches/reviews-lm (needs `pip install accelerate`)"""

import sys
import tempfile
from typing import Any

from tiny_model import LEARNING_RATE, tiny_bert
from transformers import Trainer, TrainerCallback, TrainingArguments

import batchmill


class NewDraws(TrainerCallback):
    """On one process the Trainer sets the dataset's epoch itself. On several it does not."""

    def on_epoch_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any, **_: Any) -> None:
        train_dataloader.dataset.set_epoch(int(state.epoch))


def train(path: str, epochs: int = 5) -> list[float]:
    cache = batchmill.open(path)
    dataset = cache.dataset("train", augment=True)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, num_train_epochs=epochs, learning_rate=LEARNING_RATE, logging_strategy="epoch", report_to="none"
        )
        trainer = Trainer(tiny_bert(cache), arguments, dataset.collate, dataset, callbacks=[NewDraws()])
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


if __name__ == "__main__":
    print(train(sys.argv[1]))
