"""Disk against speed for image_text's two stores, in images for each CPU second on one thread.

python -m benchmarks.image_stores
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import cv2
import torch

import batchmill
from benchmarks.generated import size_of, write_image_text

PHOTOS, TURNS = 256, 3
AUGMENTS = {"evaluation": False, "cropped": {"randaug": False, "erase_prob": 0}, "with RandAugment and erasing": True}


def rate(cache: Any, augment: Any) -> float:
    start = time.process_time()
    for _ in cache.loader("train", 32, shuffle=True, augment=augment):
        pass
    return PHOTOS / (time.process_time() - start)


def main() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as name:
        write_image_text(folder := Path(name), PHOTOS)
        recipe, caches = (folder / "recipe.toml").read_text(), {}
        for store in ("pixels", "jpeg"):
            (folder / f"{store}.toml").write_text(recipe.replace("pixels", store))
            caches[store] = batchmill.build(folder / f"{store}.toml", folder / "out")
        print("kB a photo", {store: size_of(cache.path) // PHOTOS // 1000 for store, cache in caches.items()})
        for label, augment in AUGMENTS.items():
            turns = [[rate(cache, augment) for cache in caches.values()] for _ in range(TURNS)]
            print(label, dict(zip(caches, map(round, map(statistics.median, zip(*turns, strict=True))), strict=True)))


if __name__ == "__main__":
    main()
