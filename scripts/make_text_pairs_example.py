"""Write the data of the bundled text_pairs example: made-up sentences in English and German, and a T5 tokenizer."""

import csv
import json
from itertools import product
from pathlib import Path
from string import ascii_letters

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "text_pairs"
ANIMALS = {"The goat": "Die Ziege", "The frog": "Der Frosch", "The little camel": "Das kleine Kamel"}
VERBS = {"sleeps": "schläft", "waits": "wartet", "sings": "singt"}
PLACES = {"by the river": "am Fluss", "under the old tree": "unter dem alten Baum", "here": "hier"}
PREFIX = "translate English to German:"


def write_tokenizer(folder: Path, texts: list[str]) -> None:
    """Whole words, and single letters so that any plain word has tokens."""
    words = sorted({f"▁{word.strip('.:')}" for text in texts for word in text.split()})
    special = ["<pad>", "</s>", "<unk>"]
    vocab = [[piece, -1.0] for piece in [*special, *words, *f"▁.,:?!äöüß{ascii_letters}"]]
    files = {
        "tokenizer.json": {"added_tokens": [], "model": {"type": "Unigram", "unk_id": 2, "vocab": vocab}},
        "tokenizer_config.json": {"tokenizer_class": "T5Tokenizer", "extra_ids": 0},
    }
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, ensure_ascii=False) + "\n", "utf-8")


def main() -> None:
    choices = product(ANIMALS.items(), VERBS.items(), PLACES.items())
    rows = [[" ".join(words) + "." for words in zip(*parts, strict=True)] for parts in choices]
    with (FOLDER / "sentences.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["source", "target"], *rows])
    write_tokenizer(FOLDER / "tokenizer", [PREFIX, *(text for row in rows for text in row)])


if __name__ == "__main__":
    main()
