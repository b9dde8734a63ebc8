"""The distinct images of all splits: their rows in the image table, and the groups of them that `features` decodes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import bullets, counted
from batchmill.kind.images import read_header
from batchmill.kinds.image_text.attached import CONTENT
from batchmill.kinds.image_text.features import IMAGES, DecodeSettings, ImageFacts, Photo, shrunk_size
from batchmill.kinds.image_text.indexing import Index, Portion
from batchmill.kinds.image_text.tables import IMAGE_KEYS
from batchmill.pipeline.handles import Finished
from batchmill.pipeline.ledger import Fault
from batchmill.pipeline.stage import Results
from batchmill.pipeline.store import BlobRange
from batchmill.recipe.settings import TRAIN
from batchmill.sources.boundaries import even_cuts
from batchmill.sources.folders import Describer, scan_files
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.storage.remote_path import path_of

PART_BYTES = 64 << 20
FILE_SHARE = 4  # a quarter of a file's size counts too, so that a shard's work is bounded where little is stored
LISTED_IMAGES = 20
HEADER = Describer("header", read_header)


class _ImageFile(NamedTuple):
    path: Path
    file: InputFile | BlobRange
    header: Sequence[int]


class _Name(NamedTuple):
    path: str
    content: str  # the digest of a photo that its table holds itself


class _Unreadable(NamedTuple):
    path: Path
    cause: str


class Catalog:
    """The distinct images of all splits, and the row of the image table that each sample's images have.

    Files of equal content share a row. A file that cannot be read gets a negative row of its own: -1, -2 and so on.
    """

    def __init__(self, index: Index, results: Results, inputs: Inputs) -> None:
        self.rows: dict[str, Array] = {}  # by a portion's name: [samples, images of a sample]
        self._files: list[_ImageFile] = []
        self._unreadable: list[_Unreadable] = []
        self._row_of_digest: dict[str, int] = {}
        self._attached = {photo.file.digest: photo for photo in index.tables.attached(results)} if index.tables else {}

        served = [portion for portion in index.portions if portion.split]
        for folder in dict.fromkeys(portion.image_folder for portion in served):
            self._add_folder(folder, [portion for portion in served if portion.image_folder == folder], results, inputs)

        self._in_train = np.zeros(len(self._files), bool)
        self._in_other_split = np.zeros(len(self._files), bool)
        for portion in served:
            rows = self.rows[portion.name]
            is_used = self._in_train if portion.split == TRAIN else self._in_other_split
            is_used[rows[rows >= 0]] = True

    def photo_groups(self, image_store: str, settings: DecodeSettings) -> list[list[Photo]]:
        """The photos of each shard. Their content decides where a group ends, so a new one changes few groups."""
        is_fast = image_store == "pixels"
        uses = zip(self._files, self._in_train.tolist(), self._in_other_split.tolist(), strict=True)
        photos = [
            _photo(file, settings, as_pixels=is_fast and in_train, has_view=is_fast or in_other_split)
            for file, in_train, in_other_split in uses
        ]
        weights = np.array([photo.expected_bytes + photo.file.size // FILE_SHARE for photo in photos], np.int64)
        hashes = np.array([int(photo.file.digest[:8], 16) for photo in photos], np.uint32)
        return [photos[cut] for cut in even_cuts(weights, hashes, PART_BYTES)]

    def faults(self, shards: Sequence[Finished[ImageFacts]]) -> dict[int, str]:
        """By row: why that image cannot be read or decoded."""
        unreadable = {-number: file.cause for number, file in enumerate(self._unreadable, 1)}
        return unreadable | dict(_joined_facts(shards).faults)

    def fault_list(self, shards: Sequence[Finished[ImageFacts]]) -> str:
        """The end of the error for a split with too many bad rows."""
        lines = [f"{self._path(row)} {cause}" for row, cause in self.faults(shards).items()]
        if not lines:
            return ""
        total = counted(len(self._files) + len(self._unreadable), "image")
        return f"\nIn all, {len(lines):,} of {total} cannot be used:{bullets(lines, most=LISTED_IMAGES)}"

    def notes(self, shards: Sequence[Finished[ImageFacts]], as_viewed: bool) -> Iterator[str]:
        facts = _joined_facts(shards)
        deep = "have over 8 bits a value, so all above 255 is white"
        if as_viewed:
            deep = "do not say which value is white, so it is the least of 1, 255 and 65,535 that fits"
        findings = {
            "are cut short, and used as far as they go": facts.cut,
            deep: facts.deep,
            "have transparent pixels, which show the colour stored under them, often black": facts.transparent,
            "are in `train` and in another split": np.flatnonzero(self._in_train & self._in_other_split).tolist(),
        }
        for finding, rows in findings.items():
            if rows:
                yield f"images that {finding}: {len(rows):,}, such as {self._path(rows[0])}"

    def _add_folder(self, folder: Path, portions: Sequence[Portion], results: Results, inputs: Inputs) -> None:
        name_columns = {portion.name: _name_columns(portion, results) for portion in portions}
        names = dict.fromkeys(name for columns in name_columns.values() for column in columns for name in column)
        row_of = self._add_files(folder, sorted(names, key=attrgetter("path")), inputs)
        for portion_name, columns in name_columns.items():
            self.rows[portion_name] = np.array([list(map(row_of.get, column)) for column in columns], np.int64).T

    def _add_files(self, folder: Path, names: Sequence[_Name], inputs: Inputs) -> Mapping[_Name, int]:
        """Gives each name's row."""
        in_folder = [name.path for name in names if not name.content]
        scans = iter(scan_files(inputs, folder, in_folder, HEADER) if in_folder else ())
        row_of = {}
        for name in names:
            if name.content:
                row_of[name] = self._add_file(_ImageFile(path_of(name.path), *self._attached[name.content]))
                continue
            path, scanned = folder / name.path, next(scans)
            if isinstance(scanned, str):
                self._unreadable.append(_Unreadable(path, scanned))
                row_of[name] = -len(self._unreadable)
            else:
                file = InputFile(path, scanned.digest, scanned.size)
                row_of[name] = self._add_file(_ImageFile(path, file, scanned.description))
        return row_of

    def _add_file(self, image: _ImageFile) -> int:
        if image.file.digest not in self._row_of_digest:
            self._row_of_digest[image.file.digest] = len(self._files)
            self._files.append(image)
        return self._row_of_digest[image.file.digest]

    def _path(self, row: int) -> Path:
        return self._files[row].path if row >= 0 else self._unreadable[-row - 1].path


