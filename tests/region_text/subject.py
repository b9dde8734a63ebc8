"""region_text's part in the promise suite."""

import numpy as np

from tests.region_text import data
from tests.support import change_lines

COUNT, PICTURES = 600, 200


def write(folder):
    rng, files = np.random.default_rng(0), {"corpus.yaml": data.YAML, "corpus.tsv": []}

    def text(most):
        return " ".join(rng.choice(data.WORDS.split(), rng.integers(1, most)))

    def add(name, row):
        files.setdefault(name, []).append(row)

    for picture in range(PICTURES):
        dataset, folder_name, layout = [
            ("coco", "coco", "oscar"),
            ("googlecc", "googlecc/0", "lxmert"),
            ("googlecc", "googlecc/1", "scene graph"),
        ][picture % 3]
        values = data.boxes(picture, rng.integers(7))
        add(f"features/{folder_name}/features.tsv", data.feature_row(picture, layout, values))
        add(f"labels/{dataset}/predictions_gt.tsv", data.label_row(picture, text(14) * (picture % 20 > 0)))
    for number, picture in enumerate(rng.integers(PICTURES, size=COUNT).tolist()):
        img_id = f"{['coco', 'cc_0', 'cc_1'][picture % 3]}_{picture}"
        is_question = img_id.startswith("coco") and number % 2
        add("corpus.tsv", (img_id, f"coco_qa_{picture}_{number}" if is_question else img_id, text(22)))
        add(data.ANSWERS, data.answer_row(number, text(3)))
        # A dataset that is not used makes the file large at little cost.
        add("corpus.tsv", data.caption("gqa_1", text(40) * 150))
    return data.write(folder, files, name="train")


def edit(folder):
    change_lines(
        folder / "corpus.tsv", lambda lines: lines.insert(COUNT, "\tone two ".join(lines.pop(COUNT).rsplit("\t", 1)))
    )


def insert(folder):
    change_lines(folder / "corpus.tsv", lambda lines: lines.insert(4, "coco_3\tcoco_3\ta red kite\n"))


def spoil(folder):
    def unknown_picture(lines):
        lines[-10] = "coco_9999\tcoco_9999\ta dog\n"

    return change_lines(folder / "corpus.tsv", unknown_picture), 2 * COUNT - 9


def sample_of(batch, index):
    return {key: value[index] if key == "img_id" else value[index].tolist() for key, value in batch.items()}
