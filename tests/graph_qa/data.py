"""Small graph_qa inputs, written the way that DRAGON's scripts write them."""

import json
import pickle
from collections import OrderedDict

import numpy as np
from scipy.sparse import coo_matrix

import batchmill
from batchmill.registry import find_kind

TINY_TOKENIZER = str(find_kind("graph_qa").example / "tokenizer")
BERT, BERT_CASED = "google-bert/bert-base-uncased", "google-bert/bert-base-cased"
ROBERTA, ALBERT, GPT = "FacebookAI/roberta-base", "albert/albert-base-v2", "openai-community/openai-gpt"
PLAIN_LINKS = ((0, 3, 0), (5, 0, 2), (15, 2, 1))  # relation, head, tail


def question(qid="q1", stem="Where do fish live?", choices=("water", "sand"), labels="ABCDE", **fields):
    options = [{"label": label, "text": text} for label, text in zip(labels, choices, strict=False)]
    return {"id": qid, "question": {"stem": stem, "choices": options}, "answerKey": "A"} | fields


def questions(count):
    return [question(f"q{number}") for number in range(1, count + 1)]


def graph(concepts=(10, 20, 30, 40), asked=1, answered=1, links=PLAIN_LINKS, relations=17, scores=None, **fields):
    nodes, order = len(concepts), np.arange(len(concepts))
    relation, head, tail = np.array(links, int).reshape(-1, 3).T
    return {
        "adj": coo_matrix((np.ones(len(tail), bool), (relation * nodes + head, tail)), (relations * nodes, nodes)),
        "concepts": np.array(concepts, np.int32),
        "qmask": order < asked,
        "amask": (order >= asked) & (order < asked + answered),
        "cid2score": scores and OrderedDict((key, np.float32(value)) for key, value in scores.items()),
    } | fields


def empty_graph():
    return graph((), links=())


def random_graph(rng, most_nodes=12, relations=17):
    nodes = int(rng.integers(most_nodes + 1))
    if not nodes:
        return empty_graph()
    concepts = rng.choice(100_000, nodes, replace=False).tolist()
    links = rng.integers([relations, nodes, nodes], size=(rng.integers(4 * nodes), 3))
    scores = {key: rng.normal() for key in rng.permutation([-1, *concepts]).tolist()} if rng.random() < 0.7 else None
    record = graph(concepts, int(rng.integers(4)), int(rng.integers(3)), links, relations, scores)
    record["amask"][0] |= record["qmask"][0] and rng.random() < 0.3  # a concept of both the question and the answer
    return record


def toml_lines(keys):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def write(folder, rows=None, graphs=None, split=None, name="dev", **keys):
    """`rows` and `graphs` may be the files' bytes. By default: one question, and the plain graph for every choice."""
    rows = [question()] if rows is None else rows
    if graphs is None:
        graphs = [graph() for row in rows for _ in row["question"]["choices"]]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "statements.jsonl").write_bytes(rows if isinstance(rows, bytes) else json_lines(rows))
    (folder / "graphs.pk").write_bytes(graphs if isinstance(graphs, bytes) else pickle.dumps(graphs))
    settings = {"kind": "graph_qa", "tokenizer": TINY_TOKENIZER, "max_length": 16, "max_node_num": 6} | keys
    files = {"statements": "statements.jsonl", "graphs": "graphs.pk"} | (split or {})
    (folder / "recipe.toml").write_text(f"{toml_lines(settings)}\n[splits.{name}]\n{toml_lines(files)}")
    return folder / "recipe.toml"


def json_lines(rows):
    return b"".join((row if isinstance(row, bytes) else json.dumps(row).encode()) + b"\n" for row in rows)


def cache_of(folder, *arguments, **keys):
    return batchmill.build(write(folder / "data", *arguments, **keys), folder / "out")


def whole(cache, split="dev", **options):
    (batch,) = cache.loader(split, 1_000_000, **options)
    return batch


def lists(batch):
    return {key: value if isinstance(value, list) else value.tolist() for key, value in batch.items()}


def values_of(folder, *arguments, **keys):
    return lists(whole(cache_of(folder, *arguments, **keys)))
