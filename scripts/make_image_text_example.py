"""Write the data of the bundled image_text example: drawn shapes, their captions, and a tiny sentencepiece model."""

import csv
import io
from itertools import product
from pathlib import Path

import numpy as np
import sentencepiece
from PIL import Image, ImageDraw

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "image_text"
COLOURS = ["red", "green", "blue", "orange"]
SHAPES = {"triangle": 3, "square": 4, "hexagon": 6}  # with their corners
CAPTIONS = ["a {} {} on grey", "the {1} is {0}"]
PIECES = 48


def drawing(rng: np.random.Generator, colour: str, corners: int) -> Image.Image:
    width, height = rng.integers(64, 112, 2).tolist()
    image = Image.new("RGB", (width, height), "lightgrey")
    circle = width // 2, height // 2, int(rng.integers(20, 31))
    ImageDraw.Draw(image).regular_polygon(circle, corners, int(rng.integers(90)), colour)
    return image


def main() -> None:
    rng = np.random.default_rng(0)
    rows = []
    (FOLDER / "photos").mkdir(exist_ok=True)
    for colour, shape in product(COLOURS, SHAPES):
        name = f"{colour}-{shape}.png"
        drawing(rng, colour, SHAPES[shape]).save(FOLDER / "photos" / name)
        rows += [(name, caption.format(colour, shape)) for caption in CAPTIONS]
    with (FOLDER / "captions.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("image", "text"), *rows])
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for _, text in rows),
        model_writer=model,
        vocab_size=PIECES,
        model_type="bpe",
        normalization_rule_name="identity",  # the usual rules take 240 kB
        minloglevel=2,
    )
    (FOLDER / "tokenizer.spm").write_bytes(model.getvalue())


if __name__ == "__main__":
    main()
