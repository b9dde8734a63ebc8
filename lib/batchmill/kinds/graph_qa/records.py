"""The form of one graph record. Its values are checked later, many records at a time."""

import operator
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow
from batchmill.sources.pickle_runs import Run, runs_of

FIELDS = ("adj", "concepts", "qmask", "amask")
_EMPTY = np.empty(0, np.uint8)


class Record(NamedTuple):
    """A bad record becomes an empty one with a `fault`."""

    concepts: Array = _EMPTY
    in_question: Array = _EMPTY
    in_answer: Array = _EMPTY
    scores: list[Run] | None = None
    relations: int = 0
    rows: Array = _EMPTY
    columns: Array = _EMPTY
    fault: str = ""


def parse_record(record: object) -> Record:
    try:
        matrix, concepts, qmask, amask, score_of = _fields(record)
        concepts = _vector(concepts, "`concepts`", "iu")
        nodes = len(concepts)
        in_question, in_answer = _mask(qmask, "`qmask`", nodes), _mask(amask, "`amask`", nodes)
        return Record(concepts, in_question, in_answer, _scores(score_of), *_entries(matrix, nodes))
    except BadRow as error:
        return Record(fault=str(error))


def _fields(record: object) -> tuple[Any, ...]:
    if isinstance(record, (dict, Mapping)):
        try:
            return record["adj"], record["concepts"], record["qmask"], record["amask"], record.get("cid2score")
        except KeyError as error:
            raise BadRow(f"the record has no `{error.args[0]}`") from None
    if isinstance(record, tuple) and len(record) == len(FIELDS):
        return (*record, None)
    found = f"a tuple of {len(record)}" if isinstance(record, tuple) else f"a {type(record).__name__}"
    raise BadRow(f"a record should be a tuple or dict of {', '.join(FIELDS)}, not {found}")


def _vector(value: object, name: str, kinds: str) -> Array:
    # Lists are checked to be flat first: a pickle can nest one list in itself to any size.
    if not isinstance(value, (list, tuple)) or all(isinstance(item, (Integral, np.bool_)) for item in value):
        vector = np.asarray(value)
        if vector.ndim == 1 and (vector.dtype.kind in kinds or not vector.size):
            return vector
    raise BadRow(f"{name} should be a flat array of {'booleans' if 'b' in kinds else 'integers'}")


def _mask(value: object, name: str, nodes: int) -> Array:
    mask = _vector(value, name, "biu")
    if len(mask) != nodes:
        raise BadRow(f"{name} has {len(mask)} entries, but there are {nodes} concepts")
    if mask.dtype.kind != "b" and not np.isin(mask, (0, 1)).all():
        raise BadRow(f"{name} should hold booleans, not positions or ids")
    return mask


def _scores(score_of: Any) -> list[Run] | None:
    try:
        return None if score_of is None else runs_of(score_of)
    except (AttributeError, TypeError, OverflowError):
        raise BadRow("`cid2score` should be None, or a mapping from whole concept ids to numbers") from None


def _entries(matrix: Any, nodes: int) -> tuple[int, Array, Array]:
    try:
        height, width = map(operator.index, matrix.shape)
        rows, columns = _vector(matrix.row, "`adj.row`", "iu"), _vector(matrix.col, "`adj.col`", "iu")
    except (AttributeError, TypeError, ValueError):
        raise BadRow("`adj` should be a scipy COO matrix; convert it with `scipy.sparse.coo_matrix`") from None
    if width != nodes:
        raise BadRow(f"the matrix has {width} nodes, but there are {nodes} concepts")
    if not 0 <= height < 2**31 or (height % nodes if nodes else height):
        raise BadRow(f"the matrix has shape ({height}, {width}), which is not (relations * nodes, nodes)")
    if len(rows) != len(columns):
        raise BadRow(f"the matrix has {len(rows)} row coordinates and {len(columns)} column coordinates")
    return height // (nodes or 1), rows, columns
