"""Write the data of the bundled region_text example: made-up pictures of two things each, with random features."""

import base64
import json
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from example_tokenizer import write_tokenizer

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "region_text"
ANIMALS = ["goat", "frog", "deer", "camel"]
PLACES = ["river", "fence", "tree"]
CAPTION = "A {} stands near the {}."
QUESTION = "What is near the {}?"
FARM_PICTURES = 6  # these have a question too; the others belong to googlecc, whose features lie in two chunks
DETECTOR_VALUES = 4
YAML = """corpus: farm_googlecc
corpus_file: corpus.tsv
image_label_path: {farm: labels/farm, googlecc: labels/googlecc}
image_feature_path: {farm: features/farm, googlecc: features/googlecc}
"""


def encoded_boxes(rng: np.random.Generator, count: int) -> str:
    """Each box has the detector's values, its two corners, and its width and height."""
    corners = np.sort(rng.random((count, 2, 2)), axis=1).reshape(count, 4)
    values = np.hstack([rng.random((count, DETECTOR_VALUES)), corners, corners[:, 2:] - corners[:, :2]])
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def main() -> None:
    rng = np.random.default_rng(0)
    files = defaultdict(list)  # the rows of each
    for picture, (animal, place) in enumerate(product(ANIMALS, PLACES)):
        is_farm = picture < FARM_PICTURES
        dataset = "farm" if is_farm else "googlecc"
        chunk = "" if is_farm else str(picture % 2)
        img_id = f"farm_{picture}" if is_farm else f"cc_{chunk}_{picture}"
        boxes = int(rng.integers(2, 7))
        label = {"image_h": 480, "image_w": 640, "objects": [{"class": animal}, {"class": place}]}
        files[f"features/{dataset}/{chunk}/features.tsv"].append((picture, boxes, encoded_boxes(rng, boxes)))
        files[f"labels/{dataset}/predictions_gt.tsv"].append((picture, json.dumps(label)))
        files["corpus.tsv"].append((img_id, img_id, CAPTION.format(animal, place)))
        if is_farm:
            files["labels/farm/QA_fileB.tsv"].append((100 + picture, json.dumps({"labels": [animal]})))
            files["corpus.tsv"].append((img_id, f"farm_qa_{picture}_{100 + picture}", QUESTION.format(place)))
    for name, rows in files.items():
        (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    (FOLDER / "corpus.yaml").write_text(YAML)
    write_tokenizer(FOLDER / "tokenizer", [CAPTION, QUESTION, *ANIMALS, *PLACES])


if __name__ == "__main__":
    main()
