"""The stage `select`: it chooses a split's questions, and cuts them into parts for the batch step.

Tokens are stored by span, a stretch of the statements file. Graphs are stored by chunk, a stretch of the graph file.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Array, Columns, Ragged, run_indices
from batchmill.errors import InputError, counted, quoted
from batchmill.kinds.graph_qa.indexing import NO_LABEL, UNKNOWN, WITHHELD
from batchmill.pipeline.ledger import ORIGINS, Ledger, several_origins
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output, table_of
from batchmill.sources.boundaries import cut_items
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import listed_names

PART = "part"  # `select_shard` writes `part 0`, `part 1` and so on, each with the questions of one `batch_shard`
PART_BYTES = 8 << 20
TOKEN_BYTES, NODE_BYTES = 3, 9  # roughly, as stored
ID_SEPARATORS = re.compile(r"[\s,;\"'\[\]]+")  # what may stand around an id in a CSV or JSON file


@dataclass(frozen=True)
class Wanted:
    """The recipe's settings that choose a split's questions."""

    ids: InputFile | None
    drop_ids: bool  # `ids` lists the questions to leave out, and not those to keep
    limit: int | None
    subsample: float
    num_choices: int | None
    is_train: bool


@dataclass(frozen=True)
class PartInputs:
    """The numbers of the spans and chunks that hold a part's tokens and graphs."""

    spans: list[int]
    chunks: list[int]


@dataclass(frozen=True)
class SelectionFacts:
    samples: int
    choices: int  # of each question, with padding
    parts: list[PartInputs]
    # For the build's notes:
    unlabelled: int
    only_answer: int | None  # the label, if several questions have one and it is always the same
    with_fact: int
    filtered_out: int  # by the id file
    unknown_ids: int  # in the id file
    first_unknown_id: str | None


@dataclass(frozen=True)
class _Questions:
    """Every question of a statements file, by row. A question's graphs are consecutive records of the graph file."""

    ids: list[str]
    labels: Array
    has_fact: Array
    faults: list[str]
    spans: Array
    lines: Array  # within the span
    first_graphs: Array
    graph_counts: Array
    span_starts: Array  # the first row of each span, and then the number of rows

    @classmethod
    def read(cls, parts: Sequence[Blob], graphs_if_unreadable: int | None, is_train: bool) -> "_Questions":
        columns = table_of(parts).read()
        labels, faults = columns["label"], columns["fault"]
        choice_counts = columns["choice_count"].astype(np.int64)
        if graphs_if_unreadable is None:
            graph_counts = np.where(np.array(list(map(bool, faults)), bool), 0, choice_counts)
        else:
            graph_counts = np.where(choice_counts == UNKNOWN, graphs_if_unreadable, choice_counts)

        is_withheld = labels == WITHHELD
        if is_train:
            for row in np.flatnonzero(is_withheld).tolist():
                faults[row] = "its answerKey is negative, which means no label; `train` needs one"
        elif is_withheld.any():
            labels = np.where(is_withheld, NO_LABEL, labels)
        return cls(
            ids=columns["id"],
            labels=labels,
            has_fact=columns["has_fact"],
            faults=faults,
            spans=np.arange(len(parts)).repeat([part.rows for part in parts]),
            lines=columns["line"],
            first_graphs=graph_counts.cumsum() - graph_counts,
            graph_counts=graph_counts,
            span_starts=_starts(parts),
        )

    @property
    def graph_source(self) -> int:
        """The graph file's number in origins and rejects. It follows the spans, which go by their own numbers."""
        return len(self.span_starts) - 1


def choice_bytes(max_length: int, node_slots: int) -> int:
    """About how much the table stores for a choice, apart from its edges."""
    return TOKEN_BYTES * max_length + NODE_BYTES * node_slots


