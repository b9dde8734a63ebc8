"""A seeded table of tweet-like texts in BERT's own words, with a copy of its tokenizer."""

from pathlib import Path
from typing import Any

import numpy as np

TOKENIZER = "google-bert/bert-base-uncased"
MAX_LENGTH = 128
MEDIAN_WORDS, SPREAD = 20.5, 0.5  # log-normal: 26 tokens on average, and about 90 in a batch's longest
BLOCK = 50_000  # rows that are drawn at once


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder / "tokenizer")


def write_tweets(folder: Path, rows: int, task: str, reader: str = TOKENIZER) -> None:
    """`reader` names the tokenizer that every side uses. It is saved in the folder, so that none waits for the Hub."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    folder.mkdir(exist_ok=True)
    AutoTokenizer.from_pretrained(reader).save_pretrained(folder / "tokenizer")
    ids = tokenizer.get_vocab()
    whole_words = [token for token in ids if token.isascii() and token.isalpha() and len(token) > 1]
    words = np.array(sorted(whole_words, key=ids.get), object)  # BERT numbers them by their frequency
    shares = np.cumsum(1 / np.arange(1, len(words) + 1))  # Zipf's
    rng = np.random.default_rng(0)
    with (folder / "train.csv").open("w") as file:
        file.write("text,label\n")
        for start in range(0, rows, BLOCK):
            lengths = np.ceil(rng.lognormal(np.log(MEDIAN_WORDS), SPREAD, min(BLOCK, rows - start))).astype(int)
            drawn = words[shares.searchsorted(rng.random(lengths.sum()) * shares[-1])].tolist()
            for end, length in zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True):
                file.write(f"{' '.join(drawn[end - length : end]).capitalize()}.,{length % 3}\n")
    keys = f'kind = "text"\ntask = "{task}"\ntokenizer = "tokenizer"\nmax_length = {MAX_LENGTH}\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nfiles = "train.csv"\n')
