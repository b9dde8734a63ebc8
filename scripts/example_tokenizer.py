"""A tiny tokenizer for a bundled example, so that building one needs no download."""

import json
import re
from pathlib import Path


def write_tokenizer(folder: Path, texts: list[str]) -> None:
    """WordPiece, with a few endings split off, and single letters so that any plain word has tokens."""
    words = re.findall(r"[a-z]+", " ".join(texts).lower())
    stems = {re.sub(r"(?<=...)(ing|s|pecker)$", "", word) for word in words}
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = [*"?.,", *letters, *sorted(stems), *(f"##{piece}" for piece in [*letters, "ing", "pecker"])]
    vocab = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in vocab))
    config = {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")
