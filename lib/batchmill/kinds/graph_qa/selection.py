"""The index of a split: which questions it has, where their tokens and graphs are, and how it is cut into parts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import counted
from batchmill.kinds.graph_qa.id_filter import listed_in
from batchmill.kinds.graph_qa.statements import NO_LABEL, UNKNOWN, WITHHELD
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output, table_of
from batchmill.sources.boundaries import Cutter
from batchmill.sources.inputs import InputFile

PART_BYTES = 8 << 20


@dataclass(frozen=True)
class Wanted:
    ids: InputFile | None
    drop_ids: bool
    limit: int | None
    subsample: float
    num_choices: int | None
    is_train: bool


@dataclass(frozen=True)
class _Questions:
    """Every question of a file. Sources are numbered: first the spans of statements, then the graph file."""

    columns: dict[str, Any]
    span_starts: Array
    span: Array
    first_graph: Array
    graph_count: Array

    @classmethod
    def read(cls, parts: Sequence[Blob], graphs_if_unreadable: int, is_train: bool) -> "_Questions":
        columns = table_of(parts).read()
        withheld = np.flatnonzero(columns["label"] == WITHHELD)
        if is_train:
            for row in withheld.tolist():
                columns["fault"][row] = "its answerKey is negative, which means no label; `train` needs one"
        elif len(withheld):
            columns["label"] = np.where(columns["label"] == WITHHELD, NO_LABEL, columns["label"])
        given = columns["choice_count"].astype(np.int64)
        counts = np.where(given == UNKNOWN, graphs_if_unreadable, given)
        span = np.arange(len(parts)).repeat([part.rows for part in parts])
        return cls(columns, _starts(parts), span, counts.cumsum() - counts, counts)

    @property
    def graph_source(self) -> int:
        return len(self.span_starts) - 1


@shard("batchmill.kinds.graph_qa.selection.select_shard")
def select_shard(
    out: Output,
    *,
    questions: Sequence[Blob],
    graph_sizes: Sequence[Blob],
    graph_faults: Sequence[Blob],
    graphs_if_unreadable: int,
    wanted: Wanted,
    bytes_per_choice: int,
) -> Facts:
    """Filters come first and bad rows go last, so that mending a row moves no other into or out of the split."""
    every = _Questions.read(questions, graphs_if_unreadable, wanted.is_train)
    chunk_starts = _starts(graph_sizes)
    allowed, unknown_ids = _filter(every, wanted)
    rows = allowed[: wanted.limit or int(len(allowed) * wanted.subsample)]
    choices, rejects = _check(every, rows, _faults_by_record(graph_faults, chunk_starts), wanted.num_choices)
    rows = np.setdiff1d(rows, list(rejects), assume_unique=True)
    out.part("rejects", reject_columns(list(rejects.values())))
    out.part("origins", _origins(every, rows))

    bytes_before = np.concatenate([[0], *(blob.read()["bytes"] for blob in graph_sizes)], dtype=np.int64).cumsum()
    first, count = every.first_graph[rows], every.graph_count[rows]
    sizes = bytes_before[first + count] - bytes_before[first] + choices * bytes_per_choice
    parts = [_write_part(out, n, every, part, chunk_starts) for n, part in enumerate(_cut(every, rows, sizes))]
    labels = every.columns["label"][rows]
    answers = labels[labels != NO_LABEL]
    return {
        "samples": len(rows),
        "choices": choices,
        "parts": parts,
        "unlabelled": len(labels) - len(answers),
        "only_answer": int(answers[0]) if len(answers) > 1 and (answers == answers[0]).all() else None,
        "with_fact": int(every.columns["has_fact"][rows].sum()),
        "filtered_out": len(every.span) - len(allowed),
        "unknown_ids": len(unknown_ids),
        "first_unknown_id": unknown_ids[0] if unknown_ids else None,
    }


def _starts(parts: Sequence[Blob]) -> Array:
    return np.cumsum([0, *(part.rows for part in parts)])


def _faults_by_record(parts: Sequence[Blob], chunk_starts: Array) -> dict[int, str]:
    faults = ((int(start), part.read()) for start, part in zip(chunk_starts, parts, strict=False) if part.rows)
    return {
        start + graph: cause
        for start, columns in faults
        for graph, cause in zip(columns["graph"].tolist(), columns["cause"], strict=True)
    }


def _filter(every: _Questions, wanted: Wanted) -> tuple[Array, list[str]]:
    ids = every.columns["id"]
    rows, unknown_ids = np.arange(len(ids)), list[str]()
    if wanted.ids:
        listed, unknown_ids = listed_in(wanted.ids, ids)
        # A bad line without an id may be one of the wanted, so it stays to be reported.
        nameless = [bool(fault) and not name for name, fault in zip(ids, every.columns["fault"], strict=True)]
        rows = rows[(listed != wanted.drop_ids) | nameless]
    return rows, unknown_ids


def _check(
    every: _Questions, rows: Array, graph_faults: dict[int, str], num_choices: int | None
) -> tuple[int, dict[int, tuple[int, int, str, str]]]:
    """The split's number of choices, and its rejects by row."""
    ids, faults, counts = every.columns["id"], every.columns["fault"], every.graph_count.tolist()
    usual = Counter(counts[row] for row in rows.tolist() if not faults[row]).most_common(1)
    choices = num_choices or (usual[0][0] if usual else 0)
    rejects, others = {}, "later"
    for row, first in zip(rows.tolist(), every.first_graph[rows].tolist(), strict=True):
        cause, count = faults[row], counts[row]
        if not cause and count == choices:
            others = "earlier"
        elif not cause and not num_choices:
            cause = f"has {counted(count, 'choice')} where {others} lines have {choices}; `num_choices` pads them"
        elif not cause and count > choices:
            cause = f"has {count} choices, more than `num_choices = {choices}`"
        if cause:
            rejects[row] = (int(every.span[row]), int(every.columns["line"][row]), ids[row], cause)
        elif graph_faults and (bad := graph_faults.keys() & range(first, first + count)):
            rejects[row] = (every.graph_source, min(bad) + 1, ids[row], graph_faults[min(bad)])
    return choices, rejects


