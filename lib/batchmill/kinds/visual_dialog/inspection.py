"""What a report says and shows of a visual_dialog cache."""

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Ragged
from batchmill.kind.measures import Measures, Sizes
from batchmill.kind.shown import Shown, numbers
from batchmill.kinds.visual_dialog.decoding import decode
from batchmill.kinds.visual_dialog.tables import ROUNDS, whole_column
from batchmill.kinds.visual_dialog.tokenizing import UNKNOWN
from batchmill.loading.request import Batch

NOUNS = {"ques": "a question", "ans": "an answer", "cap": "a caption"}


def measure(contents: Contents, split: str, positions: Array) -> Measures:
    rows, words = contents.table(split).take(positions), contents.vocab["word"]
    is_round = np.arange(ROUNDS) < rows["num_rounds"][:, None]
    sizes, texts = {"rounds in a dialog": Sizes(rows["num_rounds"])}, []
    for name in (name for name in NOUNS if name in rows):
        lengths = rows[f"{name}_len"].astype(np.int64) - 1
        sizes[f"tokens in {NOUNS[name]}"] = Sizes(
            lengths if name == "cap" else lengths[is_round], rows[name].shape[-1] - 2
        )
        flat = rows[name].reshape(len(positions), -1)
        texts.append(Ragged.from_lengths(flat[flat > 0], (flat > 0).sum(1)))
    tokens = np.concatenate([text.values for text in texts] or [np.empty(0, np.int64)])
    return Measures(
        [*texts, whole_column(contents, "links", split, "image_id")[positions]],
        sizes,
        tokens=tokens[tokens < contents.manifest.info["start_token_id"]],
        unknown_id=words.index(UNKNOWN) if UNKNOWN in words else None,
    )


def show(contents: Contents, batch: Batch) -> Shown:
    texts = {name: decode(contents, batch[name][0]) for name in NOUNS if name in batch}
    shown = {"image": str(int(batch["image_id"][0]))} | ({"caption": texts.pop("cap")} if "cap" in texts else {})
    for turn in range(int(batch["num_rounds"][0])):
        said = [f"{name[0].upper()}: {own[turn]}" for name, own in texts.items()]
        if "opt" in batch and (truth := int(batch["ans_id"][0, turn])) >= 0:
            said.append(f"(option {truth} of {batch['opt'].shape[2]})")
        shown[f"round {turn + 1}"] = " ".join(said)
    return shown | ({"features": numbers(batch["img_feat"][0])} if "img_feat" in batch else {})
