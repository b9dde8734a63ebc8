"""Graphs that the build makes from a knowledge graph."""

import gzip
import io
import tracemalloc
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest

import batchmill
from batchmill.api.discovery import find_recipes
from batchmill.api.export import write_export
from batchmill.kinds.graph_qa import plan, selection, subgraphs
from batchmill.kinds.graph_qa.conceptnet import RELATIONS
from batchmill.registry import find_kind
from tests import support
from tests.graph_qa import data
from tests.graph_qa.data import graph, lists, question, whole
from tests.graph_qa.triple_data import (
    TRIPLES,
    build,
    exported,
    grounded,
    named_edges,
    rebuilt_from_export,
    refusal,
    table,
    write,
)
from tests.processes import modules_after

EXAMPLE = find_kind("graph_qa").example
WATER, SAND = {"qc": ["fish"], "ac": ["water"]}, {"qc": ["fish"], "ac": ["sand"]}


def mentions(cache):
    names = np.array(cache.vocab["concept"])
    return [
        [sorted(names[record["concepts"][record[mask]]]) for mask in ("qmask", "amask")] for record in exported(cache)
    ]


def test_a_subgraph_has_the_question_the_answer_and_their_shared_neighbours(tmp_path):
    cache = build(tmp_path, max_node_num=7)
    assert cache.vocab["concept"] == ["fish", "water", "river", "sea_bed", "sand", "live", "home"]
    batch = lists(whole(cache))
    assert batch["concept_ids"] == [[[0, 1, 6, 2, 3, 7, 1], [0, 1, 6, 5, 4, 1, 1]]]
    assert batch["node_type_ids"] == [[[3, 0, 0, 1, 2, 2, 2], [3, 0, 0, 1, 2, 2, 2]]]
    assert named_edges(exported(cache)[1], cache) == [TRIPLES[4], TRIPLES[3]]


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_follow_the_rule(tmp_path, seed):
    rng = np.random.default_rng(seed)
    triples = {tuple(row) for row in rng.integers([40, 3, 40], size=(150, 3)).tolist()}
    picks = [rng.integers(40, size=(2, rng.integers(4))).tolist() for _ in range(40)]
    keys = grounded(*({"qc": list(map(str, asked)), "ac": list(map(str, answered))} for asked, answered in picks))
    keys["files"] |= {"ids.txt": "\n".join(map(str, range(40))).encode(), "relations.txt": b"0\n1\n2\n"}
    rows = [tuple(map(str, triple)) for triple in triples] * 2
    own = {"kg": "umls", "relations": "relations.txt", "max_node_num": 6}
    cache = build(tmp_path, data.questions(20), rows, concepts="ids.txt", **own, **keys)

    linked = {pair for head, _, tail in triples for pair in ((head, tail), (tail, head))}
    for (asked, answered), record in zip(picks, exported(cache), strict=True):
        named = sorted(set(asked) - set(answered)) + sorted(set(answered))
        shared = [node for node in range(40) if len([one for one in named if (node, one) in linked]) > 1]
        nodes = named + [node for node in shared if node not in named]
        assert record["concepts"].tolist() == nodes
        edges = [(head, relation, tail) for relation, head, tail in product(range(3), nodes, nodes) if head != tail]
        assert named_edges(record, cache) == [tuple(map(str, edge)) for edge in edges if edge in triples]
    own["relations"] = tmp_path / "data/relations.txt"
    assert lists(whole(rebuilt_from_export(cache, **own))) == lists(whole(cache))


def english(triples):
    return "".join(f"{relation}\t{head}\t{tail}\t1.0\n" for head, relation, tail in triples).encode()


def assertions(triples):
    return "".join(f"/a/[x]\t/r/{relation}\t/c/{head}\t/c/{tail}\t{{}}\n" for head, relation, tail in triples).encode()


