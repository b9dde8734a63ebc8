"""The files that DRAGON's and QA-GNN's loaders read, for the splits whose graphs were made from triples."""

import json
import pickle
import string
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Columns
from batchmill.errors import InputError
from batchmill.kind import Exported
from batchmill.kinds.graph_qa import tables
from batchmill.kinds.graph_qa.extraction import KnowledgeGraph
from batchmill.kinds.graph_qa.records import records_of

ROWS_AT_ONCE = 256
PROTOCOL = 3  # the last in which an object's bytes do not depend on what was pickled before it


def export_files(contents: Contents) -> Exported:
    splits = [split for split in contents.manifest.splits if tables.nodes_table(split) in contents.manifest.tables]
    if not splits:
        raise InputError(f"{contents.folder} has no export, since it was built from the original's own graph files")
    files: dict[str, Callable[[Path], None]] = {
        "concept.txt": partial(_write_names, contents.vocab["concept"]),
        "relations.txt": partial(_write_names, contents.vocab["relation"]),
    }
    for split in splits:
        files[f"statement/{split}.statement.jsonl"] = partial(_write_statements, contents, split)
        files[f"graph/{split}.graph.adj.pk"] = partial(_write_graphs, contents, split)
    return files


def _write_names(names: Sequence[str], path: Path) -> None:
    path.write_text("".join(f"{name}\n" for name in names), "utf-8")


def _node_slices(contents: Contents, split: str) -> Iterator[Columns]:
    table = contents.table(tables.nodes_table(split))
    for start in range(0, len(table), ROWS_AT_ONCE):
        yield table.take(np.arange(start, min(start + ROWS_AT_ONCE, len(table))))


def _write_graphs(contents: Contents, split: str, path: Path) -> None:
    """One list, as QA-GNN needs. Its records are pickled one at a time, so that they never all lie in memory."""
    from scipy.sparse import coo_matrix

    knowledge = KnowledgeGraph(tables.viewed(contents, tables.GRAPH_TABLE))
    header = pickle.PROTO + bytes([PROTOCOL])
    with path.open("wb") as file:
        file.write(header + pickle.EMPTY_LIST)
        for nodes in _node_slices(contents, split):
            for record in records_of(nodes, knowledge, contents.manifest.info["num_relations"]):
                shape, rows, columns = record["adj"]
                matrix = coo_matrix((np.ones(len(rows), np.uint8), (rows, columns)), shape)
                pickled = pickle.dumps({**record, "adj": matrix}, PROTOCOL)
                file.write(pickled.removeprefix(header).removesuffix(pickle.STOP) + pickle.APPEND)
        file.write(pickle.STOP)


def _write_statements(contents: Contents, split: str, path: Path) -> None:
    """Only the split's own questions, so that they line up with its graphs."""
    samples = contents.table(split)
    ids = samples.take_strings(np.arange(len(samples)))["qids"]
    texts = (
        row
        for nodes in _node_slices(contents, split)
        for row in zip(nodes["preface"], nodes["stem"], nodes["choice"], strict=True)
    )
    labels, counts = samples.column("labels").tolist(), samples.column("real_choices").tolist()
    with path.open("w", encoding="ascii") as file:
        for question_id, label, count in zip(ids, labels, counts, strict=True):
            prefaces, stems, choices = zip(*islice(texts, count), strict=True)
            print(json.dumps(_statement(question_id, prefaces[0], stems[0], choices, label)), file=file)


def _statement(question_id: str, preface: str, stem: str, choices: Sequence[str], label: int) -> dict[str, object]:
    letters = string.ascii_uppercase
    keys = list(letters) if len(choices) <= len(letters) else [str(number + 1) for number in range(len(choices))]
    options = [{"label": key, "text": text} for key, text in zip(keys, choices, strict=False)]
    statement: dict[str, object] = {"id": question_id, "question": {"stem": stem, "choices": options}}
    if preface:
        statement["para"] = preface.removesuffix(" ")
    if label >= 0:
        statement["answerKey"] = keys[label]
    return statement
