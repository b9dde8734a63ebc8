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
from benchmarks.disk import size_of
from benchmarks.generated import write_image_text

PHOTOS = 256
TURNS = 3
AUGMENTS = {"evaluation": False, "cropped": {"randaug": False, "erase_prob": 0}, "with RandAugment and erasing": True}


def rate(cache: Any, augment: Any) -> float:
    start = time.process_time()
    for _ in cache.loader("train", 32, shuffle=True, augment=augment):
        pass
    return PHOTOS / (time.process_time() - start)


def median_rates(caches: dict[str, Any], augment: Any) -> dict[str, int]:
    """By store. The stores take turns."""
    rates: dict[str, list[float]] = {store: [] for store in caches}
    for _ in range(TURNS):
        for store, cache in caches.items():
            rates[store].append(rate(cache, augment))
    return {store: round(statistics.median(turns)) for store, turns in rates.items()}


def main() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_image_text(folder, PHOTOS)
        recipe = (folder / "recipe.toml").read_text()
        caches = {}
        for store in ("pixels", "jpeg"):
            (folder / f"{store}.toml").write_text(recipe.replace("pixels", store))
            caches[store] = batchmill.build(folder / f"{store}.toml", folder / "out")
        print("kB a photo", {store: size_of(cache.path) // PHOTOS // 1000 for store, cache in caches.items()})
        for label, augment in AUGMENTS.items():
            print(label, median_rates(caches, augment))


if __name__ == "__main__":
    main()
