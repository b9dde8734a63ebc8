"""One graph record, checked by all the rules that need no setting."""

import array
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from batchmill.cache.columns import Array, Columns, Ragged
from batchmill.errors import BadRow
from batchmill.sources.pickle_runs import expanded

CONTEXT_CONCEPT = -1
FIELDS = ("adj", "concepts", "qmask", "amask")


def _nothing() -> Any:
    return field(default_factory=lambda: np.empty(0, np.int64))


@dataclass(frozen=True)
class Graph:
    """A bad record becomes an empty graph with a `fault`."""

    concepts: Array = _nothing()
    in_question: Array = _nothing()
    in_answer: Array = _nothing()
    scores: Array = _nothing()
    scored: int = 0  # how many of the first concepts have a score
    context_score: float = 0.0
    relations: int = 0
    rows: Array = _nothing()
    columns: Array = _nothing()
    fault: str = ""


def parse_graph(record: object) -> Graph:
    try:
        return _parse(record)
    except BadRow as error:
        return Graph(fault=str(error))


def graph_columns(graphs: Sequence[Graph]) -> Columns:
    ragged = {"concepts": np.int32, "in_question": bool, "in_answer": bool, "scores": np.float32}
    ragged |= {"rows": np.int32, "columns": np.int32}
    dense = {"scored": np.int64, "context_score": np.float32, "relations": np.int64}
    return {
        **{name: Ragged.from_rows([getattr(g, name) for g in graphs], dtype) for name, dtype in ragged.items()},
        **{name: np.array([getattr(g, name) for g in graphs], dtype) for name, dtype in dense.items()},
        "fault": [graph.fault for graph in graphs],
    }


def _parse(record: object) -> Graph:
    matrix, given_concepts, qmask, amask, score_of = _fields(record)
    concepts = _vector(given_concepts, "`concepts`", "iu").astype(np.int64)
    ids = concepts.tolist()
    if len(set(ids)) < len(ids):
        concept, times = Counter(ids).most_common(1)[0]
        raise BadRow(f"concept {concept} appears {'twice' if times == 2 else f'{times} times'}")
    if ids and not _all_below(concepts, 2**31):
        raise BadRow(f"concept {min(ids) if min(ids) < 0 else max(ids)} is negative or past int32")
    in_question, in_answer = _mask(qmask, "`qmask`", len(ids)), _mask(amask, "`amask`", len(ids))
    mentioned = in_question | in_answer
    if np.count_nonzero(mentioned[np.count_nonzero(mentioned) :]):
        raise BadRow("question and answer concepts should come before all others")
    return Graph(concepts, in_question, in_answer, *_scores(score_of, ids), *_entries(matrix, len(ids)))


def _fields(record: object) -> tuple[Any, ...]:
    if isinstance(record, Mapping):
        if missing := [name for name in FIELDS if name not in record]:
            raise BadRow(f"the record has no `{missing[0]}`")
        return (*(record[name] for name in FIELDS), record.get("cid2score"))
    if isinstance(record, tuple) and len(record) == len(FIELDS):
        return (*record, None)
    found = f"a tuple of {len(record)}" if isinstance(record, tuple) else f"a {type(record).__name__}"
    raise BadRow(f"a record should be a tuple or dict of {', '.join(FIELDS)}, not {found}")


def _vector(value: object, name: str, kinds: str) -> Array:
    # Lists are checked to be flat first: a pickle can nest one list in itself to any size.
    if not isinstance(value, list | tuple) or all(isinstance(item, Integral | np.bool_) for item in value):
        vector = np.asarray(value)
        if vector.ndim == 1 and (vector.dtype.kind in kinds or not vector.size):
            return vector
    raise BadRow(f"{name} should be a flat array of {'booleans' if 'b' in kinds else 'integers'}")


def _all_below(values: Array, stop: int) -> bool:
    """And none negative. On short arrays argmin and argmax are several times quicker than min and max."""
    return bool(values.item(values.argmin()) >= 0 and values.item(values.argmax()) < stop)


def _mask(value: object, name: str, nodes: int) -> Array:
    mask = _vector(value, name, "biu")
    if len(mask) != nodes:
        raise BadRow(f"{name} has {len(mask)} entries, but there are {nodes} concepts")
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise BadRow(f"{name} should hold booleans, not positions or ids")
    return mask != 0


def _scores(score_of: object, ids: list[int]) -> tuple[Array, int, float]:
    """A concept may lack a score as long as it is pruned, which the settings decide later."""
    if score_of is None:
        return np.zeros(len(ids), np.float32), len(ids), 0.0
    if not isinstance(score_of, Mapping):
        raise BadRow("`cid2score` should be None, or a mapping from concept id to score")
    found = array.array("f")  # unlike NumPy, it refuses None and strings
    try:
        score_of = expanded(score_of)
        found.append(score_of.get(CONTEXT_CONCEPT, 0.0))
        with suppress(KeyError):
            found.extend(map(score_of.__getitem__, ids))
    except (TypeError, OverflowError):
        raise BadRow("`cid2score` holds a score that is not a number") from None
    scored = len(found) - 1
    found.extend([0.0] * (len(ids) - scored))
    return np.frombuffer(found, np.float32)[1:], scored, found[0]


def _entries(matrix: Any, nodes: int) -> tuple[int, Array, Array]:
    shape = getattr(matrix, "shape", None)
    sound_shape = isinstance(shape, tuple) and len(shape) == 2 and all(isinstance(n, Integral) for n in shape)
    if not sound_shape or not hasattr(matrix, "row"):
        raise BadRow("`adj` should be a scipy COO matrix; convert it with `scipy.sparse.coo_matrix`")
    height, width = map(int, matrix.shape)
    if width != nodes:
        raise BadRow(f"the matrix has {width} nodes, but there are {nodes} concepts")
    if not 0 <= height < 2**31 or (height % nodes if nodes else height):
        raise BadRow(f"the matrix has shape ({height}, {width}), which is not (relations * nodes, nodes)")
    rows, columns = _vector(matrix.row, "`adj.row`", "iu"), _vector(matrix.col, "`adj.col`", "iu")
    if len(rows) != len(columns):
        raise BadRow(f"the matrix has {len(rows)} row coordinates and {len(columns)} column coordinates")
    if len(rows) and not (_all_below(rows, height) and _all_below(columns, width)):
        raise BadRow(f"the matrix has an entry outside its shape ({height}, {width})")
    return height // max(nodes, 1), rows, columns