@shard("batchmill.kinds.graph_qa.selection.select_shard")
def select_shard(
    out: Output,
    *,
    questions: Sequence[Blob],
    text_hashes: Sequence[Blob],
    graph_sizes: Sequence[Blob],
    graph_faults: Sequence[Blob],
    graphs_if_unreadable: int | None,
    wanted: Wanted,
    bytes_per_choice: int,
) -> SelectionFacts:
    """Filters come first and bad rows go last, so that mending a row moves no other into or out of the split.

    `graphs_if_unreadable` is None without a graph file. The graphs were then made, for the sound questions only.
    """
    table = _Questions.read(questions, graphs_if_unreadable, wanted.is_train)
    chunk_starts = _starts(graph_sizes)

    allowed, unknown_ids = _filter_by_id(table, wanted)
    rows = allowed[: wanted.limit or int(len(allowed) * wanted.subsample)]
    choices = wanted.num_choices or _usual_choice_count(table, rows)

    ledger = Ledger()
    faults_by_graph = _faults_by_graph(graph_faults, chunk_starts) if graph_faults else {}
    rows = _good_rows(ledger, table, rows, faults_by_graph, choices, may_pad=bool(wanted.num_choices))
    ledger.write_rejects(out)
    lines = {"source": table.spans[rows], "number": table.lines[rows]}
    origins = lines if graphs_if_unreadable is None else _origins(table, rows)
    out.part(ORIGINS, {**origins, TEXT_HASH: table_of(text_hashes).column(TEXT_HASH)[rows]})

    sizes = _edge_bytes(table, rows, graph_sizes) + choices * bytes_per_choice
    parts = []
    for number, part_rows in enumerate(_cut_into_parts(table, rows, sizes)):
        selection, inputs = _part(table, part_rows, chunk_starts)
        out.part(f"{PART} {number}", selection)
        parts.append(inputs)

    labels = table.labels[rows]
    answers = labels[labels != NO_LABEL]
    has_one_answer = len(answers) > 1 and (answers == answers[0]).all()
    return SelectionFacts(
        samples=len(rows),
        choices=choices,
        parts=parts,
        unlabelled=len(labels) - len(answers),
        only_answer=int(answers[0]) if has_one_answer else None,
        with_fact=int(table.has_fact[rows].sum()),
        filtered_out=len(table.ids) - len(allowed),
        unknown_ids=len(unknown_ids),
        first_unknown_id=unknown_ids[0] if unknown_ids else None,
    )


# `keep_ids` and `drop_ids`


def _filter_by_id(table: _Questions, wanted: Wanted) -> tuple[Array, list[str]]:
    """The rows that the id file allows, and the ids in it that no question has."""
    rows = np.arange(len(table.ids))
    if not wanted.ids:
        return rows, []
    is_listed, unknown_ids = _listed_in(wanted.ids, table.ids)
    is_allowed = ~is_listed if wanted.drop_ids else is_listed
    # A bad line without an id may be one of the wanted, so it stays to be reported.
    is_nameless = [bool(fault) and not name for name, fault in zip(table.ids, table.faults, strict=True)]
    return rows[is_allowed | is_nameless], unknown_ids


def _listed_in(file: InputFile, ids: Sequence[str]) -> tuple[Array, list[str]]:
    """Whether each id is in the file, and the file's ids that no question has."""
    ids = [name.strip() for name in ids]  # as the file's lines are
    entries = listed_names(file.path, file.read())
    listed = {name for _, name in entries}
    known = set(ids)
    unknown = {line: name for line, name in entries if name not in known}
    if unknown:
        _refuse_near_misses(file, unknown, unlisted=known - listed)
    return np.array([name in listed for name in ids], bool), list(unknown.values())


def _refuse_near_misses(file: InputFile, unknown_by_line: Mapping[int, str], unlisted: set[str]) -> None:
    """An id in other letter case, in quotes or beside more columns would silently put a question in the wrong split."""
    by_lower_case = {name.lower(): name for name in unlisted if name}
    for line, name in unknown_by_line.items():
        for guess in (name, *ID_SEPARATORS.split(name.replace("\0", ""))):
            if near := by_lower_case.get(guess.lower()):
                raise InputError(
                    f"{file.path}, line {line}: {quoted(name)} is no question's id, but {quoted(near)} is. "
                    "Write one id a line, exactly as in the statements."
                )


# Kept and bad rows


def _usual_choice_count(table: _Questions, rows: Array) -> int:
    counts = table.graph_counts.tolist()
    tally: Counter[int] = Counter(counts[row] for row in rows.tolist() if not table.faults[row])
    if not tally:
        return 0
    usual, _ = tally.most_common(1)[0]
    return usual


def _faults_by_graph(parts: Sequence[Blob], chunk_starts: Array) -> dict[int, str]:
    """The faults of all chunks, by each graph's position in the whole file."""
    faults = {}
    for part, start in zip(parts, chunk_starts[:-1].tolist(), strict=True):
        if part.rows:
            columns = part.read()
            for graph, cause in zip(columns["graph"].tolist(), columns["cause"], strict=True):
                faults[start + graph] = cause
    return faults