def _name_columns(portion: Portion, results: Results) -> list[list[_Name]]:
    samples = portion.samples(results).view()
    contents = samples[CONTENT].to_pylist() if CONTENT in samples else repeat("")
    return [list(map(_Name, samples[key].to_pylist(), contents)) for key in IMAGE_KEYS if key in samples]


def _photo(file: _ImageFile, settings: DecodeSettings, as_pixels: bool, has_view: bool) -> Photo:
    height, width, is_jpeg = file.header
    size = shrunk_size(height, width, settings.max_side)
    keeps_file = is_jpeg and not as_pixels and size == (height, width)
    stored_bytes = file.file.size if keeps_file else 3 * size[0] * size[1]
    if has_view:
        stored_bytes += 3 * settings.view.side**2
    return Photo(file.file, as_pixels, has_view, stored_bytes)


def _joined_facts(shards: Sequence[Finished[ImageFacts]]) -> ImageFacts:
    """The facts of all shards, with rows that count from the table's first."""
    joined = ImageFacts(faults=[], cut=[], deep=[], transparent=[])
    first = 0
    for done in shards:
        joined.faults.extend(Fault(first + row, cause) for row, cause in done.facts.faults)
        joined.cut.extend(first + row for row in done.facts.cut)
        joined.deep.extend(first + row for row in done.facts.deep)
        joined.transparent.extend(first + row for row in done.facts.transparent)
        first += done.blobs[IMAGES].rows
    return joined
