"""A small corpus as a dict of files, for tests to change one thing in; and readable views of its batches."""

import base64
import json

import numpy as np

from tests.support import builders
from tests.text.data import listed, notes, tensors, toml, tsv, whole

__all__ = ["listed", "notes", "tensors", "whole"]

HEIGHT, WIDTH = 256, 512
COCO, LABELS, ANSWERS = "features/coco/features.tsv", "labels/coco/predictions_gt.tsv", "labels/coco/QA_fileB.tsv"
YAML = """corpus: coco_googlecc
corpus_file: corpus.tsv
image_label_path: {coco: labels/coco, googlecc: labels/googlecc}
image_feature_path: {coco: features/coco, googlecc: features/googlecc}
"""
BOX_COUNTS = {1: 2, 2: 5, 3: 3, 7: 1, 8: 4}
WORDS = "a dog runs after red ball . ? bus road tree waits cake plate on what is the no it boat kite sky one two"
VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split(), *(f"{c}{n}" for c in "abq" for n in range(50))]
TOKENIZER = {
    "tokenizer/vocab.txt": "\n".join(VOCAB),
    "tokenizer/tokenizer_config.json": {"tokenizer_class": "BertTokenizer"},
}


def encoded(values, dtype="<f4"):
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def boxes(picture, count=None):
    """Two detector values, the first of which is the picture's number, and the six box columns."""
    count = BOX_COUNTS.get(picture, 2) if count is None else count
    top = picture % 12 / 16
    rows = [(picture, n + 0.5, n / 16, top, n / 16 + 0.25, top + 0.25, 0.25, 0.25) for n in range(count)]
    return np.array(rows, np.float32).reshape(count, 8)


def feature_row(picture, layout="oscar", values=None):
    values = boxes(picture) if values is None else values
    count, detected, corners = len(values), values[:, :-6], values[:, -6:-2] * [WIDTH, HEIGHT, WIDTH, HEIGHT]
    objects = [{"rect": rect, "feature": encoded(own)} for rect, own in zip(corners.tolist(), detected, strict=True)]
    classes = [encoded(range(count), "<i8"), encoded(range(count))] * 2
    return {
        "oscar": (picture, count, encoded(values)),
        "captioning": (picture, json.dumps({"num_boxes": count, "features": encoded(values)})),
        "scene graph": (picture, json.dumps({"objects": objects})),
        "bottom-up": (picture, WIDTH, HEIGHT, count, encoded(corners), encoded(detected)),
        "lxmert": (picture, HEIGHT, WIDTH, *classes, count, encoded(corners), encoded(detected)),
    }[layout]


def tags(text):
    return [{"class": word} for word in text.split()]


def label_row(picture, text, **more):
    return picture, json.dumps({"image_h": HEIGHT, "image_w": WIDTH, "objects": tags(text)} | more)


def answer_row(question, *labels):
    return question, json.dumps({"labels": labels})


def caption(img_id, text):
    return img_id, img_id, text


def good(layout="oscar"):
    return {
        "corpus.yaml": YAML,
        "corpus.tsv": [
            caption("coco_1", "A dog runs after a red ball."),
            caption("coco_2", "A bus waits."),
            caption("coco_3", '"one" on a cake'),
            ("coco_1", "coco_qa_1_101", "What is the ball?"),
            ("coco_2", "coco_qa_2_201", "Is it a bus?"),
            caption("cc_0_7", "a boat"),
            caption("cc_1_8", "a kite"),
        ],
        COCO: [feature_row(picture, layout) for picture in (1, 2, 3)],
        "features/googlecc/0/features.tsv": [feature_row(7, layout)],
        "features/googlecc/1/features.tsv": [feature_row(8, layout)],
        LABELS: [label_row(1, "dog ball"), label_row(2, "bus road tree"), label_row(3, "cake plate")],
        ANSWERS: [answer_row(101, "red"), answer_row(201, "no")],
        "labels/googlecc/predictions_gt.tsv": [label_row(7, "boat"), label_row(8, "kite sky")],
    }


def coco(texts):
    """A corpus of one tag row for each pair of text and tags, each with a picture of its own."""
    return {
        "corpus.yaml": YAML.replace("coco_googlecc", "coco"),
        "corpus.tsv": [caption(f"coco_{n}", text) for n, (text, _) in enumerate(texts)],
        COCO: [feature_row(n) for n in range(len(texts))],
        LABELS: [label_row(n, own) for n, (_, own) in enumerate(texts)],
    }


def write(folder, files, split=(), **keys):
    """A list is the rows of a TSV, a dict is JSON, and None is no file."""
    for name, content in (TOKENIZER | files).items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if content is not None:
            text = {list: lambda rows: tsv(*rows), dict: json.dumps}.get(type(content), lambda same: same)(content)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
    small = {"tokenizer": "tokenizer", "img_feature_dim": 8, "max_img_seq_length": 4, "max_length": 20}
    keys = {"kind": "region_text", **small, "splits": {"train": {"yaml": "corpus.yaml", **dict(split)}}} | keys
    (folder / "recipe.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()))
    return folder / "recipe.toml"


build, refusal = builders(write)


def spelled(ids):
    return [" ".join(VOCAB[token] for token in row if token) for row in ids]


def texts(cache, split="train", **options):
    return spelled(whole(cache, split, **options)["input_ids"])
