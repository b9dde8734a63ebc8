"""image_text's part in the promise suite."""

import numpy as np

from tests.image_text import data
from tests.support import change_lines

COUNT, PHOTOS = 300, 40
WORDS = ["a", "red", "green", "square", "the", "hexagon", "is", "on", "grey"]


def write(folder):
    rng = np.random.default_rng(0)
    files = {f"{number}.jpg": data.photo(number, tuple(rng.integers(20, 90, 2))) for number in range(PHOTOS)}
    # Every third caption is far too long, which makes several shards.
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 12 if number % 3 else 6000))) for number in range(COUNT)]
    files["captions.csv"] = "image,text\n" + "".join(f"{rng.integers(PHOTOS)}.jpg,{text}\n" for text in texts)
    return data.write(folder, files, "captioning", {"train": {"annotations": "captions.csv"}}, name="train")


def edit(folder):
    change_lines(
        folder / "captions.csv", lambda lines: lines.insert(COUNT // 2, lines.pop(COUNT // 2).replace(",", ",orange "))
    )


def insert(folder):
    (folder / "new.jpg").write_bytes(data.photo(PHOTOS))
    change_lines(folder / "captions.csv", lambda lines: lines.insert(4, "new.jpg,a blue square\n"))


def spoil(folder):
    return change_lines(
        folder / "captions.csv", lambda lines: lines.insert(COUNT - 10, "no" + lines.pop(COUNT - 10))
    ), COUNT - 9


def sample_of(batch, index):
    return {key: value[index].numpy().tobytes() for key, value in batch.items()}
