"""The stage `knowledge graph`: it numbers the concepts and relations of all triples, and stores them for searching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow
import pyarrow.compute as pc

from batchmill.cache.manifest import VOCAB_FILE, Source
from batchmill.columns.arrays import Array, Columns, Strings, strings
from batchmill.errors import InputError, quoted, suggest
from batchmill.kinds.graph_qa import conceptnet
from batchmill.kinds.graph_qa.extraction import concept_rows
from batchmill.kinds.graph_qa.triples import COLUMNS, bad_triple
from batchmill.pipeline.stage import Aside, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import listed_names

CONCEPTS, GRAPH = "concepts", "graph"  # the parts that the shard writes, each with a row for each concept
UNKNOWN = -1


@dataclass(frozen=True)
class KnowledgeFacts:
    concepts: int
    triples: int  # without loops, repeats and pruned ones


@dataclass(frozen=True)
class _Triples:
    """The triples of all parts, by row."""

    parts: Sequence[Columns]
    sources: Sequence[Source]  # of each part

    def column(self, name: str) -> Strings:
        return pyarrow.concat_arrays([part[name] for part in self.parts])

    def refuse_first(self, is_bad: Array, cause: Callable[[int], str]) -> None:
        """`cause` is given the row."""
        if is_bad.any():
            row = int(is_bad.argmax())
            lines = np.concatenate([part["line"] for part in self.parts])
            part_ends = np.cumsum([len(part["line"]) for part in self.parts])
            part = int(part_ends.searchsorted(row, "right"))
            raise bad_triple(self.sources[part], int(lines[row]), cause(row))


def names_by_id(file: InputFile, key: str) -> list[str]:
    """The names in a file whose lines give them their ids. `key` is the recipe's."""
    lines: dict[str, int] = {}
    for line, name in listed_names(file.path, file.read()):
        if name in lines:
            raise InputError(f"{file.path}, line {line}: {quoted(name)} is in line {lines[name]} too. List it once.")
        if line != len(lines) + 1:
            raise InputError(f"{file.path}, line {len(lines) + 1}: is blank, so the later ids are in doubt. Remove it.")
        lines[name] = line
    if not lines:
        raise InputError(f"{file.path} is empty. `{key}` should list one name a line.")
    return list(lines)


@shard("graph_qa.name_concepts")
def name_concepts(out: Output, *, concepts: InputFile) -> None:
    """For a recipe without triples."""
    names = names_by_id(concepts, "concepts")
    out.part(CONCEPTS, {"name": strings(names)})
    out.file(VOCAB_FILE, orjson.dumps({"concept": names}))


@shard("graph_qa.join_triples")
def join_triples(
    out: Output,
    *,
    parts: Sequence[Blob],
    sources: Aside[Sequence[Source]],
    concepts: InputFile | None,
    relations: Sequence[str],
    is_cpnet: bool,
) -> KnowledgeFacts:
    triples = _Triples([part.view() for part in parts], sources.value)
    for column in COLUMNS:
        is_empty = pc.equal(triples.column(column), "").to_numpy(zero_copy_only=False)
        triples.refuse_first(is_empty, f"`{column}` is empty".format)
    types = _relation_ids(triples, relations, is_cpnet)
    names, ends = _concept_ids(triples, concepts)

    is_kept = ends[:, 0] != ends[:, 1]
    if is_cpnet:
        is_kept &= types != relations.index(conceptnet.PRUNED_RELATION)
        is_kept &= ~np.isin(ends, _ids(strings(conceptnet.PRUNED_CONCEPTS), names)).any(axis=1)
    graph = concept_rows(ends[is_kept, 0], types[is_kept], ends[is_kept, 1], len(names))
    out.part(GRAPH, graph)
    out.part(CONCEPTS, {"name": names})
    out.file(VOCAB_FILE, orjson.dumps({"concept": names.to_pylist(), "relation": relations}))
    return KnowledgeFacts(len(names), len(graph["others"].values))


def _ids(given: Strings, known: Strings) -> Array:
    ids: Array = pc.index_in(given, known).fill_null(UNKNOWN).to_numpy()
    return ids


def _relation_ids(triples: _Triples, relations: Sequence[str], is_cpnet: bool) -> Array:
    given = triples.column("relation")

    def cause(row: int) -> str:
        name = given[row].as_py()
        if is_cpnet:
            advice = 'For another graph, set `kg = "umls"` and list its `relations`.'
            return f'`kg = "cpnet"` has no relation {quoted(name)} ({suggest(name, relations)}). {advice}'
        return f"the relation {quoted(name)} is not in `relations`; {suggest(name, relations):.300}"

    ids = _ids(given, strings(relations))
    triples.refuse_first(ids == UNKNOWN, cause)
    return ids


def _concept_ids(triples: _Triples, concepts: InputFile | None) -> tuple[Strings, Array]:
    """The names by id, and the ids of each triple's head and tail."""
    heads_then_tails = pyarrow.concat_arrays([triples.column("head"), triples.column("tail")])
    in_order = heads_then_tails.take(np.arange(len(heads_then_tails)).reshape(2, -1).T.ravel())
    names = strings(names_by_id(concepts, "concepts")) if concepts else pc.unique(in_order)
    ends = _ids(in_order, names).reshape(-1, 2)

    def cause(row: int) -> str:
        name = in_order[2 * row + int(ends[row].argmin())].as_py()
        return f"the concept {quoted(name)} is not in `concepts`. Add it at the end of that file, or remove the triple."

    triples.refuse_first((ends == UNKNOWN).any(axis=1), cause)
    return names, ends
