"""A generated knowledge graph with ConceptNet's skew, and questions that mention its concepts."""

import json
from pathlib import Path

import numpy as np

from batchmill.kinds.graph_qa.conceptnet import PRUNED_RELATION, RELATIONS
from batchmill.registry import find_kind

CHOICES = 5
STEM_CONCEPTS = 9
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aiou"]
PHRASE_SHARE = 0.45  # of the concepts, which have two words
# A concept's chance falls as (rank + offset) ** -exponent. Texts lean on the common ones more than edges do.
EDGE_OFFSET, EDGE_EXPONENT = 10, 0.8
TEXT_OFFSET, TEXT_EXPONENT = 30, 1.2
RELATED_SHARE = 0.6  # of the triples, which have the relation `relatedto`


def _word(number: int) -> str:
    return "".join(SYLLABLES[number // len(SYLLABLES) ** place % len(SYLLABLES)] for place in range(4))


def _draw(rng: np.random.Generator, concepts: int, size: int, offset: int, exponent: float) -> np.ndarray:
    weights = (np.arange(concepts) + offset) ** -exponent
    return rng.choice(concepts, size, p=weights / weights.sum())


def _names(rng: np.random.Generator, concepts: int) -> list[str]:
    """By rank. A phrase is a word of its own and a common word, and the commonest concepts are single words."""
    names = [_word(number) for number in range(concepts)]
    common = concepts // 100
    for rank in np.flatnonzero(rng.random(concepts) < PHRASE_SHARE).tolist():
        if rank > common:
            names[rank] += f"_{names[rank % common]}"
    return names


def write_knowledge_recipe(folder: Path, concepts: int, triples: int, questions: int) -> None:
    rng = np.random.default_rng(0)
    names = _names(rng, concepts)
    drawn_heads = _draw(rng, concepts, triples - concepts, EDGE_OFFSET, EDGE_EXPONENT)
    heads = rng.permutation(np.concatenate([np.arange(concepts), drawn_heads]))  # every concept has an edge
    tails = _draw(rng, concepts, triples, EDGE_OFFSET, EDGE_EXPONENT)
    relations = rng.choice([name for name in RELATIONS if name != PRUNED_RELATION], triples).astype(object)
    relations[rng.random(triples) < RELATED_SHARE] = "relatedto"
    folder.mkdir(parents=True)
    with (folder / "conceptnet.en.csv").open("w") as file:
        for relation, head, tail in zip(relations, heads.tolist(), tails.tolist(), strict=True):
            file.write(f"{relation}\t{names[head]}\t{names[tail]}\t1.0\n")

    mentioned = _draw(rng, concepts, questions * (STEM_CONCEPTS + CHOICES), TEXT_OFFSET, TEXT_EXPONENT)
    with (folder / "train.jsonl").open("w") as file:
        for number, ranks in enumerate(mentioned.reshape(questions, -1).tolist()):
            texts = [names[rank].replace("_", " ") for rank in ranks]
            choices = [{"label": label, "text": text} for label, text in zip("ABCDE", texts[-CHOICES:], strict=True)]
            question = {"stem": f"What is the {' of a '.join(texts[:STEM_CONCEPTS])}?", "choices": choices}
            print(json.dumps({"id": f"q{number}", "question": question, "answerKey": "ABCDE"[number % 5]}), file=file)

    tokenizer = json.dumps(str(find_kind("graph_qa").example / "tokenizer"))
    keys = f'kind = "graph_qa"\ntriples = "conceptnet.en.csv"\ntokenizer = {tokenizer}\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nstatements = "train.jsonl"\n')
