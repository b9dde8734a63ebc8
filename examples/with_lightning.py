"""python examples/with_lightning.py caches/reviews-lm (needs `pip install lightning`)"""

import sys
from typing import Any

import lightning
import torch
from tiny_model import LEARNING_RATE, tiny_bert
from torch.utils.data import DataLoader

import batchmill


class MaskedModel(lightning.LightningModule):
    def __init__(self, cache: Any) -> None:
        super().__init__()
        self.model, self.dataset, self.losses = tiny_bert(cache), cache.dataset("train", augment=True), list[float]()

    def train_dataloader(self) -> DataLoader:
        self.dataset.set_epoch(self.current_epoch)  # after a resume, workers start before the hook below
        return DataLoader(self.dataset, 8, shuffle=True, collate_fn=self.dataset.collate)

    def on_train_epoch_start(self) -> None:
        self.dataset.set_epoch(self.current_epoch)

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        self.log("loss", loss := self.model(**batch).loss, on_step=False, on_epoch=True)
        return loss

    def on_train_epoch_end(self) -> None:
        self.losses.append(float(self.trainer.callback_metrics["loss"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), LEARNING_RATE)


def train(path: str, epochs: int = 5) -> list[float]:
    model = MaskedModel(batchmill.open(path))
    lightning.Trainer(max_epochs=epochs, devices=1, logger=False, enable_checkpointing=False).fit(model)
    return model.losses


if __name__ == "__main__":
    print(train(sys.argv[1]))
