"""Tiny tokenizers for the bundled examples, so that building one needs no download."""

import json
import re
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers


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


def write_byte_level_tokenizer(
    folder: Path, texts: list[str], vocab_size: int, special_tokens: list[str], roles: dict[str, str]
) -> None:
    """Byte-level BPE, so that any text has tokens. `roles` names special tokens, by keys such as `eos_token`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=special_tokens, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n", encoding="utf-8")
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | roles
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")
