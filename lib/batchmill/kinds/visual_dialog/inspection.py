"""A cache as people see it: what a report measures and shows."""

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Ragged
from batchmill.kind.measures import Measures, Sizes
from batchmill.kind.shown import Shown, numbers
from batchmill.kinds.visual_dialog.prediction import decode
from batchmill.kinds.visual_dialog.tables import FRAME_TOKENS, ROUNDS, UNKNOWN, whole_column
from batchmill.loading.served import Batch

NOUNS = {"ques": "a question", "ans": "an answer", "cap": "a caption"}
SPEAKERS = {"ques": "Q", "ans": "A"}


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
            phrases.append(f"(option {true_place + 1} of {batch['opt'].shape[2]})")
        shown[f"round {turn + 1}"] = " ".join(phrases)
    if "img_feat" in batch:
        shown["features"] = numbers(batch["img_feat"][0])
    return shown
