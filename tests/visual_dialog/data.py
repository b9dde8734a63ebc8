"""Two dialogs, raw or preprocessed, as dicts of files for tests to change one thing in."""

import json

import h5py
import numpy as np

from tests.support import builders
from tests.text.data import listed, notes, tensors, toml, whole

__all__ = ["listed", "notes", "tensors", "whole"]

WORDS = ["is", "it", "red", "?", "yes", "no", "a", "cat", "UNK"]
PLAIN = {
    "index": [0, 1],
    "image_id": [11, 12],
    "num_rounds": [10, 10],
    "ques": [[[10, 1, 2, 3, 4, 11]] * 10] * 2,
    "ques_len": [[5] * 10] * 2,
    "ans": [[[10, 5, 11]] * 10, [[10, 6, 11]] * 10],
    "ans_len": [[2] * 10] * 2,
    "cap": [[10, 7, 8, 11, 0], [10, 7, 3, 8, 11]],
    "cap_len": [3, 4],
    "opt": [[[[10, 5, 11, 0], [10, 6, 11, 0], [10, 7, 8, 11]]] * 10] * 2,
    "opt_len": [[[2, 2, 3]] * 10] * 2,
    "ans_id": [[0] * 10, [1] * 10],
    "img_feat": np.array([[0.6, 0.8], [0, 1]], np.float32).tolist(),
}


def without(*keys):
    return {key: value for key, value in PLAIN.items() if key not in keys}


def params(words=WORDS, **lists):
    return {"word2ind": {word: number for number, word in enumerate(words, 1)}} | lists


def tables(split="train"):
    plain = {
        "ques": [[[1, 2, 3, 4]] * 10] * 2,
        "ques_length": [[4] * 10] * 2,
        "ans": [[[5, 0]] * 10, [[6, 0]] * 10],
        "ans_length": [[1] * 10] * 2,
        "ans_index": [[1] * 10, [2] * 10],
        "cap": [[7, 8, 0], [7, 3, 8]],
        "cap_length": [2, 3],
        "opt": [[[1, 2, 3]] * 10] * 2,
        "opt_list": [[5, 0], [6, 0], [7, 8]],
        "opt_length": [1, 1, 2],
        "img_pos": [0, 1],
    }
    return {f"{name}_{split}": np.array(values, np.uint32) for name, values in plain.items()}


def preprocessed():
    names = [f"train2014/COCO_train2014_{image:012}.jpg" for image in (11, 12)]
    features = {"images_train": [[3.0, 4], [0, 2]]}
    return {"data.h5": tables(), "params.json": params(unique_img_train=names), "img.h5": features}


def turn(question=0, answer=0, options=(0, 1, 2)):
    return {"question": question, "answer": answer, "answer_options": list(options), "gt_index": options.index(answer)}


def dialog(image_id, caption, rounds):
    return {"image_id": image_id, "caption": caption, "dialog": rounds}


def raw(dialogs=None, questions=("is it red", "is it a zebra"), answers=("yes", "no", "a cat"), **header):
    """With `vocab = "params.json"` and `max_ans_len = 2`, the default dialogs give the plain batch."""
    if dialogs is None:
        dialogs = [
            dialog(11 + n, text, [turn(0, n) for _ in range(10)]) for n, text in enumerate(["a cat", "a red cat"])
        ]
    document = {"version": "1.0", "data": {"questions": questions, "answers": answers, "dialogs": dialogs}} | header
    return {"dialogs.json": json.loads(json.dumps(document))}


def dialogs_of(files):
    return files["dialogs.json"]["data"]["dialogs"]


def spelled_out(files):
    """The same in v0.5's layout."""
    data = files["dialogs.json"]["data"]

    def spelled(one):
        texts = {"question": data["questions"][one["question"]], "answer": data["answers"][one["answer"]]}
        return texts | {"options": [data["answers"][n] for n in one["answer_options"]], "gt_index": one["gt_index"]}

    return files | {"dialogs.json": [one | {"dialog": list(map(spelled, one["dialog"]))} for one in data["dialogs"]]}


def write(folder, files, split=(), **keys):
    """Unless `splits` says otherwise, the one split `train` uses all the files. `params.json` is the `vocab`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        elif name.endswith(".h5"):
            with h5py.File(folder / name, "w") as file:
                file.update(content)
        else:
            (folder / name).write_text(json.dumps(content))
    roles = {"data.h5": "dialogs", "dialogs.json": "dialogs", "img.h5": "features", "dense.json": "dense"}
    train = {key: name for name, key in roles.items() if name in files} | dict(split)
    defaults = {"vocab": "params.json"} if "params.json" in files else {}
    defaults |= {"tokenizer": "words"} if "dialogs.json" in files else {}
    splits = {name: train | own for name, own in keys.pop("splits", {"train": {}}).items()}
    keys = {"kind": "visual_dialog", "splits": splits} | defaults | keys
    (folder / "recipe.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in keys.items()))
    return folder / "recipe.toml"


build, refusal = builders(write)


def words(cache):
    return " ".join(cache.vocab["word"][1:-2])


def random_raw(count, seed=0, options=4):
    """Dialogs of every length, some without their last answer, with features by id and some dense annotations."""
    rng, spellings = np.random.default_rng(seed), [*WORDS, "it's", "cannot", "zebra,", "Two"]

    def text(most):
        return " ".join(rng.choice(spellings, rng.integers(most)))

    def rounds():
        drawn = [tuple(rng.choice(60, options, replace=False).tolist()) for _ in range(rng.integers(1, 11))]
        turns = [turn(int(rng.integers(40)), own[rng.integers(options)], own) for own in drawn]
        return [*turns[:-1], {"question": 1, "answer_options": drawn[-1]}] if rng.random() < 0.2 else turns

    ids = rng.permutation(3 * count)[:count].tolist()
    files = raw(
        [dialog(n, text(12), rounds()) for n in ids], [text(9) for _ in range(40)], [text(7) for _ in range(60)]
    )
    features = {"image_id": rng.permutation(3 * count), "features": rng.random((3 * count, 6), np.float32)}
    dense = [{"image_id": n, "round_id": 1, "gt_relevance": rng.random(options).tolist()} for n in ids[::3]]
    return files | {"img.h5": features, "dense.json": dense}
