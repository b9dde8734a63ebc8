"""A graph's record, from a graph file or from a row that is given to `encode`: checked, and stored as columns.

These *raw* graphs are what `adjacency.prune` takes. No setting shapes them.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.errors import BadRow
from batchmill.sources.pickle_runs import Run, runs_of

FIELDS = ("adj", "concepts", "qmask", "amask")
CONTEXT_CONCEPT = -1  # the context node's key in `cid2score`
INT32_LIMIT = 2**31
TAG_BITS = 32  # see `_tags`

_EMPTY = np.empty(0, np.uint8)


class Record(NamedTuple):
    """One graph of the file. A bad record becomes an empty one with a `fault`."""

    concepts: Array = _EMPTY
    in_question: Array = _EMPTY
    in_answer: Array = _EMPTY
    scores: list[Run] | None = None
    relations: int = 0
    rows: Array = _EMPTY  # with `columns`, the coordinates of the matrix's entries
    columns: Array = _EMPTY
    fault: str = ""


# Checking the form of one record


def parse_record(record: object) -> Record:
    """This checks types and shapes. `graph_columns` checks the values, which is quicker for many records at a time."""
    try:
        adj, concepts, qmask, amask, cid2score = _fields(record)
        concepts = _vector(concepts, "`concepts`", kinds="iu")
        in_question = _mask(qmask, "`qmask`", len(concepts))
        in_answer = _mask(amask, "`amask`", len(concepts))
        scores = _score_runs(cid2score)
        relations, rows, columns = _matrix(adj, len(concepts))
    except BadRow as error:
        return Record(fault=str(error))
    return Record(concepts, in_question, in_answer, scores, relations, rows, columns)


def _fields(record: object) -> tuple[Any, ...]:
    """The values of FIELDS, and then `cid2score` or None."""
    if isinstance(record, (dict, Mapping)):  # the test for `dict` is the quick one
        try:
            return record["adj"], record["concepts"], record["qmask"], record["amask"], record.get("cid2score")
        except KeyError as error:
            raise BadRow(f"the record has no `{error.args[0]}`") from None
    if isinstance(record, tuple) and len(record) == len(FIELDS):
        return (*record, None)
    given = f"a tuple of {len(record)}" if isinstance(record, tuple) else f"a {type(record).__name__}"
    raise BadRow(f"a record should be a tuple or dict of {', '.join(FIELDS)}, not {given}")


def _vector(value: object, name: str, kinds: str) -> Array:
    """`kinds` are NumPy's letters for the allowed dtypes: b for booleans, and i and u for integers."""
    # NumPy gets only a list that is known to be flat, since a pickle can nest one list in itself to any size.
    if not isinstance(value, (list, tuple)) or all(isinstance(item, (Integral, np.bool_)) for item in value):
        vector = np.asarray(value)
        if vector.ndim == 1 and (vector.dtype.kind in kinds or not vector.size):
            return vector
    raise BadRow(f"{name} should be a flat array of {'booleans' if 'b' in kinds else 'integers'}")


def _mask(value: object, name: str, nodes: int) -> Array:
    mask = _vector(value, name, kinds="biu")
    if len(mask) != nodes:
        raise BadRow(f"{name} has {len(mask)} entries, but there are {nodes} concepts")
    if mask.dtype.kind != "b" and not np.isin(mask, (0, 1)).all():
        raise BadRow(f"{name} should hold booleans, not positions or ids")
    return mask


def _score_runs(cid2score: Any) -> list[Run] | None:
    try:
        return None if cid2score is None else runs_of(cid2score)
    except (AttributeError, TypeError, OverflowError):
        raise BadRow("`cid2score` should be None, or a mapping from whole concept ids to numbers") from None


def _matrix(adj: Any, nodes: int) -> tuple[int, Array, Array]:
    """The number of relations, and the rows and columns of the entries."""
    try:
        height, width = map(operator.index, adj.shape)
        rows = _vector(adj.row, "`adj.row`", kinds="iu")
        columns = _vector(adj.col, "`adj.col`", kinds="iu")
    except (AttributeError, TypeError, ValueError):
        raise BadRow("`adj` should be a scipy COO matrix; convert it with `scipy.sparse.coo_matrix`") from None
    if width != nodes:
        raise BadRow(f"the matrix has {width} nodes, but there are {nodes} concepts")
    relations, spare_rows = divmod(height, nodes) if nodes else (0, height)
    if spare_rows or not 0 <= height < INT32_LIMIT:
        raise BadRow(f"the matrix has shape ({height}, {width}), which is not (relations * nodes, nodes)")
    if len(rows) != len(columns):
        raise BadRow(f"the matrix has {len(rows)} row coordinates and {len(columns)} column coordinates")
    return relations, rows, columns


# Checking the values of many records


def graph_columns(records: Sequence[Record]) -> Columns:
    """A row for each record. A bad graph is left empty, with its `fault`."""
    concepts = _integers([record.concepts for record in records])
    graphs = {
        "concepts": concepts,
        "in_question": Ragged.from_rows([record.in_question for record in records], bool),
        "in_answer": Ragged.from_rows([record.in_answer for record in records], bool),
        "rows": _integers([record.rows for record in records]),
        "columns": _integers([record.columns for record in records]),
        "relations": np.array([record.relations for record in records], np.int64),
        "fault": [record.fault for record in records],
    }
    faults = _coordinate_faults(graphs) | _concept_faults(graphs)
    if not faults:
        return graphs | _score_columns(records, concepts)

    # Start again without the bad graphs. One fault can hide others, which that pass then finds.
    emptied = list(records)
    for graph, fault in faults.items():
        emptied[graph] = Record(fault=fault)
    return graph_columns(emptied)


