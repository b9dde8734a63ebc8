"""The three files that visdial-rl reads, under the names that its flags default to."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.columns.table import Table
from batchmill.kind import Exported
from batchmill.kinds.visual_dialog.tables import TEXTS, Side, image_names, side_table, words_in

SLICE_BYTES = 16 << 20


def export_files(contents: Contents) -> Exported:
    return {
        "chat_processed_data.h5": partial(_write_dialogs, contents),
        "chat_processed_params.json": partial(_write_params, contents),
        "data_img.h5": partial(_write_features, contents),
    }


def _write_dialogs(contents: Contents, path: Path) -> None:
    """visdial-rl counts options and the rows of the pool from 1."""
    with h5py.File(path, "w", locking=False) as file:
        for split in contents.manifest.splits:
            write = partial(_write_slice, file, split, "uint32")
            table = contents.table(split)
            positions = np.arange(len(table))
            for cut, rows in _slices(table, positions):
                write(len(table), cut, _dialog_columns(rows, positions[cut]))
            for cut, rows in _linked_slices(contents, "options", split):
                write(len(table), cut, {"opt": rows["opt"].astype(np.int64) + 1})
            if side_table("pool", split) in contents.manifest.tables:
                pool = contents.table(side_table("pool", split))
                for cut, rows in _slices(pool, np.arange(len(pool))):
                    tokens, lengths = _unframed("opt", rows)
                    write(len(pool), cut, {"opt_list": tokens, "opt_length": lengths})


def _write_params(contents: Contents, path: Path) -> None:
    words = dict(enumerate(words_in(contents.vocab["word"]), 1))
    params: dict[str, object] = {"word2ind": {word: word_id for word_id, word in words.items()}, "ind2word": words}
    for split in contents.manifest.splits:
        names = image_names(contents, split)
        if any(names):
            params[f"unique_img_{split}"] = names
    path.write_text(json.dumps(params), "ascii")


def _write_features(contents: Contents, path: Path) -> None:
    with h5py.File(path, "w", locking=False) as file:
        for name, split in contents.manifest.splits.items():
            for cut, rows in _linked_slices(contents, "features", name):
                _write_slice(file, name, "float32", split.samples, cut, {"images": rows["features"]})


def _dialog_columns(rows: Columns, positions: Array) -> Columns:
    columns = {
        "ans_index": rows["ans_id"].astype(np.int64) + 1,
        "num_rounds": rows["num_rounds"],
        "img_pos": positions,  # features are written in the order of the dialogs
    }
    for name in TEXTS:
        if name in rows:
            columns[name], columns[f"{name}_length"] = _unframed(name, rows)
    return columns


def _unframed(name: str, rows: Columns) -> tuple[Array, Array]:
    """The tokens and the lengths of these texts, without START and END."""
    tokens = rows[name][..., 1:-1]
    lengths = rows[f"{name}_len"] - 1
    # A short text still has its END here. Multiplying by a mask is the quick way to clear it.
    mask = np.arange(tokens.shape[-1]) < lengths[..., None]
    return tokens * mask, lengths


def _linked_slices(contents: Contents, side: Side, split: str) -> Iterator[tuple[slice, Columns]]:
    """A side table's rows in the order of the dialogs, if the split has that table."""
    name = side_table(side, split)
    if name in contents.manifest.tables:
        links = contents.table(side_table("links", split))
        yield from _slices(contents.table(name), links.column(side))


def _slices(table: Table, rows: Array) -> Iterator[tuple[slice, Columns]]:
    """These rows a few at a time, each time with their place among `rows`."""
    size = SLICE_BYTES * len(table) // table.nbytes + 1
    for start in range(0, len(rows), size):
        cut = slice(start, start + size)
        yield cut, table.take(rows[cut].astype(np.int64))


def _write_slice(file: h5py.File, split: str, dtype: str, total_rows: int, cut: slice, columns: Columns) -> None:
    for name, values in columns.items():
        file.require_dataset(f"{name}_{split}", (total_rows, *values.shape[1:]), dtype)[cut] = values
