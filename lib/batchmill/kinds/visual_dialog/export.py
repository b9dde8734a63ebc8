"""The three files that visdial-rl reads, under the names that its flags default to."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.columns.table import Table
from batchmill.kind import Exported
from batchmill.kinds.visual_dialog.tables import TEXTS, Side, side_table

SLICE_BYTES = 16 << 20


def export_files(contents: Contents) -> Exported:
    return {
        "chat_processed_data.h5": partial(_write_dialogs, contents),
        "chat_processed_params.json": partial(_write_params, contents),
        "data_img.h5": partial(_write_features, contents),
    }


def image_names(contents: Contents, split: str) -> list[str]:
    """Empty ones where they are unknown."""
    names: list[str] = contents.table(side_table("names", split)).read()["name"]
    return names


def _write_params(contents: Contents, path: Path) -> None:
    words = dict(enumerate(contents.vocab["word"][1:-2], 1))
    params: dict[str, Any] = {"word2ind": {word: number for number, word in words.items()}, "ind2word": words}
    for split in contents.manifest.splits:
        if any(names := image_names(contents, split)):
            params[f"unique_img_{split}"] = names
    path.write_text(json.dumps(params), "ascii")


def _write_dialogs(contents: Contents, path: Path) -> None:
    with h5py.File(path, "w", locking=False) as file:
        for split in contents.manifest.splits:
            table = contents.table(split)
            fill = partial(_fill, file, split, "uint32")
            for cut, rows in _slices(table, np.arange(len(table))):
                columns = {"ans_index": rows["ans_id"].astype(np.int64) + 1, "num_rounds": rows["num_rounds"]}
                columns["img_pos"] = np.arange(len(table))[cut]
                for name in TEXTS:
                    if name in rows:
                        columns[name], columns[f"{name}_length"] = _unframed(name, rows)
                fill(len(table), cut, columns)
            for cut, rows in _linked(contents, "options", split):
                fill(len(table), cut, {"opt": rows["opt"].astype(np.int64) + 1})
            if side_table("pool", split) in contents.manifest.tables:
                pool = contents.table(side_table("pool", split))
                for cut, rows in _slices(pool, np.arange(len(pool))):
                    fill(len(pool), cut, dict(zip(["opt_list", "opt_length"], _unframed("opt", rows), strict=True)))


def _write_features(contents: Contents, path: Path) -> None:
    with h5py.File(path, "w", locking=False) as file:
        for name, split in contents.manifest.splits.items():
            for cut, rows in _linked(contents, "features", name):
                _fill(file, name, "float32", split.samples, cut, {"images": rows["features"]})


def _linked(contents: Contents, side: Side, split: str) -> Iterator[tuple[slice, Columns]]:
    """A side table's rows in the order of the dialogs, if the split has it."""
    if (name := side_table(side, split)) in contents.manifest.tables:
        yield from _slices(contents.table(name), contents.table(side_table("links", split)).column(side))


def _slices(table: Table, rows: Array) -> Iterator[tuple[slice, Columns]]:
    for start in range(0, len(rows), size := SLICE_BYTES * len(table) // table.nbytes + 1):
        yield (cut := slice(start, start + size)), table.take(rows[cut].astype(np.int64))


def _fill(file: Any, split: str, dtype: str, count: int, cut: slice, columns: Columns) -> None:
    for name, values in columns.items():
        file.require_dataset(f"{name}_{split}", (count, *values.shape[1:]), dtype)[cut] = values


def _unframed(name: str, rows: Columns) -> tuple[Array, Array]:
    tokens, lengths = rows[name][..., 1:-1], rows[f"{name}_len"] - 1
    return tokens * (np.arange(tokens.shape[-1]) < lengths[..., None]), lengths
