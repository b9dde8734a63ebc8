"""graph_qa's part in the promise suite."""

import json
import pickle

import numpy as np

from batchmill.kinds.graph_qa.upstream import to_tuple
from tests.graph_qa import data

COUNT = 600
WORDS = ["trout", "rivers", "eating", "woodpecker", "where", "would", "a", "hungry", "goat", "look", "for", "nuts"]


def write(folder):
    rng = np.random.default_rng(0)

    def text(most):
        return " ".join(rng.choice(WORDS, rng.integers(1, most)))

    # The ignored field makes the file large at little cost.
    rows = [data.question(f"q{n}", text(12), (text(4), text(4)), statements=text(900)) for n in range(COUNT)]
    graphs = [data.random_graph(rng) for _ in range(2 * COUNT)]
    return data.write(folder, rows, graphs, name="train", max_length=24, max_node_num=10)


def _change_lines(folder, change):
    path = folder / "statements.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    change(rows)
    path.write_bytes(data.json_lines(rows))
    return path


def edit(folder):
    _change_lines(folder, lambda rows: rows[COUNT // 2]["question"].update(stem="what is a camel"))


def insert(folder):
    _change_lines(folder, lambda rows: rows.insert(3, data.question("new")))
    graphs = pickle.loads((folder / "graphs.pk").read_bytes())
    graphs[6:6] = [data.graph(), data.graph()]
    (folder / "graphs.pk").write_bytes(pickle.dumps(graphs))


def spoil(folder):
    return _change_lines(folder, lambda rows: rows[COUNT - 10].update(answerKey="Z")), COUNT - 9


def sample_of(batch, index):
    def listed(item):
        return [listed(inner) for inner in item] if isinstance(item, list) else getattr(item, "tolist", lambda: item)()

    return [listed(column[index]) for column in to_tuple(batch)]
