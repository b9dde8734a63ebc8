"""Seeded inputs of any size. Each writer fills a folder, with its recipe.toml."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pybase64
from PIL import Image

WORDS, BLOCK = 100_000, 10_000
CHUNKS, FEATURE_DIM = 4, 2054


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


def write_region_text(folder: Path, pictures: int) -> None:
    """A picture has 10 to 50 boxes, which take 0.33 MB as text on average."""
    rng = np.random.default_rng(0)
    values = rng.random((1000, FEATURE_DIM), np.float32)
    with ExitStack() as stack:

        def opened(name: str):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            return stack.enter_context((folder / name).open("w"))

        corpus, labels = opened("corpus.tsv"), opened("labels/predictions_gt.tsv")
        chunks = [opened(f"features/{chunk}/features.tsv") for chunk in range(CHUNKS)]
        for picture, caption in enumerate(sentences(rng, pictures, 11)):
            chunk, count, first = picture * CHUNKS // pictures, rng.integers(10, 51), rng.integers(950)
            label = {"image_h": 480, "image_w": 640, "objects": [{"class": word} for word in caption.split()]}
            corpus.write(f"sbu_{chunk}_{picture}\tsbu_{chunk}_{picture}\t{caption}\n")
            labels.write(f"{picture}\t{json.dumps(label)}\n")
            chunks[chunk].write(f"{picture}\t{count}\t{pybase64.b64encode_as_string(values[first : first + count])}\n")
    paths = "image_label_path: {sbu: labels}\nimage_feature_path: {sbu: features}\n"
    (folder / "corpus.yaml").write_text(f"corpus: sbu\ncorpus_file: corpus.tsv\n{paths}")
    (folder / "recipe.toml").write_text('kind = "region_text"\n[splits.train]\nyaml = "corpus.yaml"\n')


def write_image_text(folder: Path, photos: int) -> None:
    """JPEG files of 640 by 480 pixels in ten classes, with about as many bytes as COCO's."""
    rng = np.random.default_rng(0)
    grain = rng.integers(-9, 10, (480, 640, 3), np.int16)
    for number in range(photos):
        smooth = Image.fromarray(rng.integers(10, 246, (24, 32, 3), np.uint8)).resize((640, 480), Image.BILINEAR)
        (path := folder / f"train/{number % 10}/{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((np.asarray(smooth) + grain).astype(np.uint8)).save(path, quality=92, subsampling=0)
    keys = 'kind = "image_text"\ntask = "imagenet"\ninput_size = 384\nimage_store = "pixels"\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nimages = "train"\n')


WRITERS = {"text": write_text, "region_text": write_region_text, "image_text": write_image_text}
