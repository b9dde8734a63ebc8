"""visual_dialog's part in the promise suite."""

import json

import numpy as np

from tests.visual_dialog import data

COUNT = 600


def write(folder):
    files = data.random_raw(COUNT)
    # Answers that no dialog uses make the pool large at little cost.
    files["dialogs.json"]["data"]["answers"] += [f"unused{number} " * 300 for number in range(600)]
    return data.write(folder, files, name="train", max_ans_len=5)


def _change_dialogs(folder, change):
    path = folder / "dialogs.json"
    document = json.loads(path.read_text())
    change(document["data"]["dialogs"])
    path.write_text(json.dumps(document))
    return path


def edit(folder):
    _change_dialogs(folder, lambda dialogs: dialogs[COUNT // 2].update(caption="no , a red cat"))


def insert(folder):
    _change_dialogs(folder, lambda dialogs: dialogs.insert(4, data.dialog(7, "a cat", dialogs[0]["dialog"])))


def spoil(folder):
    return _change_dialogs(folder, lambda dialogs: dialogs[COUNT - 10].update(image_id=9999)), COUNT - 10


def sample_of(batch, index):
    """Texts are padded to one width, as a batch trims them to its own."""
    rows = {key: value[index].numpy() for key, value in batch.items()}
    for key in ("ques", "ans", "cap", "opt"):
        rows[key] = np.pad(rows[key], [(0, 0)] * (rows[key].ndim - 1) + [(0, 42 - rows[key].shape[-1])])
    return {key: row.tolist() for key, row in rows.items()}
