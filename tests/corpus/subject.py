"""The corpus kind's part in the promise suite. Each document fills one window, as that suite counts rows as samples."""

import numpy as np

from tests.support import change_lines
from tests.text.data import TINY_BERT

COUNT = 600
LETTERS = 14  # each is one token, and the tokenizer adds two


def write(folder):
    rng = np.random.default_rng(0)
    texts = (" ".join(rng.choice(list("abcdefgh"), LETTERS)) for _ in range(COUNT))
    folder.mkdir(parents=True)
    # The ignored column makes the file large at little cost.
    (folder / "train.tsv").write_text("text\tignored\n" + "".join(f"{text}\t{text * 400}\n" for text in texts))
    recipe = folder / "recipe.toml"
    keys = f'kind = "corpus"\ntokenizer = "{TINY_BERT}"\nlength = {LETTERS + 2}\n'
    recipe.write_text(keys + '[splits.train]\nfiles = "train.tsv"\n')
    return recipe


def edit(folder):
    change_lines(folder / "train.tsv", lambda lines: lines.insert(COUNT // 2, "z" + lines.pop(COUNT // 2)[1:]))


def insert(folder):
    change_lines(folder / "train.tsv", lambda lines: lines.insert(4, "y " * LETTERS + "\t\n"))


def spoil(folder):
    file = change_lines(folder / "train.tsv", lambda lines: lines.insert(COUNT - 10, "stray\t" + lines.pop(COUNT - 10)))
    return file, COUNT - 9


def sample_of(batch, index):
    return {key: value[index].tolist() for key, value in batch.items()}
