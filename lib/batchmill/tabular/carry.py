"""The key `carry`. A kind's shards keep each sample's cells as text, and its batch step gives them their type.

The loader then serves these columns by itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from batchmill.columns.arrays import Array, Columns, Strings, strings
from batchmill.columns.carried import carried_column
from batchmill.errors import InputError, counted
from batchmill.pipeline.stage import Results
from batchmill.tabular.cells import Cell
from batchmill.tabular.spreads import CarriedType, Spread
from batchmill.tabular.table_index import TableIndex


class Carried(NamedTuple):
    key: str  # as the recipe spells the column
    type: CarriedType


def carried_texts(cells: Mapping[str, Cell], keys: Sequence[str]) -> dict[str, str]:
    """One row's cells, by their stored columns."""
    return {carried_column(key): _text_of(cells[key]) for key in keys}


def carried_columns(rows: Sequence[Mapping[str, Cell]], keys: Sequence[str]) -> dict[str, Strings]:
    """The same for many rows."""
    return {carried_column(key): strings([_text_of(cells[key]) for cells in rows]) for key in keys}


def _text_of(cell: Cell) -> str:
    return orjson.dumps(cell).decode() if isinstance(cell, list) else str(cell or "")


def typed_columns(texts: Columns, carried: Sequence[Carried]) -> dict[str, Array | Strings]:
    """`texts` has Arrow strings under the names from `carried_texts`."""
    columns = {}
    for key, type_name in carried:
        name = carried_column(key)
        columns[name] = _typed(texts[name].to_pylist(), type_name)
    return columns


def _typed(texts: Sequence[str], type_name: CarriedType) -> Array | Strings:
    if type_name == "str":
        return strings(texts)
    if type_name == "int64":
        return np.array([int(text.partition(".")[0]) for text in texts], np.int64)
    return np.array([float(text.strip() or "nan") for text in texts], type_name)


class Carry:
    """What the indexed tables carry. A column has one type in all splits."""

    def __init__(self, indexes: Mapping[str, TableIndex], results: Results) -> None:
        """`indexes` are by split."""
        self._spreads: dict[str, Spread] = {}
        self._keys: dict[str, list[str]] = {split: [] for split in indexes}
        self._lacks: dict[tuple[str, str], str] = {}  # by split and column
        for split, index in indexes.items():
            for key in index.carried:
                lack = index.lack(results, [key])
                if lack and index.has_column(results, key):  # only some of its files do
                    raise InputError(f"{lack}. Add it, or take it out of `carry`.")
                if lack:
                    self._lacks[split, key] = lack
                    continue
                self._keys[split].append(key)
                if split == index.splits[-1]:  # those held out of it share its rows
                    self._spreads[key] = self._spreads.get(key, Spread()) + index.spread(results, key)
        for (_, key), lack in self._lacks.items():
            if key not in self._spreads:
                raise InputError(f"{lack}. Correct `carry`.")

    def columns(self, split: str) -> list[Carried]:
        return [Carried(key, self._spreads[key].type) for key in self._keys.get(split, ())]

    def with_batch_keys(self, split: str, own_keys: Mapping[str, str]) -> dict[str, str]:
        """The kind's own batch keys, and then the carried ones."""
        keys = dict(own_keys)
        for key, type_name in self.columns(split):
            if key in own_keys:
                raise InputError(f"`carry` has `{key}`, which is a key of the batch already. Remove it from `carry`.")
            keys[key] = f"{type_name} [B]"
        return keys

    def notes(self) -> Iterator[str]:
        for (split, key), lack in self._lacks.items():
            yield f"split `{split}` does not carry `{key}`: {lack}"
        for key, spread in self._spreads.items():
            if spread.texts and spread.with_commas == spread.texts:
                yield f"`{key}` is carried as text, as its numbers have commas; write them with only a decimal point"
            elif 0 < spread.texts < spread.numbers:
                yield f"`{key}` is carried as text, as it has no plain number in {counted(spread.texts, 'row')}"
            elif spread.gaps and spread.type != "str":
                yield f"`{key}` is carried with NaN for {counted(spread.gaps, 'empty cell')}"
