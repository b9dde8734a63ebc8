"""python examples/with_trl_sft.py CACHE, for a chat cache (needs `pip install trl`)"""

import sys
import tempfile

from tiny_llama import tiny_llama
from trl import SFTConfig, SFTTrainer

import batchmill


def train(path: str, epochs: int = 3) -> SFTTrainer:
    cache = batchmill.open(path)
    with tempfile.TemporaryDirectory() as folder:
        arguments = SFTConfig(
            folder,
            dataset_kwargs={"skip_prepare_dataset": True},  # the ids and labels are final
            num_train_epochs=epochs,
            learning_rate=0.01,
            logging_strategy="epoch",
            bf16=False,
        )
        trainer = SFTTrainer(
            tiny_llama(cache), arguments, train_dataset=cache.hf_dataset("train"), processing_class=cache.tokenizer
        )
        trainer.train()
    return trainer


if __name__ == "__main__":
    train(sys.argv[1])
