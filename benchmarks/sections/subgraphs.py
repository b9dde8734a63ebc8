"""graph_qa from triples: a whole build, and extraction against QA-GNN's own functions if there is a checkout."""

import ast
import gc
import os
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import batchmill
from batchmill.api.opening import open_version
from batchmill.cache.contents import Contents
from batchmill.kinds.graph_qa import tables
from batchmill.kinds.graph_qa.conceptnet import RELATIONS
from batchmill.kinds.graph_qa.extraction import KnowledgeGraph
from batchmill.kinds.graph_qa.subgraphs import row_of
from benchmarks.knowledge_graph import write_knowledge_recipe
from benchmarks.processes import call_apart, cpu_seconds, measure_apart, new_side
from benchmarks.results import Figure, Ratio, Result, Target, ratio, require_same
from benchmarks.settings import Settings
from benchmarks.turns import take_turns

CONCEPTS, TRIPLES, QUESTIONS = 800_000, 2_500_000, 12_000
SAMPLE = 100  # graphs
OUR_ROUNDS = 20  # one round of ours is too short to time
TARGET_CPU_SECONDS, TARGET_MB = 2 * 300, 2000  # five minutes on two cores
CHECKOUT = "QAGNN_CHECKOUT"  # the variable that names a checkout of michiyasunaga/qagnn
FIND_NODES, FIND_EDGES = (f"concepts_to_adj_matrices_2hop_all_pair__use_LM__Part{part}" for part in (1, 3))

Mentioned = tuple[list[int], list[int]]  # the question's concepts and the answer's
_state: dict[str, Any] = {}  # of a side's process


def run(settings: Settings) -> list[Result]:
    sizes = settings.sized(CONCEPTS, 2000), settings.sized(TRIPLES, 6250), settings.sized(QUESTIONS, 30)
    folder = settings.folder / "questions"
    call_apart(write_knowledge_recipe, folder, *sizes)
    turn = measure_apart(_build, folder, settings.folder / "out")
    cache = settings.folder / "out" / folder.name
    work = "A first build in one process, from {:,} concepts, {:,} triples and {:,} questions. ".format(*sizes)
    ratios = [
        Ratio("subgraphs: share of five minutes on two cores", [turn.value / TARGET_CPU_SECONDS], Target("at most", 1)),
        Ratio("subgraphs: share of 2 GB", [turn.peak_mb / TARGET_MB], Target("at most", 1)),
    ]
    built = Result(work + call_apart(_shape, cache), [Figure("batchmill", "CPU s", [turn])], ratios)
    if checkout := os.environ.get(CHECKOUT):
        return [built, _compare(Path(checkout), folder, cache, settings)]
    return [built, Result(f"To compare extraction, set {CHECKOUT} to a checkout of michiyasunaga/qagnn.")]


def _build(folder: Path, out: Path) -> float:
    start = cpu_seconds()
    batchmill.build(folder, out, device="cpu")
    return cpu_seconds() - start


def _shape(cache: Path) -> str:
    contents = open_version(cache, None)
    degrees = tables.viewed(contents, tables.GRAPH_TABLE)["neighbours"].lengths
    table = contents.table(tables.nodes_table("train"))
    nodes = table.extents("concepts", np.arange(len(table))).lengths.mean()
    links = contents.table("train").column("link_counts").mean()
    return (
        f"The largest hub has {degrees.max():,} neighbours. A graph has {nodes:.0f} nodes, and keeps {links:.0f} links."
    )


def _compare(checkout: Path, folder: Path, cache: Path, settings: Settings) -> Result:
    with new_side() as ours, new_side() as theirs:
        ours.call(_load_ours, cache)
        theirs.call(_load_theirs, checkout, folder, cache)
        sides = {"batchmill": partial(ours.measure, _rate, OUR_ROUNDS), "QA-GNN": partial(theirs.measure, _rate, 1)}
        mine, other = take_turns(sides, "graphs/s", settings.turns)
        require_same("graphs", {"batchmill": ours.call(_digest), "QA-GNN": theirs.call(_digest)})
    work = f"The nodes and edges of {SAMPLE} uncut graphs, from their grounded concepts. The graphs are equal."
    return Result(work, [mine, other], [ratio("subgraphs: against QA-GNN", mine, other, Target("at least", 100))])


