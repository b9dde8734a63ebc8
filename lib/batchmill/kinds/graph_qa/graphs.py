"""Records to columns of raw graphs, with the checks on their values that need no setting."""

from collections.abc import Sequence

import numpy as np

from batchmill.columns.arrays import Array, Columns, Ragged
from batchmill.kinds.graph_qa.records import Record

CONTEXT_CONCEPT = -1
CONCEPT_LIMIT = 2**31


def graph_columns(records: Sequence[Record]) -> Columns:
    """A bad graph is left empty, with its `fault`."""
    columns = {
        "concepts": _integers([record.concepts for record in records]),
        "in_question": Ragged.from_rows([record.in_question for record in records], bool),
        "in_answer": Ragged.from_rows([record.in_answer for record in records], bool),
        "rows": _integers([record.rows for record in records]),
        "columns": _integers([record.columns for record in records]),
        "relations": np.array([record.relations for record in records], np.int64),
        "fault": [record.fault for record in records],
    }
    if faults := _coordinate_faults(columns) | _concept_faults(columns):
        return graph_columns([Record(fault=faults[n]) if n in faults else record for n, record in enumerate(records)])
    return columns | _scores(records, columns)


def _integers(rows: Sequence[Array]) -> Ragged:
    return Ragged.from_rows(rows, np.int64 if any(row.dtype.char not in "bBhHi" for row in rows) else np.int32)


def _tagged(graph: Array, concepts: Array) -> Array:
    """One int64 for a graph and a concept, the context included, ordered by graph."""
    return np.asarray((graph << 32) + concepts + 1)


def _coordinate_faults(columns: Columns) -> dict[int, str]:
    nodes = columns["concepts"].lengths
    heights = columns["relations"] * nodes
    linked = np.flatnonzero(columns["rows"].lengths)
    firsts = columns["rows"].offsets[linked]
    outside = np.zeros(len(linked), bool)
    for values, stops in ((columns["rows"].values, heights), (columns["columns"].values, nodes)):
        unsigned = values.view(f"u{values.itemsize}")  # a negative coordinate becomes a huge one
        outside |= np.maximum.reduceat(unsigned, firsts) >= stops[linked]
    return {
        g: f"the matrix has an entry outside its shape ({heights[g]}, {nodes[g]})" for g in linked[outside].tolist()
    }


def _concept_faults(columns: Columns) -> dict[int, str]:
    concepts = columns["concepts"].values
    graph = np.arange(len(columns["concepts"])).repeat(columns["concepts"].lengths)
    if (outside := (concepts < 0) | (concepts >= CONCEPT_LIMIT)).any():
        pairs = zip(graph[outside].tolist(), concepts[outside].tolist(), strict=True)
        return {g: f"concept {concept} is negative or past int32" for g, concept in pairs}
    mentioned = columns["in_question"].values | columns["in_answer"].values
    late = graph[1:][mentioned[1:] & ~mentioned[:-1] & (graph[1:] == graph[:-1])]
    faults = dict.fromkeys(late.tolist(), "question and answer concepts should come before all others")
    tags = np.sort(_tagged(graph, concepts))
    repeated, extra = np.unique(tags[1:][tags[1:] == tags[:-1]], return_counts=True)
    for tag, times in zip(repeated.tolist(), (extra + 1).tolist(), strict=True):
        faults[tag >> 32] = f"concept {(tag & 0xFFFFFFFF) - 1} appears {'twice' if times == 2 else f'{times} times'}"
    return faults


def _scores(records: Sequence[Record], columns: Columns) -> dict[str, object]:
    """`scored` counts the concepts before the first that has no score, which is fine as long as it is pruned."""
    runs = [(number, run) for number, record in enumerate(records) for run in record.scores or ()]
    keys = Ragged.from_rows([run.keys for _, run in runs], np.int64)
    owner = np.array([number for number, _ in runs], np.int64).repeat(keys.lengths)
    usable = (keys.values >= CONTEXT_CONCEPT) & (keys.values < CONCEPT_LIMIT)
    # A last entry past all graphs keeps every search in range.
    known = np.append(np.where(usable, _tagged(owner, keys.values), -1), len(records) << 32)
    values = Ragged.from_rows([*(run.values for _, run in runs), [0]], np.float32).values
    order = known.argsort()
    known, values = known[order], values[order]

    def look_up(tags: Array) -> tuple[Array, Array]:
        places = known.searchsorted(tags)
        found = known[places] == tags
        return np.where(found, values[places], np.float32(0)), found

    concepts, graphs = columns["concepts"], np.arange(len(records))
    graph = graphs.repeat(scored := concepts.lengths)
    scores, found = look_up(_tagged(graph, concepts.values))
    missing = np.flatnonzero(~found & np.array([record.scores is not None for record in records])[graph])
    np.minimum.at(scored, graph[missing], missing - concepts.offsets[graph[missing]])
    context_scores, _ = look_up(_tagged(graphs, np.full_like(graphs, CONTEXT_CONCEPT)))
    return {"scores": Ragged(scores, concepts.offsets), "scored": scored, "context_score": context_scores}
