"""The peers' stores of tokenized text, and their masked batches."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.loaders import litdata_batches, open_litdata, shuffled, write_litdata
from benchmarks.turns import Batch, Epochs
from benchmarks.tweets import MAX_LENGTH, load_tokenizer

MASK_PROB = 0.15  # the share of tokens that are chosen, to be predicted
IGNORED = -100  # the label of all other tokens
# Of the chosen tokens, 80% become the mask, the next 10% stay, and the last 10% become a random word.
MASKED_BELOW, REPLACED_FROM = 0.8, 0.9


def tokenized_dataset(folder: Path, special_tokens_mask: bool = False) -> Any:
    """Stores no column that padding can make later."""
    tokenizer = load_tokenizer(folder)
    options = {"return_attention_mask": False, "return_token_type_ids": False, "max_length": MAX_LENGTH}
    return _table(folder).map(
        lambda texts: tokenizer(texts, truncation=True, return_special_tokens_mask=special_tokens_mask, **options),
        batched=True,
        input_columns="text",
        remove_columns="text",
    )


def backend_dataset(folder: Path) -> Any:
    """The fastest set-up found: it calls the Rust tokenizer itself, asks for no offsets, and hashes no function."""
    backend = load_tokenizer(folder).backend_tokenizer
    backend.enable_truncation(MAX_LENGTH)
    return _table(folder).map(
        lambda texts: {"input_ids": [encoding.ids for encoding in backend.encode_batch_fast(texts)]},
        batched=True,
        input_columns="text",
        remove_columns="text",
        new_fingerprint="by-backend",
    )


def _table(folder: Path) -> Any:
    from datasets import load_dataset

    return load_dataset("csv", data_files=str(folder / "train.csv"), split="train", cache_dir=str(folder / "datasets"))


def write_stores(folder: Path) -> None:
    """LitData and TensorDict do not tokenize, so they store what datasets made, as narrow as the ids allow."""
    import torch
    from tensordict import TensorDict

    dataset = tokenized_dataset(folder, special_tokens_mask=True).remove_columns("label")
    dataset.save_to_disk(folder / "arrow")
    rows = [np.array(ids, np.int16) for ids in dataset[:]["input_ids"]]
    write_litdata(folder / "litdata", rows)
    ids, lengths = map(torch.from_numpy, _padded(rows))
    TensorDict(ids=ids, lengths=lengths, batch_size=[len(rows)]).memmap_(str(folder / "tensordict"))


def _padded(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The rows as one matrix, and their lengths."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    ids = np.zeros((len(rows), lengths.max()), np.int16)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return ids, lengths


class _Masker:
    """BERT's masking in NumPy, which is faster than torch at this size, and with one draw for each position."""

    def __init__(self, folder: Path) -> None:
        tokenizer = load_tokenizer(folder)
        self._rng = np.random.default_rng(0)
        self._mask_id = tokenizer.mask_token_id
        self._words = len(tokenizer)

    def batch(self, narrow_ids: np.ndarray, lengths: np.ndarray) -> Batch:
        import torch

        ids = narrow_ids.astype(np.int64)
        places = np.arange(ids.shape[1])
        draws = self._rng.random(ids.shape, np.float32)
        is_chosen = (draws < MASK_PROB) & (places < lengths[:, None] - 1)  # never the closing [SEP],
        is_chosen[:, 0] = False  # nor [CLS]
        chosen = np.flatnonzero(is_chosen)
        flat_ids = ids.ravel()  # a view
        labels = np.full(ids.shape, IGNORED)
        labels.ravel()[chosen] = flat_ids[chosen]
        fates = draws.ravel()[chosen] / MASK_PROB  # uniform from 0 to 1 again
        flat_ids[chosen[fates < MASKED_BELOW]] = self._mask_id
        replaced = chosen[fates >= REPLACED_FROM]
        flat_ids[replaced] = self._rng.integers(self._words, size=len(replaced))
        batch = {"input_ids": ids, "attention_mask": (places < lengths[:, None]).astype(np.int64), "labels": labels}
        return {key: torch.from_numpy(value) for key, value in batch.items()}


def datasets_epochs(folder: Path, batch_size: int) -> Epochs:
    """The stock collator in NumPy, with a stored special-token mask, takes half the time of the usual torch set-up."""
    import torch
    from datasets import load_from_disk
    from transformers import DataCollatorForLanguageModeling

    dataset = load_from_disk(folder / "arrow")
    collate = DataCollatorForLanguageModeling(load_tokenizer(folder), mlm_probability=MASK_PROB, return_tensors="np")

    def epoch(number: int) -> Iterator[Batch]:
        for rows in shuffled(len(dataset), batch_size, number):
            batch = collate(dataset.__getitems__(rows.tolist()))
            yield {key: torch.from_numpy(value) for key, value in batch.items()}

    return epoch


def litdata_epochs(folder: Path, batch_size: int) -> Epochs:
    """Its defaults shuffle only within windows, and are many times faster on short rows than its full shuffle."""
    dataset = open_litdata(folder / "litdata")
    masker = _Masker(folder)

    def epoch(_: int) -> Iterator[Batch]:
        for rows in litdata_batches(dataset, batch_size):
            yield masker.batch(*_padded(rows))

    return epoch


def tensordict_epochs(folder: Path, batch_size: int) -> Epochs:
    """Indexes the leaves, which is faster than indexing the TensorDict."""
    from tensordict import TensorDict

    stored = TensorDict.load_memmap(folder / "tensordict")
    ids = stored["ids"].numpy()
    all_lengths = stored["lengths"].numpy()
    masker = _Masker(folder)

    def epoch(number: int) -> Iterator[Batch]:
        for rows in shuffled(len(ids), batch_size, number):
            lengths = all_lengths[rows]
            yield masker.batch(ids[rows, : lengths.max()], lengths)

    return epoch
