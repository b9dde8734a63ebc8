"""The part in the promise suite of the kind in examples/audio_kind."""

import wave

import numpy as np

from tests.support import change_lines

COUNT = 700


def write_clip(path, frames, rate=8000):
    with wave.open(str(path), "wb") as clip:
        clip.setparams((1, 2, rate, 0, "NONE", ""))
        clip.writeframes(np.asarray(frames, np.int16).tobytes())


def write(folder):
    rng = np.random.default_rng(0)
    (folder / "clips").mkdir(parents=True)
    for number in range(COUNT // 2):
        write_clip(folder / f"clips/{number}.wav", rng.integers(-9000, 9000, rng.integers(20, 90)))
    rows = (f"clips/{number // 2}.wav,{'ab'[number % 2]}\n" for number in range(COUNT))
    (folder / "clips.csv").write_text("file,label\n" + "".join(rows))
    keys = 'kind = "audio"\nname = "train"\nlabels = ["a", "b", "c"]\nsample_rate = 8000\n'
    (folder / "recipe.toml").write_text(f'{keys}[splits.train]\nfiles = "clips.csv"\n')
    return folder / "recipe.toml"


def relabel(folder, line, label):
    return change_lines(
        folder / "clips.csv", lambda lines: lines.insert(line - 1, f"{lines.pop(line - 1)[:-2]}{label}\n")
    )


def edit(folder):
    relabel(folder, COUNT // 2, "c")


def insert(folder):
    change_lines(folder / "clips.csv", lambda lines: lines.insert(4, "clips/9.wav,c\n"))


def spoil(folder):
    return relabel(folder, COUNT - 9, "z"), COUNT - 9


def sample_of(batch, index):
    return batch["wave"][index, : batch["length"][index]].tolist(), int(batch["label"][index])