FRAME = pd.read_csv(io.BytesIO(table(TRIPLES)))
FORMS = {
    "conceptnet.en.csv": english(TRIPLES),
    "windows.en.csv": b"\xef\xbb\xbf\r\n" + english(TRIPLES).replace(b"\n", b"\r\n\r\n"),
    "assertions.csv.gz": gzip.compress(
        assertions((f"en/{head}/n", kind, f"en/{tail}") for head, kind, tail in TRIPLES)
    ),
    "triples.tsv": FRAME[["tail", "head", "relation"]].assign(weight=1).to_csv(sep="\t", index=False).encode(),
    "triples.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "triples.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("file", FORMS)
def test_every_form_gives_the_same_cache(tmp_path, file):
    assert build(tmp_path / "a", triples=FORMS[file], file=file).digest == build(tmp_path / "b").digest


def test_assertions_are_filtered_merged_and_pruned(tmp_path):
    lines = [
        ("en/Fish/n/wn/animal", "HasA", "en/fin"),
        ("en/fish", "Synonym", "fr/poisson"),
        ("en/fish", "dbpedia/genus", "en/trout"),
        ("en/fish", "IsA", "en/r2d2"),
        ("en/swim", "MotivatedByGoal", "en/well-being"),
        ("en/fish", "HasContext", "en/swim"),
        ("en/person", "Desires", "en/fish"),
        ("en/fish/v", "Synonym", "en/fish/n"),
        ("en/fin", "PartOf", "en/fish"),
    ]
    names = ["fin", "fish", "well-being", "swim", "person"]
    cache = build(tmp_path, triples=assertions(lines), **grounded(*[{"qc": names, "ac": []}] * 2))
    assert cache.vocab == {"concept": names, "relation": list(RELATIONS)}
    assert named_edges(exported(cache)[0], cache) == [("well-being", "causes", "swim"), ("fin", "partof", "fish")]


def test_a_graph_with_its_own_relations_is_not_pruned(tmp_path):
    files = {"relations.txt": b"hascontext\n"}
    cache = build(tmp_path, triples=[("person", "hascontext", "fish")], relations="relations.txt", files=files)
    assert (cache.info["num_relations"], cache.info["num_triples"]) == (1, 1)


def test_grounding(tmp_path):
    names = "mouse mice field_mouse fields piece_of_cheese cheese the want your_home home Old_Mill x-ray cats".split()  # noqa: SIM905
    stem = "Would the field mice want a piece of cheese? Old mill."
    rows = [question(stem=stem, choices=["pieces of cheese", "your home", "wanting", "an X-ray cat", "field, mouse"])]
    found = mentions(build(tmp_path, rows, [(name, "isa", "thing") for name in names]))
    assert found[0] == [["Old_Mill", "field_mouse", "fields", "mice", "mouse"], ["cheese", "piece_of_cheese"]]
    assert [answer for _, answer in found[1:]] == [["home"], ["want"], ["cats", "x-ray"], ["fields", "mouse"]]


def test_choices_without_concepts_are_counted(tmp_path):
    summary = support.build(
        write(tmp_path, [question(stem="Why?", choices=["", "so"]), question(choices="ab")]), tmp_path / "out"
    )
    assert whole(batchmill.open(summary.path))["adj_lengths"].tolist() == [[1, 1], [3, 3]]
    assert "split `dev`: no concept was found, so the graph is empty, for 2 choices" in summary.notes
    assert "split `dev`: only the question's concepts were found for 2 choices" in summary.notes


def with_concepts(text):
    return {"concepts": "names.txt", "files": {"names.txt": text}}


REFUSALS = {
    'triples.csv, line 9: `kg = "cpnet"` has no relation "IsA" (did': {"triples": [*TRIPLES, ("a", "IsA", "b")]},
    'triples.csv, line 2: `kg = "cpnet"` has no relation "eats"': {
        "triples": english([TRIPLES[0], ("a", "eats", "b")])
    },
    'triples.csv, line 4: the relation "partof" is not in': {"relations": "r.txt", "files": {"r.txt": b"atlocation"}},
    'triples.csv, line 3: the concept "river" is not in `concepts`': with_concepts(b"fish\nwater\n"),
    'names.txt, line 2: "fish" is in line 1 too': with_concepts(b"fish\nfish\n"),
    "names.txt, line 2: is blank": with_concepts(b"fish\n\nwater\n"),
    "triples.csv, line 2: `tail` is empty": {"triples": [("a", "isa", " ")]},
    "triples.csv, line 8: has 2 cells": {"triples": english(TRIPLES) + b"isa\tcut"},
    "triples.csv holds no triples between two English": {"triples": assertions([("fr/a", "IsA", "fr/b")])},
    "triples.csv holds no triples": {"triples": []},
    "a table with the columns `head`, `relation` and `tail`": {"triples": b"from,relation,to\na,isa,b\n"},
    "grounded.jsonl, line 2: the file ends too early. It has 1 line for 2 choices": grounded(WATER),
    "grounded.jsonl, line 3: no choice is left": grounded(WATER, SAND, SAND),
    'grounded.jsonl, line 2: `ac` has "mud", which is no concept': grounded(WATER, SAND | {"ac": ["mud"]}),
    "grounded.jsonl, line 1: `qc` should be a list": grounded({"ac": []}, SAND),
    'grounded.jsonl, line 1: `ans` is "sand", but': grounded(SAND | {"ans": "sand"}, WATER),
    "statements.jsonl holds no questions": {"rows": []},
    "statements.jsonl, line 1": {"rows": [b"{"]},
    "needs `relations`": {"kg": "ddb"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_named(tmp_path, message):
    assert message in refusal(tmp_path, **REFUSALS[message])


@pytest.mark.parametrize("keys", [{}, grounded(*[WATER, SAND] * 3, SAND, WATER)], ids=["grounding", "file"])
def test_bad_questions_shift_no_graph(tmp_path, keys):
    rows = [question(), b"{", question(answerKey="Z"), question("last", choices=["sand", "water"])]
    cache = build(tmp_path, rows, max_bad_rows=0.5, **keys)
    assert [answer for _, answer in mentions(cache)] == [["water"], ["sand"], ["sand"], ["water"]]
    assert lists(whole(rebuilt_from_export(cache))) == lists(whole(cache))


def test_the_export_keeps_prefaces_filters_and_padding(tmp_path):
    rows = [question(fact1="Fish swim.", para="So."), question(choices=["river"], answerKey=None), question()]
    cache = build(tmp_path, rows, num_choices=3, split={"limit": 2})
    assert lists(whole(rebuilt_from_export(cache, num_choices=3))) == lists(whole(cache))


def test_a_cache_of_graph_files_has_names_but_no_export(tmp_path, cli):
    (tmp_path / "names.txt").write_text("".join(f"name{number}\n" for number in range(35)))
    cache = data.cache_of(tmp_path, concepts=str(tmp_path / "names.txt"))
    assert "question: name10; answer: name20; other: name30, #40" in " ".join(
        cli(f"show {cache.path} --sample 0").split()
    )
    with pytest.raises(batchmill.InputError, match="has no export"):
        write_export(cache.path, tmp_path / "export", None, overwrite=False)


def test_splits_may_share_questions_or_bring_graphs(tmp_path):
    recipe = write(tmp_path, data.questions(2), files={"ids.txt": b"q1"}, split={"keep_ids": "ids.txt"})
    data.write(tmp_path / "given")
    given = '[splits.given]\nstatements = "given/statements.jsonl"\ngraphs = "given/graphs.pk"\n'
    recipe.write_text(
        f'{recipe.read_text()}{given}[splits.rest]\nstatements = "statements.jsonl"\ndrop_ids = "ids.txt"'
    )
    summary = support.build(recipe, tmp_path / "out")
    assert summary.samples == {"dev": 1, "given": 1, "rest": 1}
    assert [stage.name for stage in summary.stages if stage.name.startswith("ground")] == ["ground dev"]


def test_encode_makes_the_graphs_that_a_row_lacks(tmp_path):
    rows = [question(), question(stem="Is the sea bed a home?", choices=["rivers", "no"])]
    cache = build(tmp_path, rows, max_node_num=4)
    (tmp_path / "data/triples.csv").unlink()
    assert lists(cache.encode(rows)) == lists(whole(cache))
    mixed = cache.encode([rows[0] | {"graphs": [graph(), graph()]}, rows[1]])
    assert mixed["concept_ids"][0, 0].tolist() == [0, 11, 21, 31]
    assert mixed["concept_ids"][1].tolist() == whole(cache)["concept_ids"][1].tolist()


def test_one_new_question_redoes_one_shard_of_each_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "SPAN_BYTES", 4000)
    monkeypatch.setattr(subgraphs, "CHUNK_NODES", 100)
    monkeypatch.setattr(selection, "PART_BYTES", 200_000)
    rows = [question(f"q{number}", f"Where do {number} fish live?") for number in range(150)]
    first = support.build(write(tmp_path, rows[:-1]), tmp_path / "out")
    second = support.build(write(tmp_path, rows), tmp_path / "out")
    sharded = [stage.name for stage in first.stages if stage.built > 2]
    assert sharded == [
        f"{name} dev" for name in ("index statements", "ground", "subgraphs", "adjacency", "tokenize parts", "batch")
    ]
    assert +Counter({stage.name: stage.built for stage in second.stages}) == dict.fromkeys(
        [*sharded, "select dev", "nodes dev"], 1
    )
    monkeypatch.setattr(plan, "SPAN_BYTES", 9000)
    assert support.build(write(tmp_path, rows), tmp_path / "out").digest == second.digest

    limited = support.build(write(tmp_path, rows, split={"limit": 1}), tmp_path / "other")
    assert [stage.built for stage in limited.stages if stage.name == "adjacency dev"] == [1]


def test_hubs_do_not_exhaust_memory(tmp_path):
    """Each graph has all 100,000 neighbours of two hubs, which is 120 MB of ids for the 300 graphs."""
    triples = english((hub, "relatedto", f"{number}") for hub in ("fish", "water") for number in range(100_000))
    build(tmp_path, triples=triples)
    rows = [question(f"q{number}", f"Where do fish live, x{number}?", ["water"] * 2) for number in range(150)]
    tracemalloc.start()
    cache = build(tmp_path, rows, triples, split={"limit": 2})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60e6
    assert whole(cache)["adj_lengths"].tolist() == [[200, 200]] * 2


def test_the_example_is_copied_but_is_no_default(tmp_path, cli):
    assert find_recipes([EXAMPLE]) == [EXAMPLE / "recipe.toml"]
    cli("init graph_qa questions")
    cli("build questions/from_triples/animals.toml --in-process")
    assert "question: trout; answer: river; other: insects" in " ".join(cli("show caches/animals --sample 0").split())
    cli("report caches/animals")
    assert "question: " in (tmp_path / "animals.html").read_text()


def test_reading_imports_none_of_the_builds_packages(tmp_path):
    code = "import batchmill.kinds.graph_qa.upstream\ncache = batchmill.open(sys.argv[1])\n"
    code += "list(cache.loader('dev', augment=True)), cache.vocab"
    modules = modules_after(code, build(tmp_path).path)
    assert "torch" in modules
    assert {"scipy", "simplemma", "transformers"}.isdisjoint(modules)
