"""Write the data of the bundled visual_dialog example: made-up dialogs in v1.0's layout, with random features."""

import json
from pathlib import Path

import h5py
import numpy as np

FOLDER = Path(__file__).parents[1] / "lib" / "batchmill" / "examples" / "visual_dialog"
ANIMALS = ["goat", "frog", "deer", "camel"]
COLOURS = ["brown", "green", "white"]
QUESTIONS = ["what animal is it", "what colour is it", "is it a goat", "are there people"]
ANSWERS = [*(f"it's a {animal}" for animal in ANIMALS), *COLOURS, "yes", "no", "i cannot tell"]
OPTIONS = 4
FEATURES = 8


def dialog(rng: np.random.Generator, image_id: int, animal: str, colour: str) -> dict:
    replies = [f"it's a {animal}", colour, "yes" if animal == "goat" else "no", "i cannot tell"]  # to each question
    rounds = []
    for question in rng.permutation(len(QUESTIONS))[: rng.integers(2, 5)].tolist():
        answer = ANSWERS.index(replies[question])
        wrong = rng.permutation(np.delete(np.arange(len(ANSWERS)), answer))[: OPTIONS - 1]
        options = rng.permutation([answer, *wrong]).tolist()
        rounds.append(
            {"question": question, "answer": answer, "answer_options": options, "gt_index": options.index(answer)}
        )
    return {"image_id": image_id, "caption": f"a {colour} {animal} in a field", "dialog": rounds}


def main() -> None:
    rng = np.random.default_rng(0)
    pairs = [(animal, colour) for colour in COLOURS for animal in ANIMALS]
    dialogs = [dialog(rng, 100 + number, *pair) for number, pair in enumerate(pairs)]
    document = {"version": "1.0", "data": {"questions": QUESTIONS, "answers": ANSWERS, "dialogs": dialogs}}
    (FOLDER / "dialogs.json").write_text(json.dumps(document).replace('{"image_id"', '\n{"image_id"') + "\n")
    with h5py.File(FOLDER / "features.h5", "w") as file:
        file["image_id"] = [entry["image_id"] for entry in dialogs]
        file["features"] = rng.random((len(dialogs), FEATURES), np.float32)


if __name__ == "__main__":
    main()
