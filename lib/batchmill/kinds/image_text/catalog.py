"""The distinct images of all splits: which row each name has, the shards that decode them, and what went wrong."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import bullets, counted
from batchmill.kinds.image_text import pictures
from batchmill.kinds.image_text.features import DecodeSettings, Photo, image_shard, photo_of
from batchmill.kinds.image_text.recipe import TRAIN, ImageTextRecipe
from batchmill.kinds.image_text.samples import IMAGE_KEYS, Portion
from batchmill.pipeline.stage import Facts, Results, Shard
from batchmill.pipeline.store import Receipt
from batchmill.sources.boundaries import even_cuts
from batchmill.sources.folders import Describer, Scanned, scan_files
from batchmill.sources.inputs import InputFile, Inputs

PART_BYTES = 64 << 20
FILE_SHARE = 4  # where little of a file is kept, a shard's work is still bounded
LISTED_IMAGES = 20
HEADERS = Describer("header", pictures.header)


class Catalog:
    """Files of equal content share a row. One that cannot be read has a negative row of its own."""

    def __init__(self, recipe: ImageTextRecipe, portions: Sequence[Portion], results: Results, inputs: Inputs) -> None:
        short = pictures.short_side(recipe.input_size, recipe.crop_pct if recipe.task == "imagenet" else None)
        self._treatment = DecodeSettings(recipe.input_size, short, recipe.exif, recipe.max_side, recipe.allow_truncated)
        self._unread: list[tuple[Path, str]] = []
        names = {portion: _names(portion, results) for portion in portions if portion.split}
        self.rows: dict[Portion, Array] = {}  # [samples, images of a sample]
        distinct: dict[str, tuple[int, Path, Scanned]] = {}
        for root in dict.fromkeys(portion.images for portion in names):
            own = [portion for portion in names if portion.images == root]
            listed = sorted({name for portion in own for column in names[portion] for name in column})
            row_of = {}
            for name, found in zip(listed, scan_files(inputs, root, listed, HEADERS), strict=True):
                if isinstance(found, str):
                    self._unread.append((root / name, found))
                    row_of[name] = -len(self._unread)
                else:
                    row_of[name] = distinct.setdefault(found.digest, (len(distinct), root / name, found))[0]
            for portion in own:
                self.rows[portion] = np.array([list(map(row_of.get, column)) for column in names[portion]], np.int64).T

        trained, evaluated = np.zeros((2, len(distinct)), bool)
        for portion, rows in self.rows.items():
            (trained if portion.split == TRAIN else evaluated)[rows[rows >= 0]] = True
        self._on_both_sides = np.flatnonzero(trained & evaluated).tolist()
        is_fast = recipe.image_store == "pixels"
        self._photos = [
            photo_of(
                InputFile(path, one.digest, one.size),
                one.description,
                is_fast and train,
                is_fast or view,
                self._treatment,
            )
            for (_, path, one), train, view in zip(distinct.values(), trained.tolist(), evaluated.tolist(), strict=True)
        ]

    def shards(self) -> Iterator[Shard]:
        weights = np.array([photo.expected_bytes + photo.file.size // FILE_SHARE for photo in self._photos], np.int64)
        hashes = np.array([int(photo.file.digest[:8], 16) for photo in self._photos], np.uint32)
        for cut in even_cuts(weights, hashes, PART_BYTES):
            yield partial(image_shard, photos=self._photos[cut], treatment=self._treatment)

    def faults(self, decoded: Sequence[Receipt]) -> dict[int, str]:
        """By row."""
        found = {-1 - number: cause for number, (_, cause) in enumerate(self._unread)}
        return found | {first + row: cause for first, facts in _placed(decoded) for row, cause in facts["faults"]}

    def fault_list(self, decoded: Sequence[Receipt]) -> str:
        if not (lines := [f"{self._path(row)} {cause}" for row, cause in self.faults(decoded).items()]):
            return ""
        total = counted(len(self._photos) + len(self._unread), "image")
        return f"\nIn all, {len(lines):,} of {total} cannot be used:{bullets(lines, most=LISTED_IMAGES)}"

    def notes(self, decoded: Sequence[Receipt]) -> Iterator[str]:
        findings = {
            "are cut short, and used as far as they go": "cut",
            "have over 8 bits a value, so all above 255 is white": "deep",
            "have transparent pixels, which show the colour stored under them, often black": "transparent",
        }
        found = {
            said: [first + row for first, facts in _placed(decoded) for row in facts[key]]
            for said, key in findings.items()
        }
        for said, rows in (found | {"are in `train` and in another split": self._on_both_sides}).items():
            if rows:
                yield f"images that {said}: {len(rows):,}, such as {self._path(rows[0])}"

    def _path(self, row: int) -> Path:
        return self._photos[row].file.path if row >= 0 else self._unread[-1 - row][0]


def expected_bytes(shard: Shard) -> int:
    photos: Sequence[Photo] = shard.keywords["photos"]
    return sum(photo.expected_bytes for photo in photos)


def _names(portion: Portion, results: Results) -> list[list[str]]:
    samples = portion.samples(results).view()
    return [samples[key].to_pylist() for key in IMAGE_KEYS if key in samples]


def _placed(decoded: Sequence[Receipt]) -> Iterator[tuple[int, Facts]]:
    firsts = accumulate((receipt.blobs["images"].rows for receipt in decoded), initial=0)
    return zip(firsts, (receipt.facts for receipt in decoded), strict=False)