def _integers(rows: Sequence[Array]) -> Ragged:
    fits_int32 = all(row.dtype.char in "bBhHi" for row in rows)  # types of 8 or 16 bits, and int32 itself
    return Ragged.from_rows(rows, np.int32 if fits_int32 else np.int64)


def _coordinate_faults(graphs: Columns) -> dict[int, str]:
    widths = graphs["concepts"].lengths
    heights = graphs["relations"] * widths
    with_entries = np.flatnonzero(graphs["rows"].lengths)
    first_entries = graphs["rows"].offsets[with_entries]
    is_outside = np.zeros(len(with_entries), bool)
    for coordinates, limits in ((graphs["rows"].values, heights), (graphs["columns"].values, widths)):
        unsigned = coordinates.view(f"u{coordinates.itemsize}")  # a negative coordinate becomes a huge one
        is_outside |= np.maximum.reduceat(unsigned, first_entries) >= limits[with_entries]
    return {
        graph: f"the matrix has an entry outside its shape ({heights[graph]}, {widths[graph]})"
        for graph in with_entries[is_outside].tolist()
    }


def _concept_faults(graphs: Columns) -> dict[int, str]:
    concepts = graphs["concepts"].values
    owners = np.arange(len(graphs["concepts"])).repeat(graphs["concepts"].lengths)
    is_outside = (concepts < 0) | (concepts >= INT32_LIMIT)
    if is_outside.any():  # such concepts have no tags, so the other checks must wait
        outside = zip(owners[is_outside].tolist(), concepts[is_outside].tolist(), strict=True)
        return {graph: f"concept {concept} is negative or past int32" for graph, concept in outside}

    is_mentioned = graphs["in_question"].values | graphs["in_answer"].values
    follows_unmentioned = is_mentioned[1:] & ~is_mentioned[:-1] & (owners[1:] == owners[:-1])
    out_of_order = owners[1:][follows_unmentioned].tolist()
    faults = dict.fromkeys(out_of_order, "question and answer concepts should come before all others")

    tags = np.sort(_tags(owners, concepts))
    repeated, repeats = np.unique(tags[1:][tags[1:] == tags[:-1]], return_counts=True)
    for tag, times in zip(repeated.tolist(), (repeats + 1).tolist(), strict=True):
        graph, concept = _untagged(tag)
        how_often = "twice" if times == 2 else f"{times} times"
        faults[graph] = f"concept {concept} appears {how_often}"
    return faults


def _score_columns(records: Sequence[Record], concepts: Ragged) -> dict[str, object]:
    """A missing score is 0. It is a fault only if its concept is kept, which `adjacency` tells from `scored`."""
    table = _ScoreTable.of(records)
    graphs = np.arange(len(records))
    owners = graphs.repeat(concepts.lengths)
    scores, has_score = table.look_up(_tags(owners, concepts.values))
    context_scores, _ = table.look_up(_tags(graphs, np.full_like(graphs, CONTEXT_CONCEPT)))

    # Count each graph's concepts before the first that lacks a score. A graph without `cid2score` lacks none.
    needs_scores = np.array([record.scores is not None for record in records])
    missing = np.flatnonzero(~has_score & needs_scores[owners])
    scored = concepts.lengths.copy()
    np.minimum.at(scored, owners[missing], missing - concepts.offsets[owners[missing]])
    return {"scores": Ragged(scores, concepts.offsets), "scored": scored, "context_score": context_scores}


@dataclass(frozen=True)
class _ScoreTable:
    """Every `cid2score` of many graphs, sorted by tag."""

    tags: Array
    scores: Array

    @classmethod
    def of(cls, records: Sequence[Record]) -> "_ScoreTable":
        runs: list[Run] = []
        graph_of_run = []
        for graph, record in enumerate(records):
            for run in record.scores or ():
                runs.append(run)
                graph_of_run.append(graph)
        concepts = Ragged.from_rows([run.keys for run in runs], np.int64)
        owners = np.array(graph_of_run, np.int64).repeat(concepts.lengths)
        is_valid = (concepts.values >= CONTEXT_CONCEPT) & (concepts.values < INT32_LIMIT)
        tags = np.where(is_valid, _tags(owners, concepts.values), -1)  # nothing looks up a negative tag

        # A last entry past all graphs keeps every search in range.
        tags = np.append(tags, len(records) << TAG_BITS)
        scores = Ragged.from_rows([*(run.values for run in runs), [0]], np.float32).values
        order = tags.argsort()
        return cls(tags[order], scores[order])

    def look_up(self, tags: Array) -> tuple[Array, Array]:
        """Each tag's score or 0, and whether it has one."""
        places = self.tags.searchsorted(tags)
        has_score = self.tags[places] == tags
        return np.where(has_score, self.scores[places], np.float32(0)), has_score


def _tags(graphs: Array, concepts: Array) -> Array:
    """A tag is one int64 for a graph and a concept, so that one sort or search serves all graphs."""
    return np.asarray((graphs << TAG_BITS) + concepts - CONTEXT_CONCEPT)


def _untagged(tag: int) -> tuple[int, int]:
    graph, rest = divmod(tag, 1 << TAG_BITS)
    return graph, rest + CONTEXT_CONCEPT
