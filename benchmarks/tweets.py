"""A seeded table of short texts, with a copy of its tokenizer."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.prose import Lexicon, sentences

TOKENIZER = "google-bert/bert-base-uncased"
MAX_LENGTH = 128


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder / "tokenizer")


def write_tweets(folder: Path, rows: int, task: str, reader: str = TOKENIZER) -> None:
    """`reader` names the tokenizer that every side uses."""
    from transformers import AutoTokenizer

    lexicon = Lexicon(AutoTokenizer.from_pretrained(TOKENIZER).get_vocab())
    write_table(folder, sentences(lexicon, rows), task, reader)


def write_table(folder: Path, texts: Iterable[str], task: str, reader: str) -> None:
    """The tokenizer is saved in the folder, so that no side waits for the Hub."""
    from transformers import AutoTokenizer

    folder.mkdir(exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(reader)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none
    tokenizer.save_pretrained(folder / "tokenizer")
    with (folder / "train.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["text", "label"])
        writer.writerows((text, len(text) % 3) for text in texts)
    keys = f'kind = "text"\ntask = "{task}"\ntokenizer = "tokenizer"\nmax_length = {MAX_LENGTH}\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nfiles = "train.csv"\n')
