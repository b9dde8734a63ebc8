"""Small recipes that make their graphs from triples."""

import pickle

import batchmill
from batchmill.api.export import write_export
from tests.graph_qa.data import TINY_TOKENIZER, json_lines, question, toml_lines
from tests.support import builders, write_files

TRIPLES = [
    ("fish", "atlocation", "water"),
    ("fish", "atlocation", "river"),
    ("water", "partof", "river"),
    ("fish", "relatedto", "sea_bed"),
    ("sand", "atlocation", "sea_bed"),
    ("live", "relatedto", "home"),
    ("water", "isa", "home"),
]


def table(triples):
    return "".join(",".join(row) + "\n" for row in [("head", "relation", "tail"), *triples]).encode()


def write(folder, rows=None, triples=TRIPLES, file="triples.csv", split=None, files=None, **keys):
    """`triples` may be the file's bytes. `files` are further ones, as bytes by name."""
    contents = {
        file: triples if isinstance(triples, bytes) else table(triples),
        "statements.jsonl": json_lines([question()] if rows is None else rows),
    }
    write_files(folder, contents | (files or {}))
    settings = {"kind": "graph_qa", "tokenizer": TINY_TOKENIZER, "max_length": 16, "triples": file} | keys
    own = {"statements": "statements.jsonl"} | (split or {})
    (folder / "recipe.toml").write_text(f"{toml_lines(settings)}\n[splits.dev]\n{toml_lines(own)}")
    return folder / "recipe.toml"


build, refusal = builders(write)


def grounded(*lines):
    """The keywords of `write` for a grounded file."""
    return {"split": {"grounded": "grounded.jsonl"}, "files": {"grounded.jsonl": json_lines(lines)}}


def exported(cache):
    """The records of `dev`, as Python's own unpickler reads them."""
    write_export(cache.path, cache.path.parent / "export", None, overwrite=True)
    return pickle.loads((cache.path.parent / "export/graph/dev.graph.adj.pk").read_bytes())


def rebuilt_from_export(cache, **keys):
    exported(cache)
    folder = cache.path.parent / "export"
    split = {"statements": folder / "statement/dev.statement.jsonl", "graphs": folder / "graph/dev.graph.adj.pk"}
    recipe = {"kind": "graph_qa", "name": "again", "tokenizer": TINY_TOKENIZER, "max_length": 16} | keys
    return batchmill.build(recipe | {"splits": {"dev": split}}, cache.path.parent, device="cpu")


def named_edges(record, cache):
    names = [cache.vocab["concept"][concept] for concept in record["concepts"]]
    relations = cache.vocab["relation"]
    entries = zip(record["adj"].row.tolist(), record["adj"].col.tolist(), strict=True)
    return [(names[row % len(names)], relations[row // len(names)], names[column]) for row, column in entries]