def _sample(contents: Contents) -> list[Mentioned]:
    table = contents.table(tables.nodes_table("train"))
    rows = table.take(np.random.default_rng(0).choice(len(table), SAMPLE, replace=False))
    sample = []
    for row, (asked, answered) in enumerate(zip(rows["asked"].tolist(), rows["answered"].tolist(), strict=True)):
        concepts = row_of(rows["concepts"], row).tolist()
        sample.append((concepts[:asked], concepts[asked : asked + answered]))
    return sample


def _load_ours(cache: Path) -> None:
    contents = open_version(cache, None)
    knowledge = KnowledgeGraph(tables.viewed(contents, tables.GRAPH_TABLE))

    def extract(asked: list[int], answered: list[int]) -> tuple[np.ndarray, ...]:
        nodes = knowledge.nodes(np.array(asked + answered, np.int64))
        return nodes, *knowledge.edges(nodes)

    _state.update(extract=extract, sample=_sample(contents))


def _load_theirs(checkout: Path, folder: Path, cache: Path) -> None:
    """Their graphs hold only the triples that the sample can reach. That spares gigabytes, and cannot slow them."""
    import networkx

    gc.disable()  # as in a shard
    contents = open_version(cache, None)
    sample = _sample(contents)
    ids = {name: number for number, name in enumerate(contents.vocab["concept"])}
    relation_ids = {name: number for number, name in enumerate(RELATIONS)}
    with (folder / "conceptnet.en.csv").open() as file:
        triples = np.array([(ids[head], relation_ids[name], ids[tail]) for name, head, tail, _ in map(str.split, file)])
    triples = triples[triples[:, 0] != triples[:, 2]]
    ends = triples[:, [0, 2]]

    mentioned = [concept for asked, answered in sample for concept in asked + answered]
    simple = networkx.Graph(ends[np.isin(ends, mentioned).any(axis=1)].tolist())
    directed = networkx.MultiDiGraph()
    theirs = _their_functions(checkout, cpnet=directed, cpnet_simple=simple, id2relation=list(RELATIONS))
    others = [concept for pair in sample for concept in theirs[FIND_NODES]((*pair, ""))[-1]]
    for head, relation, tail in np.unique(triples[np.isin(ends, mentioned + others).all(axis=1)], axis=0).tolist():
        directed.add_edge(head, tail, rel=relation)
        directed.add_edge(tail, head, rel=relation + len(RELATIONS))

    def extract(asked: list[int], answered: list[int]) -> tuple[np.ndarray, ...]:
        record = theirs[FIND_EDGES]((*theirs[FIND_NODES]((asked, answered, "")), defaultdict(float)))
        return record["concepts"], record["adj"].row, record["adj"].col

    _state.update(extract=extract, sample=sample)


def _their_functions(checkout: Path, **variables: object) -> dict[str, Any]:
    """Their module loads RoBERTa onto a GPU as it is imported, so only its functions are run."""
    from scipy.sparse import coo_matrix

    path = checkout / "utils" / "graph.py"
    module = ast.parse(path.read_text())
    module.body = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    names = {"np": np, "coo_matrix": coo_matrix, **variables}
    exec(compile(module, path, "exec"), names)
    return names


def _rate(rounds: int) -> float:
    start = cpu_seconds()
    for mentioned in _state["sample"] * rounds:
        _state["extract"](*mentioned)
    return rounds * SAMPLE / (cpu_seconds() - start)


def _digest() -> str:
    arrays = [array.tolist() for mentioned in _state["sample"] for array in _state["extract"](*mentioned)]
    return xxhash.xxh3_64_hexdigest(repr(arrays).encode())
