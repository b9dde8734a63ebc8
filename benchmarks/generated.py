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

# Sentences
WORDS = 100_000
BLOCK = 10_000  # sentences that are drawn at once
# region_text
CHUNKS = 4
FEATURE_DIM = 2054
MOST_BOXES = 50
POOL_BOXES = 1000  # each picture's features are a slice of one pool
# graph_qa
CHOICES = 5
RELATIONS = 17
CONCEPTS = 800_000
# visual_dialog
ROUNDS = 10
OPTIONS = 100
IMAGE_DIM = 4096


def sentences(rng: np.random.Generator, count: int, mean_words: int) -> Iterator[str]:
    """Made-up words with Zipf's frequencies."""
    letters = np.array(list("etaoinshrdlucmfw"))
    word_lengths = np.sort(rng.integers(2, 10, WORDS))  # the frequent words are the short ones
    words = np.array(["".join(rng.choice(letters, length)) for length in word_lengths], object)
    shares = np.cumsum(1 / np.arange(1, WORDS + 1))
    for start in range(0, count, BLOCK):
        lengths = 1 + rng.poisson(mean_words - 1, min(BLOCK, count - start))
        drawn = words[shares.searchsorted(rng.random(lengths.sum()) * shares[-1])]
        for sentence in np.split(drawn, lengths.cumsum()[:-1]):
            yield " ".join(sentence).capitalize() + "."


def write_text(folder: Path, rows: int, mean_words: int = 20) -> None:
    with (folder / "train.csv").open("w") as file:
        file.write("text,label\n")
        file.writelines(f"{text},{len(text) % 3}\n" for text in sentences(np.random.default_rng(0), rows, mean_words))
    (folder / "recipe.toml").write_text('kind = "text"\n[splits.train]\nfiles = "train.csv"\n')


def write_region_text(folder: Path, pictures: int, least_boxes: int = 10) -> None:
    """With 10 to 50 boxes, a picture's features take 0.33 MB as text on average."""
    rng = np.random.default_rng(0)
    values = rng.random((POOL_BOXES, FEATURE_DIM), np.float32)
    with ExitStack() as stack:

        def opened(name: str) -> TextIO:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            return stack.enter_context((folder / name).open("w"))

        corpus = opened("corpus.tsv")
        labels = opened("labels/predictions_gt.tsv")
        chunks = [opened(f"features/{chunk}/features.tsv") for chunk in range(CHUNKS)]
        for picture, caption in enumerate(sentences(rng, pictures, 11)):
            chunk = picture * CHUNKS // pictures
            count = rng.integers(least_boxes, MOST_BOXES + 1)
            first = rng.integers(POOL_BOXES - MOST_BOXES)
            label = {"image_h": 480, "image_w": 640, "objects": [{"class": word} for word in caption.split()]}
            corpus.write(f"sbu_{chunk}_{picture}\tsbu_{chunk}_{picture}\t{caption}\n")
            labels.write(f"{picture}\t{json.dumps(label)}\n")
            chunks[chunk].write(f"{picture}\t{count}\t{pybase64.b64encode_as_string(values[first : first + count])}\n")
    paths = "image_label_path: {sbu: labels}\nimage_feature_path: {sbu: features}\n"
    (folder / "corpus.yaml").write_text(f"corpus: sbu\ncorpus_file: corpus.tsv\n{paths}")
    (folder / "recipe.toml").write_text('kind = "region_text"\n[splits.train]\nyaml = "corpus.yaml"\n')


def write_image_text(folder: Path, photos: int, side: int = 384, store: str = "pixels") -> None:
    """JPEG files of 640 by 480 pixels in ten classes, with about as many bytes as COCO's."""
    rng = np.random.default_rng(0)
    grain = rng.integers(-9, 10, (480, 640, 3), np.int16)
    for number in range(photos):
        smooth = Image.fromarray(rng.integers(10, 246, (24, 32, 3), np.uint8)).resize((640, 480), Image.BILINEAR)
        path = folder / f"train/{number % 10}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(smooth) + grain).astype(np.uint8)).save(path, quality=92, subsampling=0)
    keys = f'kind = "image_text"\ntask = "imagenet"\ninput_size = {side}\nimage_store = "{store}"\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nimages = "train"\n')


def random_graph(rng: np.random.Generator) -> dict[str, Any]:
    nodes = 10 + int(rng.exponential(110))
    links = 6 * nodes
    order = np.arange(nodes)
    concepts = rng.choice(CONCEPTS, nodes, replace=False).astype(np.int32)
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
    rng = np.random.default_rng(0)
    words = (tokenizer / "vocab.txt").read_text().split()[5:70]  # after the special tokens
    with (folder / "statements.jsonl").open("w") as file:
        for number in range(questions):
            choices = [{"text": " ".join(rng.choice(words, 2))} for _ in range(CHOICES)]
            question = {"stem": " ".join(rng.choice(words, rng.integers(6, 25))), "choices": choices}
            print(json.dumps({"id": number, "question": question, "answerKey": "A"}), file=file)
    step = per_pickle or questions
    with (folder / "graphs.pk").open("wb") as file:
        for start in range(0, questions, step):
            graphs = min(step, questions - start) * CHOICES
            pickle.dump([random_graph(rng) for _ in range(graphs)], file, protocol=4)
    split = '[splits.train]\nstatements = "statements.jsonl"\ngraphs = "graphs.pk"\n'
    (folder / "recipe.toml").write_text(f'kind = "graph_qa"\ntokenizer = {json.dumps(str(tokenizer))}\n{split}')


def write_visual_dialog(folder: Path, dialogs: int) -> None:
    """Raw JSON shaped like VisDial v1.0, whose pools hold about three questions and three answers for each dialog."""
    rng = np.random.default_rng(0)
    pool = 3 * dialogs
    questions = [text.removesuffix(".") for text in sentences(rng, pool, mean_words=6)]
    answers = [text.removesuffix(".") for text in sentences(rng, pool, mean_words=4)]

    def random_round() -> dict[str, Any]:
        options = rng.integers(pool, size=OPTIONS).tolist()
        correct = int(rng.integers(OPTIONS))
        return {
            "question": int(rng.integers(pool)),
            "answer": options[correct],
            "answer_options": options,
            "gt_index": correct,
        }

    written = []
    for number, caption in enumerate(sentences(rng, dialogs, mean_words=11)):
        rounds = [random_round() for _ in range(ROUNDS)]
        written.append({"image_id": number, "caption": caption, "dialog": rounds})
    data = {"questions": questions, "answers": answers, "dialogs": written}
    (folder / "dialogs.json").write_text(json.dumps({"version": "1.0", "data": data}))
    with h5py.File(folder / "features.h5", "w") as file:
        file["image_id"] = np.arange(dialogs)
        file["features"] = rng.random((dialogs, IMAGE_DIM), np.float32)
    split = '[splits.train]\ndialogs = "dialogs.json"\nfeatures = "features.h5"\n'
    (folder / "recipe.toml").write_text(f'kind = "visual_dialog"\ntokenizer = "words"\n{split}')
