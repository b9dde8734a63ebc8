"""A cache as people see it: ids decoded to words, and what a report measures and shows."""

from typing import Any

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Ragged
from batchmill.errors import InputError
from batchmill.kind.measures import Measures, Sizes
from batchmill.kind.shown import Shown, numbers
from batchmill.kinds.visual_dialog.tables import FRAME_TOKENS, ROUNDS, UNKNOWN, whole_column
from batchmill.loading.served import Batch
from batchmill.ops.outputs import as_tensor, named

NOUNS = {"ques": "a question", "ans": "an answer", "cap": "a caption"}
SPEAKERS = {"ques": "Q", "ans": "A"}


def decode(contents: Contents, output: object) -> Any:
    """A text for each row of ids, up to its first END, in lists nested like the leading dimensions."""
    ids = as_tensor(output)
    words = contents.vocab["word"]
    if ids.is_floating_point() and ids.ndim > 1 and ids.shape[-1] == len(words):
        ids = ids.argmax(-1)
    if ids.is_floating_point() or not ids.ndim:
        given = f"{ids.dtype} {list(ids.shape)}"
        raise InputError(f"`output` should be ids [..., W] or scores [..., W, {len(words)}], not {given}")
    ids = ids.long()
    info = contents.manifest.info
    is_before_end = (ids == info["end_token_id"]).cumsum(-1) == 0
    is_word = is_before_end & (ids != 0) & (ids != info["start_token_id"])
    texts = np.empty(ids.shape[:-1], object)
    for place in np.ndindex(texts.shape):
        texts[place] = " ".join(named(ids[place][is_word[place]], words))
    return texts.tolist()


def measure(contents: Contents, split: str, positions: Array) -> Measures:
    rows = contents.table(split).take(positions)
    is_real_round = np.arange(ROUNDS) < rows["num_rounds"][:, None]
    sizes = {"rounds in a dialog": Sizes(rows["num_rounds"])}
    texts = []
    for name, noun in NOUNS.items():
        if name not in rows:
            continue
        lengths = rows[f"{name}_len"].astype(np.int64) - 1  # without START
        if name != "cap":
            lengths = lengths[is_real_round]
        sizes[f"tokens in {noun}"] = Sizes(lengths, limit=rows[name].shape[-1] - FRAME_TOKENS)
        texts.append(_without_padding(rows[name].reshape(len(positions), -1)))

    tokens = np.concatenate([text.values for text in texts] or [np.empty(0, np.int64)])
    words = contents.vocab["word"]
    return Measures(
        [*texts, whole_column(contents, "links", split, "image_id")[positions]],
        sizes,
        tokens=tokens[tokens < contents.manifest.info["start_token_id"]],
        unknown_id=words.index(UNKNOWN) if UNKNOWN in words else None,
    )


def _without_padding(ids: Array) -> Ragged:
    is_token = ids > 0
    return Ragged.from_lengths(ids[is_token], is_token.sum(1))


def show(contents: Contents, batch: Batch) -> Shown:
    shown = {"image": str(int(batch["image_id"][0]))}
    if "cap" in batch:
        shown["caption"] = decode(contents, batch["cap"][0])
    by_speaker = {speaker: decode(contents, batch[name][0]) for name, speaker in SPEAKERS.items() if name in batch}
    for turn in range(int(batch["num_rounds"][0])):
        phrases = [f"{speaker}: {texts[turn]}" for speaker, texts in by_speaker.items()]
        if "opt" in batch and (true_place := int(batch["ans_id"][0, turn])) >= 0:
            phrases.append(f"(option {true_place} of {batch['opt'].shape[2]})")
        shown[f"round {turn + 1}"] = " ".join(phrases)
    if "img_feat" in batch:
        shown["features"] = numbers(batch["img_feat"][0])
    return shown
