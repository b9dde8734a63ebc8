"""Write the data of the bundled graph_qa example: made-up questions about a tiny knowledge graph, and a tokenizer."""

import json
import pickle
import random
from collections import OrderedDict
from pathlib import Path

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
TRIPLES = [(relation, animal, thing) for animal, things in FACTS.items() for relation, thing in enumerate(things)]


def subgraph(animal: str, choice: str) -> dict[str, object]:
    """The two concepts, then those within two steps of them, nearest first."""
    distance = {animal: 0, choice: 0}
    for steps in (1, 2):
        reached = [b for _, *ends in TRIPLES for a, b in (ends, ends[::-1]) if distance.get(a) == steps - 1]
        distance |= {concept: steps for concept in reached if concept not in distance}
    nodes = list(distance)
    inside = [(r, nodes.index(head), nodes.index(tail)) for r, head, tail in TRIPLES if {head, tail} <= set(nodes)]
    coordinates = [r * len(nodes) + head for r, head, _ in inside], [tail for *_, tail in inside]
    ids = [CONCEPTS.index(node) for node in nodes]
    return {
        "adj": coo_matrix((np.ones(len(inside), bool), coordinates), shape=(len(QUESTIONS) * len(nodes), len(nodes))),
        "concepts": np.array(ids, np.int32),
        "qmask": np.arange(len(nodes)) == 0,
        "amask": np.arange(len(nodes)) == 1,
        "cid2score": OrderedDict((id_, np.float32(-distance[node])) for id_, node in zip(ids, nodes, strict=True)),
    }


def write_split(name: str, animals: list[str], rng: random.Random) -> None:
    lines, graphs = [], []
    for relation, animal, answer in (triple for triple in TRIPLES if triple[1] in animals):
        wrong = sorted({things[relation] for things in FACTS.values()} - {answer})
        texts = rng.sample([answer, *rng.sample(wrong, 2)], 3)
        choices = [{"label": label, "text": text} for label, text in zip("ABC", texts, strict=True)]
        question = {"stem": list(QUESTIONS.values())[relation].format(animal), "choices": choices}
        row = {"id": f"{name}-{len(lines)}", "question": question, "answerKey": "ABC"[texts.index(answer)]}
        lines.append(json.dumps(row) + "\n")
        graphs += [subgraph(animal, text) for text in texts]
    (FOLDER / f"{name}.statement.jsonl").write_text("".join(lines))
    (FOLDER / f"{name}.graph.adj.pk").write_bytes(pickle.dumps(graphs, protocol=4))


if __name__ == "__main__":
    generator = random.Random(0)
    write_split("train", list(FACTS)[:8], generator)
    write_split("dev", list(FACTS)[8:], generator)
    (FOLDER / "relations.txt").write_text("".join(f"{relation}\n" for relation in QUESTIONS))
    write_tokenizer(FOLDER / "tokenizer", [*QUESTIONS.values(), *CONCEPTS])
