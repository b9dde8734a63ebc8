"""Write the data of the bundled corpus example: made-up field notes, and a tiny byte-level tokenizer."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "corpus"
DOCUMENTS = 60
VOCAB_SIZE = 360
END = "<|end|>"
TIMES = ["At dawn", "By noon", "After the rain", "Late in the day"]
ANIMALS = ["a heron", "the otter", "an old goat", "a young fox", "the owl"]
DEEDS = ["waited", "slept", "looked for food", "hid"]
PLACES = ["by the river", "under the bridge", "in the orchard", "behind the mill"]


def note(rng: np.random.Generator) -> str:
    sentences = [[rng.choice(words) for words in (TIMES, ANIMALS, DEEDS, PLACES)] for _ in range(rng.integers(1, 7))]
    return " ".join("{}, {} {} {}.".format(*sentence) for sentence in sentences)


def write_tokenizer(folder: Path, texts: list[str]) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n", encoding="utf-8")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")


def main() -> None:
    rng = np.random.default_rng(0)
    texts = [note(rng) for _ in range(DOCUMENTS)]
    (FOLDER / "notes.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    write_tokenizer(FOLDER / "tokenizer", texts)


if __name__ == "__main__":
    main()
