"""Write the data of the bundled corpus example: made-up field notes, and a tiny byte-level tokenizer."""

import json
from pathlib import Path

import numpy as np
from example_tokenizer import write_byte_level_tokenizer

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


def main() -> None:
    rng = np.random.default_rng(0)
    texts = [note(rng) for _ in range(DOCUMENTS)]
    (FOLDER / "notes.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    write_byte_level_tokenizer(FOLDER / "tokenizer", texts, VOCAB_SIZE, [END], {"eos_token": END})


if __name__ == "__main__":
    main()