def _good_rows(
    ledger: Ledger, table: _Questions, rows: Array, graph_faults: dict[int, str], choices: int, may_pad: bool
) -> Array:
    """The rows whose line, number of choices and graphs are all sound. The others are entered in the ledger."""
    good = []
    usual_lines = "later"  # where a message says that the lines with the usual number of choices are
    first_graphs = table.first_graphs[rows].tolist()
    counts = table.graph_counts[rows].tolist()
    for row, first_graph, count in zip(rows.tolist(), first_graphs, counts, strict=True):
        cause = table.faults[row]
        if not cause and count == choices:
            usual_lines = "earlier"
        elif not cause:
            cause = _count_fault(count, choices, may_pad, usual_lines)

        if cause:
            span, line = int(table.spans[row]), int(table.lines[row])
            ledger.reject(source=span, number=line, row_id=table.ids[row], cause=cause)
        elif graph_faults and (bad_graphs := graph_faults.keys() & range(first_graph, first_graph + count)):
            graph = min(bad_graphs)
            ledger.reject(source=table.graph_source, number=graph + 1, row_id=table.ids[row], cause=graph_faults[graph])
        else:
            good.append(row)
    return np.array(good, np.int64)


def _count_fault(count: int, choices: int, may_pad: bool, usual_lines: str) -> str:
    """For a question with another number of choices than its split. It is empty if padding mends that."""
    if not may_pad:
        return f"has {counted(count, 'choice')} where {usual_lines} lines have {choices}; `num_choices` pads them"
    if count > choices:
        return f"has {count} choices, more than `num_choices = {choices}`"
    return ""


def _origins(table: _Questions, rows: Array) -> Columns:
    """Each sample's line, and then the records of its graphs."""
    counts = 1 + table.graph_counts[rows]
    # Records count from 1. So each sample's run of numbers starts one early, and the line takes that first place.
    numbers = run_indices(table.first_graphs[rows], counts)
    sources = np.full(len(numbers), table.graph_source)
    line_places = counts.cumsum() - counts
    numbers[line_places] = table.lines[rows]
    sources[line_places] = table.spans[rows]
    return several_origins(sources, numbers, counts)


# Parts


def _edge_bytes(table: _Questions, rows: Array, graph_sizes: Sequence[Blob]) -> Array:
    """For each row, the size of the edges of all its graphs."""
    sizes = [chunk.read()["bytes"] for chunk in graph_sizes]
    bytes_before = np.concatenate([[0], *sizes], dtype=np.int64).cumsum()
    firsts = table.first_graphs[rows]
    edge_bytes: Array = bytes_before[firsts + table.graph_counts[rows]] - bytes_before[firsts]
    return edge_bytes


def _cut_into_parts(table: _Questions, rows: Array, sizes: Array) -> list[Array]:
    """By the samples alone, not by the input's layout, so that the same data always gives the same parts."""
    samples = zip(rows.tolist(), sizes.tolist(), strict=True)
    weighed = ((row, f"{table.ids[row]} {size}", size) for row, size in samples)
    return [np.array(part, np.int64) for part in cut_items(weighed, PART_BYTES)]


def _part(table: _Questions, rows: Array, chunk_starts: Array) -> tuple[Columns, PartInputs]:
    """Rows count within the spans and chunks that the part uses, so an edit elsewhere leaves the part as it is."""
    graph_counts = table.graph_counts[rows]
    graphs = run_indices(table.first_graphs[rows], graph_counts)
    spans, text_rows = _within_used_blobs(rows, table.span_starts)
    chunks, graph_rows = _within_used_blobs(graphs, chunk_starts)
    selection = {
        "id": [table.ids[row] for row in rows.tolist()],
        "label": table.labels[rows],
        "text_row": text_rows,
        "graph_rows": Ragged.from_lengths(graph_rows, graph_counts),
    }
    return selection, PartInputs(spans, chunks)


def _within_used_blobs(rows: Array, starts: Array) -> tuple[list[int], Array]:
    """The blobs that hold these rows, and the rows' numbers in a table of only those blobs."""
    blob_of_row = np.searchsorted(starts, rows, side="right") - 1
    used, place_among_used = np.unique(blob_of_row, return_inverse=True)
    sizes = starts[used + 1] - starts[used]
    new_starts = sizes.cumsum() - sizes
    return used.tolist(), rows - starts[blob_of_row] + new_starts[place_among_used]


def _starts(blobs: Sequence[Blob]) -> Array:
    """Each blob's first row in a table of them all, and then the number of rows."""
    return np.cumsum([0, *(blob.rows for blob in blobs)])
