"""The text kind's part in the promise suite: one recipe with words, and one with a Hugging Face tokenizer."""

import numpy as np

from tests.support import change_lines
from tests.text import data

COUNT = 600
WORDS = ["trout", "rivers", "eating", "woodpecker", "where", "would", "a", "hungry", "goat,", "look", "for", "nuts."]


def _write(folder, **keys):
    rng = np.random.default_rng(0)

    def text(most):
        return " ".join(rng.choice(WORDS, rng.integers(1, most)))

    # The ignored column makes the file large at little cost.
    rows = [(text(12), f"class {rng.integers(3)}", text(40) * 100) for _ in range(COUNT)]
    return data.write(folder, {"train.tsv": data.tsv(("text", "label", "ignored"), *rows)}, name="train", **keys)


def write_words(folder):
    return _write(folder, chars=True, max_length=10)


def write_masked(folder):
    return _write(folder, task="lm", tokenizer=data.TINY_BERT, max_length=16)


def edit(folder):
    change_lines(folder / "train.tsv", lambda lines: lines.insert(COUNT // 2, "what is " + lines.pop(COUNT // 2)))


def insert(folder):
    change_lines(folder / "train.tsv", lambda lines: lines.insert(4, "a new row\tclass 1\t\n"))


def spoil(folder):
    return change_lines(
        folder / "train.tsv", lambda lines: lines.insert(COUNT - 10, "stray\t" + lines.pop(COUNT - 10))
    ), COUNT - 9


def sample_of(batch, index):
    length = int(batch["text.length"][index] if "text.length" in batch else batch["attention_mask"][index].sum())
    rows = {key: value[index][:length] if value.ndim > 1 else value[index] for key, value in batch.items()}
    return {
        key: [[c for c in w if c] for w in row.tolist()] if row.ndim == 2 else row.tolist() for key, row in rows.items()
    }
