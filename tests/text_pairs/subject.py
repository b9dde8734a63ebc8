"""The text_pairs kind's part in the promise suite."""

import shutil

import numpy as np

from batchmill.kind import EXAMPLES
from tests.support import change_lines

COUNT = 600
WORDS = ["The", "goat", "frog", "sleeps", "waits", "by", "river", "Ziege", "singt", "hier.", "nuts"]


def write(folder, keys=""):
    rng = np.random.default_rng(0)

    def text(most):
        return " ".join(rng.choice(WORDS, rng.integers(1, most)))

    shutil.copytree(EXAMPLES / "text_pairs/tokenizer", folder / "tokenizer", dirs_exist_ok=True)
    # The ignored column makes the file large at little cost.
    rows = [f"{text(12)}\t{text(9)}\t{rng.random()}\t{text(40) * 120}\n" for _ in range(COUNT)]
    (folder / "train.tsv").write_text("source\ttarget\tscore\tignored\n" + "".join(rows))
    recipe = folder / "train.toml"
    recipe.write_text(f'kind = "text_pairs"\ntokenizer = "tokenizer"\n{keys}[splits.train]\nfiles = "train.tsv"\n')
    return recipe


def write_embedding(folder):
    return write(folder, 'task = "embedding"\ninputs = ["source", "target"]\ntarget = "score"\nmax_length = 12\n')


def edit(folder):
    change_lines(folder / "train.tsv", lambda lines: lines.insert(COUNT // 2, "Das " + lines.pop(COUNT // 2)))


def insert(folder):
    change_lines(folder / "train.tsv", lambda lines: lines.insert(4, "a new row\teine Zeile\t1\t\n"))


def spoil(folder):
    def empty_target(lines):
        lines[COUNT - 10] = "a source\t\t1\t\n"

    return change_lines(folder / "train.tsv", empty_target), COUNT - 9


def sample_of(batch, index):
    sample = {}
    for key, values in batch.items():
        row = values[index]
        if key.endswith("input_ids"):
            sample[key] = row[batch[key.replace("input_ids", "attention_mask")][index] == 1].tolist()
        elif key == "labels":
            sample[key] = row[row != -100].tolist()
    return sample
