"""Seeded inputs of any size. Each writer fills a folder, with its recipe.toml."""

import json
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import h5py
import numpy as np
import pybase64
from PIL import Image
from scipy.sparse import coo_matrix

from batchmill.registry import find_kind

WORDS, BLOCK = 100_000, 10_000
CHUNKS, FEATURE_DIM = 4, 2054
CHOICES, RELATIONS = 5, 17
ROUNDS, OPTIONS, IMAGE_DIM = 10, 100, 4096


def sentences(rng: np.random.Generator, count: int, mean_words: int) -> Iterator[str]:
    """Made-up words with Zipf's frequencies."""
    letters = np.array(list("etaoinshrdlucmfw"))
    words = np.array(["".join(rng.choice(letters, length)) for length in np.sort(rng.integers(2, 10, WORDS))], object)
    shares = np.cumsum(1 / np.arange(1, WORDS + 1))
    for start in range(0, count, BLOCK):
        lengths = 1 + rng.poisson(mean_words - 1, min(BLOCK, count - start))
        drawn = words[shares.searchsorted(rng.random(lengths.sum()) * shares[-1])]
        yield from (" ".join(own).capitalize() + "." for own in np.split(drawn, lengths.cumsum()[:-1]))


def write_text(folder: Path, rows: int, mean_words: int = 20) -> None:
    with (folder / "train.csv").open("w") as file:
        file.write("text,label\n")
        file.writelines(f"{text},{len(text) % 3}\n" for text in sentences(np.random.default_rng(0), rows, mean_words))
    (folder / "recipe.toml").write_text('kind = "text"\n[splits.train]\nfiles = "train.csv"\n')


def write_region_text(folder: Path, pictures: int, least_boxes: int = 10) -> None:
    """A picture has up to 50 boxes. From 10 on, they take 0.33 MB as text on average."""
    rng = np.random.default_rng(0)
    values = rng.random((1000, FEATURE_DIM), np.float32)
    with ExitStack() as stack:

        def opened(name: str) -> TextIO:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            return stack.enter_context((folder / name).open("w"))

        corpus, labels = opened("corpus.tsv"), opened("labels/predictions_gt.tsv")
        chunks = [opened(f"features/{chunk}/features.tsv") for chunk in range(CHUNKS)]
        for picture, caption in enumerate(sentences(rng, pictures, 11)):
            chunk, count, first = picture * CHUNKS // pictures, rng.integers(least_boxes, 51), rng.integers(950)
            label = {"image_h": 480, "image_w": 640, "objects": [{"class": word} for word in caption.split()]}
            corpus.write(f"sbu_{chunk}_{picture}\tsbu_{chunk}_{picture}\t{caption}\n")
            labels.write(f"{picture}\t{json.dumps(label)}\n")
            chunks[chunk].write(f"{picture}\t{count}\t{pybase64.b64encode_as_string(values[first : first + count])}\n")
    paths = "image_label_path: {sbu: labels}\nimage_feature_path: {sbu: features}\n"
    (folder / "corpus.yaml").write_text(f"corpus: sbu\ncorpus_file: corpus.tsv\n{paths}")
    (folder / "recipe.toml").write_text('kind = "region_text"\n[splits.train]\nyaml = "corpus.yaml"\n')


def write_image_text(folder: Path, photos: int, side: int = 384) -> None:
    """JPEG files of 640 by 480 pixels in ten classes, with about as many bytes as COCO's."""
    rng = np.random.default_rng(0)
    grain = rng.integers(-9, 10, (480, 640, 3), np.int16)
    for number in range(photos):
        smooth = Image.fromarray(rng.integers(10, 246, (24, 32, 3), np.uint8)).resize((640, 480), Image.BILINEAR)
        (path := folder / f"train/{number % 10}/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(smooth) + grain).astype(np.uint8)).save(path, quality=92, subsampling=0)
    keys = f'kind = "image_text"\ntask = "imagenet"\ninput_size = {side}\nimage_store = "pixels"\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nimages = "train"\n')


def random_graph(rng: np.random.Generator) -> dict[str, Any]:
    nodes = 10 + int(rng.exponential(110))
    links, order = 6 * nodes, np.arange(nodes)
    concepts = rng.choice(800_000, nodes, replace=False).astype(np.int32)
    coordinates = rng.integers([[RELATIONS * nodes], [nodes]], size=(2, links), dtype=np.int32)
    return {
        "adj": coo_matrix((np.ones(links, bool), tuple(coordinates)), (RELATIONS * nodes, nodes)),
        "concepts": concepts,
        "qmask": order < 7,
        "amask": (order == 7) | (order == 8),
        "cid2score": OrderedDict(zip(concepts.tolist(), rng.random(nodes, np.float32), strict=True)),
    }


def write_graph_qa(folder: Path, questions: int, per_pickle: int | None = None) -> None:
    """Shaped like CommonsenseQA. The graphs' file is one pickle, or one for each `per_pickle` questions."""
    tokenizer = find_kind("graph_qa").example / "tokenizer"
    rng, words = np.random.default_rng(0), (tokenizer / "vocab.txt").read_text().split()[5:70]
    with (folder / "statements.jsonl").open("w") as file:
        for number in range(questions):
            choices = [{"text": " ".join(rng.choice(words, 2))} for _ in range(CHOICES)]
            question = {"stem": " ".join(rng.choice(words, rng.integers(6, 25))), "choices": choices}
            print(json.dumps({"id": number, "question": question, "answerKey": "A"}), file=file)
    with (folder / "graphs.pk").open("wb") as graphs:
        for start in range(0, questions, step := per_pickle or questions):
            pickle.dump([random_graph(rng) for _ in range(min(step, questions - start) * CHOICES)], graphs, 4)
    split = '[splits.train]\nstatements = "statements.jsonl"\ngraphs = "graphs.pk"\n'
    (folder / "recipe.toml").write_text(f'kind = "graph_qa"\ntokenizer = {json.dumps(str(tokenizer))}\n{split}')


def write_visual_dialog(folder: Path, dialogs: int) -> None:
    """Raw JSON shaped like VisDial v1.0, whose pools hold about three questions and three answers for each dialog."""
    rng, pool = np.random.default_rng(0), 3 * dialogs
    questions, answers = ([text[:-1] for text in sentences(rng, pool, words)] for words in (6, 4))

    def random_round() -> dict[str, Any]:
        options, true = rng.integers(pool, size=OPTIONS).tolist(), int(rng.integers(OPTIONS))
        return {
            "question": int(rng.integers(pool)),
            "answer": options[true],
            "answer_options": options,
            "gt_index": true,
        }

    written = [
        {"image_id": number, "caption": caption, "dialog": [random_round() for _ in range(ROUNDS)]}
        for number, caption in enumerate(sentences(rng, dialogs, 11))
    ]
    data = {"questions": questions, "answers": answers, "dialogs": written}
    (folder / "dialogs.json").write_text(json.dumps({"version": "1.0", "data": data}))
    with h5py.File(folder / "features.h5", "w") as file:
        file["image_id"], file["features"] = np.arange(dialogs), rng.random((dialogs, IMAGE_DIM), np.float32)
    split = '[splits.train]\ndialogs = "dialogs.json"\nfeatures = "features.h5"\n'
    (folder / "recipe.toml").write_text(f'kind = "visual_dialog"\ntokenizer = "words"\n{split}')


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
