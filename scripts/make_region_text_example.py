"""Write the data of the bundled region_text example: made-up pictures of two things each, with random features."""

import base64
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from example_tokenizer import write_tokenizer

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "region_text"
ANIMALS, PLACES = ["goat", "frog", "deer", "camel"], ["river", "fence", "tree"]
CAPTION, QUESTION = "A {} stands near the {}.", "What is near the {}?"
DETECTOR_VALUES = 4
YAML = """corpus: farm_googlecc
corpus_file: corpus.tsv
image_label_path: {farm: labels/farm, googlecc: labels/googlecc}
image_feature_path: {farm: features/farm, googlecc: features/googlecc}
"""


def boxes(rng: np.random.Generator) -> tuple[int, str]:
    count = int(rng.integers(2, 7))
    corners = np.sort(rng.random((count, 2, 2)), axis=1).reshape(count, 4)
    values = np.hstack([rng.random((count, DETECTOR_VALUES)), corners, corners[:, 2:] - corners[:, :2]])
    return count, base64.b64encode(values.astype("<f4").tobytes()).decode()


def main() -> None:
    rng, files = np.random.default_rng(0), defaultdict(list)
    for picture, (animal, place) in enumerate((animal, place) for animal in ANIMALS for place in PLACES):
        dataset, chunk = ("farm", "") if picture < 6 else ("googlecc", str(picture % 2))
        img_id = f"cc_{chunk}_{picture}" if chunk else f"farm_{picture}"
        label = {"image_h": 480, "image_w": 640, "objects": [{"class": animal}, {"class": place}]}
        files[f"features/{dataset}/{chunk}/features.tsv"].append((picture, *boxes(rng)))
        files[f"labels/{dataset}/predictions_gt.tsv"].append((picture, json.dumps(label)))
        files["corpus.tsv"].append((img_id, img_id, CAPTION.format(animal, place)))
        if not chunk:
            files["labels/farm/QA_fileB.tsv"].append((100 + picture, json.dumps({"labels": [animal]})))
            files["corpus.tsv"].append((img_id, f"farm_qa_{picture}_{100 + picture}", QUESTION.format(place)))
    for name, rows in files.items():
        (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    (FOLDER / "corpus.yaml").write_text(YAML)
    write_tokenizer(FOLDER / "tokenizer", [CAPTION, QUESTION, *ANIMALS, *PLACES])


if __name__ == "__main__":
    main()
