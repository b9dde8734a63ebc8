"""The peers' stores of tokenized text, and their masked batches."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.loaders import litdata_batches, open_litdata, shuffled, write_litdata
from benchmarks.turns import Batch, Epochs
from benchmarks.tweets import MAX_LENGTH, load_tokenizer

MASK_PROB, IGNORED = 0.15, -100


def tokenized_dataset(folder: Path, special_tokens_mask: bool = False) -> Any:
    """Stores no column that padding can make later."""
    from datasets import load_dataset

    tokenizer = load_tokenizer(folder)
    options = {"return_attention_mask": False, "return_token_type_ids": False, "max_length": MAX_LENGTH}
    table = load_dataset("csv", data_files=str(folder / "train.csv"), split="train", cache_dir=str(folder / "datasets"))
    return table.map(
        lambda texts: tokenizer(texts, truncation=True, return_special_tokens_mask=special_tokens_mask, **options),
        batched=True,
        input_columns="text",
        remove_columns="text",
    )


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
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    ids = np.zeros((len(rows), lengths.max()), np.int16)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return ids, lengths


def _masked(narrow: np.ndarray, lengths: np.ndarray, rng: np.random.Generator, mask_id: int, words: int) -> Batch:
    """In NumPy, which is faster than torch at this size, and with one draw for each position."""
    import torch

    ids, places = narrow.astype(np.int64), np.arange(narrow.shape[1])
    draws = rng.random(ids.shape, np.float32)
    chosen = (draws < MASK_PROB) & (places < lengths[:, None] - 1)
    chosen[:, 0] = False
    at, flat, labels = np.flatnonzero(chosen), ids.ravel(), np.full(ids.shape, IGNORED)
    labels.ravel()[at] = flat[at]
    fates = draws.ravel()[at] / MASK_PROB
    flat[at[fates < 0.8]] = mask_id
    replaced = at[fates >= 0.9]
    flat[replaced] = rng.integers(words, size=len(replaced))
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
            yield {key: torch.from_numpy(value) for key, value in collate(dataset.__getitems__(rows.tolist())).items()}

    return epoch


def litdata_epochs(folder: Path, batch_size: int) -> Epochs:
    """Its defaults shuffle only within windows, and are many times faster on short rows than its full shuffle."""
    dataset, tokenizer = open_litdata(folder / "litdata"), load_tokenizer(folder)
    masking = np.random.default_rng(0), tokenizer.mask_token_id, len(tokenizer)
    return lambda _: (_masked(*_padded(rows), *masking) for rows in litdata_batches(dataset, batch_size))


def tensordict_epochs(folder: Path, batch_size: int) -> Epochs:
    """Indexes the leaves, which is faster than indexing the TensorDict."""
    from tensordict import TensorDict

    stored, tokenizer = TensorDict.load_memmap(folder / "tensordict"), load_tokenizer(folder)
    ids, all_lengths = stored["ids"].numpy(), stored["lengths"].numpy()
    masking = np.random.default_rng(0), tokenizer.mask_token_id, len(tokenizer)

    def epoch(number: int) -> Iterator[Batch]:
        for rows in shuffled(len(ids), batch_size, number):
            lengths = all_lengths[rows]
            yield _masked(ids[rows, : lengths.max()], lengths, *masking)

    return epoch
