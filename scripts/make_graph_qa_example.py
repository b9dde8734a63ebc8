"""Write the data of the bundled graph_qa example: made-up questions about a tiny knowledge graph, and a tokenizer."""

import json
import pickle
import random
from collections import OrderedDict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from example_tokenizer import write_tokenizer
from scipy.sparse import coo_matrix

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "graph_qa"
QUESTIONS = {
    "lives_in": "Where would you look for a living {}?",
    "eats": "What would a hungry {} be eating?",
    "has": "Which of these belongs to a {}?",
}
FACTS = {  # one object for each relation
    "trout": ("river", "insects", "fins"),
    "camel": ("desert", "grass", "humps"),
    "squirrel": ("forest", "nuts", "claws"),
    "whale": ("ocean", "krill", "fins"),
    "goat": ("mountain", "grass", "horns"),
    "frog": ("pond", "insects", "legs"),
    "woodpecker": ("forest", "insects", "feathers"),
    "penguin": ("ocean", "krill", "feathers"),
    "beaver": ("river", "bark", "claws"),
    "deer": ("forest", "bark", "antlers"),
}
CONCEPTS = sorted({*FACTS, *(thing for things in FACTS.values() for thing in things)})


class Triple(NamedTuple):
    relation: int
    head: str
    tail: str


TRIPLES = [Triple(relation, animal, thing) for animal, things in FACTS.items() for relation, thing in enumerate(things)]


def distances(animal: str, choice: str) -> dict[str, int]:
    """The two concepts, then those within two steps of them, nearest first."""
    distance = {animal: 0, choice: 0}
    for steps in (1, 2):
        for _, head, tail in TRIPLES:
            for start, end in ((head, tail), (tail, head)):
                if distance.get(start) == steps - 1:
                    distance.setdefault(end, steps)
    return distance


def subgraph(animal: str, choice: str) -> dict[str, object]:
    distance = distances(animal, choice)
    nodes = list(distance)
    edges = [triple for triple in TRIPLES if triple.head in nodes and triple.tail in nodes]
    # The matrices of all relations are stacked, one above the other.
    rows = [edge.relation * len(nodes) + nodes.index(edge.head) for edge in edges]
    columns = [nodes.index(edge.tail) for edge in edges]
    shape = (len(QUESTIONS) * len(nodes), len(nodes))
    ids = [CONCEPTS.index(node) for node in nodes]
    return {
        "adj": coo_matrix((np.ones(len(edges), bool), (rows, columns)), shape=shape),
        "concepts": np.array(ids, np.int32),
        "qmask": np.arange(len(nodes)) == 0,
        "amask": np.arange(len(nodes)) == 1,
        "cid2score": OrderedDict((id_, np.float32(-distance[node])) for id_, node in zip(ids, nodes, strict=True)),
    }


def write_split(name: str, animals: list[str], rng: random.Random) -> None:
    lines, graphs = [], []
    for relation, animal, answer in TRIPLES:
        if animal not in animals:
            continue
        wrong = sorted({things[relation] for things in FACTS.values()} - {answer})
        texts = rng.sample([answer, *rng.sample(wrong, 2)], 3)
        choices = [{"label": label, "text": text} for label, text in zip("ABC", texts, strict=True)]
        question = {"stem": list(QUESTIONS.values())[relation].format(animal), "choices": choices}
        row = {"id": f"{name}-{len(lines)}", "question": question, "answerKey": "ABC"[texts.index(answer)]}
        lines.append(json.dumps(row) + "\n")
        graphs += [subgraph(animal, text) for text in texts]
    (FOLDER / f"{name}.statement.jsonl").write_text("".join(lines))
    (FOLDER / f"{name}.graph.adj.pk").write_bytes(pickle.dumps(graphs, protocol=4))


def write_knowledge_graph(folder: Path) -> None:
    """For the recipe that makes its own graphs. Food is found where it is eaten, which gives graphs more nodes."""
    rows = [f"{head},{list(QUESTIONS)[relation]},{tail}" for relation, head, tail in TRIPLES]
    rows += sorted({f"{food},found_in,{place}" for place, food, _ in FACTS.values()})
    (folder / "triples.csv").write_text("".join(f"{row}\n" for row in ["head,relation,tail", *rows]))
    (folder / "relations.txt").write_text("".join(f"{relation}\n" for relation in [*QUESTIONS, "found_in"]))


if __name__ == "__main__":
    generator = random.Random(0)
    write_split("train", list(FACTS)[:8], generator)
    write_split("dev", list(FACTS)[8:], generator)
    (FOLDER / "relations.txt").write_text("".join(f"{relation}\n" for relation in QUESTIONS))
    write_knowledge_graph(FOLDER / "from_triples")
    write_tokenizer(FOLDER / "tokenizer", [*QUESTIONS.values(), *CONCEPTS])
