"""The chat kind's part in the promise suite."""

import json

import numpy as np

from tests.chat import data
from tests.support import change_lines

COUNT = 600
WORDS = ["trout", "river", "eats", "owl", "where", "does", "a", "hungry", "goat,", "live", "in", "nuts."]


def write(folder):
    rng = np.random.default_rng(0)

    def text(most):
        return " ".join(rng.choice(WORDS, rng.integers(1, most)))

    def row():  # the ignored column makes the file large at little cost
        roles = ["user", "assistant"] * rng.integers(1, 3)
        return {"messages": [data.said(role, text(8)) for role in roles], "ignored": text(40) * 100}

    return data.write(folder, [row() for _ in range(COUNT)], name="train")


def _replace(folder, index, old, new):
    return change_lines(
        folder / "train.jsonl", lambda lines: lines.insert(index, lines.pop(index).replace(old, new, 1))
    )


def edit(folder):
    _replace(folder, COUNT // 2, '"content": "', '"content": "what is ')


def insert(folder):
    change_lines(folder / "train.jsonl", lambda lines: lines.insert(4, json.dumps({"messages": data.TWO_TURNS}) + "\n"))


def spoil(folder):
    return _replace(folder, COUNT - 10, '"user"', '"stranger"'), COUNT - 9


def sample_of(batch, index):
    length = int(batch["attention_mask"][index].sum())
    return {key: value[index][:length].tolist() for key, value in batch.items()}