def _origins(every: _Questions, rows: Array) -> dict[str, Ragged]:
    """Each sample's line, then its graphs' records."""
    lengths = every.graph_count[rows] + 1
    starts = lengths.cumsum() - lengths
    numbers = np.arange(lengths.sum()) + (every.first_graph[rows] - starts).repeat(lengths)
    sources = np.full(len(numbers), every.graph_source)
    numbers[starts], sources[starts] = every.columns["line"][rows], every.span[rows]
    return {"source": Ragged.from_lengths(sources, lengths), "number": Ragged.from_lengths(numbers, lengths)}


def _cut(every: _Questions, rows: Array, sizes: Array) -> list[Array]:
    """By the samples alone, not by the input's layout, so that the same data always gives the same parts."""
    cutter, ids = Cutter(PART_BYTES), every.columns["id"]
    samples = enumerate(zip(rows.tolist(), sizes.tolist(), strict=True), 1)
    ends = {end for end, (row, size) in samples if cutter.ends_shard(f"{ids[row]} {size}".encode(), size)}
    return [rows[start:stop] for start, stop in pairwise(sorted({0, *ends, len(rows)}))]


def _write_part(out: Output, number: int, every: _Questions, rows: Array, chunk_starts: Array) -> Facts:
    """Rows count within the spans and chunks that the part uses, so an edit elsewhere leaves it as it is."""
    counts = every.graph_count[rows]
    graphs = np.arange(counts.sum()) + (every.first_graph[rows] - (counts.cumsum() - counts)).repeat(counts)
    spans, text_rows = _within_used(rows, every.span_starts)
    chunks, graph_rows = _within_used(graphs, chunk_starts)
    out.part(
        f"part {number}",
        {
            "id": [every.columns["id"][row] for row in rows.tolist()],
            "label": every.columns["label"][rows],
            "text_row": text_rows,
            "graph_rows": Ragged.from_lengths(graph_rows, counts),
        },
    )
    return {"spans": spans, "chunks": chunks}


def _within_used(rows: Array, starts: Array) -> tuple[list[int], Array]:
    """The parts that hold these rows, and the rows' numbers in a table of only those parts."""
    part = np.searchsorted(starts, rows, side="right") - 1
    used, rank = np.unique(part, return_inverse=True)
    sizes = starts[used + 1] - starts[used]
    return used.tolist(), rows - starts[part] + (sizes.cumsum() - sizes)[rank]
