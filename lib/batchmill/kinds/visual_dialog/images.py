"""Joining each dialog to its image: the image's id and file name, and its row of features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow, InputError, counted
from batchmill.kinds.visual_dialog.features import FeatureFile
from batchmill.kinds.visual_dialog.indexing import NO_IMAGE_ID, image_label
from batchmill.kinds.visual_dialog.vocab import read_params
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.hdf5 import open_tables
from batchmill.sources.inputs import InputFile
from batchmill.sources.values import text, whole

MAX_ID_DIGITS = 18  # more might not fit in int64

_DIGITS = re.compile(r"[0-9]+")


@dataclass(frozen=True)
class Dialogs:
    """A split's sound dialogs."""

    split: str
    pieces: Sequence[Blob]
    firsts: Sequence[int]  # where each piece starts in the file, and then where the last one ends

    @property
    def count(self) -> int:
        """With the bad ones."""
        return self.firsts[-1] - self.firsts[0]

    def numbers(self) -> Array:
        """Their positions in the file."""
        pairs = zip(self.pieces, self.firsts[:-1], strict=True)
        return np.concatenate([piece.view()["number"].astype(np.int64) + first for piece, first in pairs])


@dataclass(frozen=True)
class ImageFacts:
    kept: int
    notes: list[str]


@dataclass(frozen=True)
class Images:
    """The image of each sound dialog, while a shard works it out."""

    numbers: Array  # of the dialogs, in their file
    ids: Array
    names: list[str]
    rows: Array  # in the feature file; replaced if that goes by image id
    notes: list[str] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)  # by index into the columns above


@shard("batchmill.kinds.visual_dialog.images.raw_images")
def raw_images(out: Output, *, dialogs: Dialogs, features: FeatureFile | None, name_prefix: str) -> ImageFacts:
    """For raw dialogs, which give their image ids themselves."""
    if features and not features.goes_by_id and features.row_count != dialogs.count:
        raise InputError(
            f"{features.file.path}: `{features.table}` has {counted(features.row_count, 'row')}, and split "
            f"`{dialogs.split}` has {counted(dialogs.count, 'dialog')}. It needs a row for each, in their order."
        )
    ids = np.concatenate([piece.view()["image_id"] for piece in dialogs.pieces], dtype=np.int64)
    names = [f"{name_prefix}{image_id:012}.jpg" for image_id in ids.tolist()]
    numbers = dialogs.numbers()
    return write_images(out, Images(numbers, ids, names, rows=numbers - dialogs.firsts[0]), features)


@shard("batchmill.kinds.visual_dialog.images.listed_images")
def listed_images(
    out: Output, *, dialogs: Dialogs, features: FeatureFile | None, file: InputFile, params: InputFile, name: str
) -> ImageFacts:
    """For preprocessed dialogs. Their `img_pos` points into the params' list of images and into the features alike.

    `file` holds the dialogs, and `name` is what messages call the params.
    """
    key = f"unique_img_{dialogs.split}"
    listed = _read_image_list(params, key)
    if features and features.goes_by_id and not listed:
        raise InputError(f"{features.file.path} goes by image id, and {params.path} has no `{key}` to give the ids")
    features_by_row = features if features and not features.goes_by_id else None
    all_rows, notes = _image_rows(file, dialogs, len(listed), features_by_row)

    numbers = dialogs.numbers()
    rows = all_rows[numbers]
    entries = [listed[row] if 0 <= row < len(listed) else (NO_IMAGE_ID, "") for row in rows.tolist()]
    ids = np.array([image_id for image_id, _ in entries], np.int64)
    images = Images(numbers, ids, [file_name for _, file_name in entries], rows, notes)
    if listed:
        _reject_rows_outside(images, len(listed), f"`{key}` in {name} has {counted(len(listed), 'image')}")
    return write_images(out, images, features)


def _read_image_list(params: InputFile, key: str) -> list[tuple[int, str]]:
    entries = read_params(params).get(key) or []
    if not isinstance(entries, list):
        raise InputError(f"{params.path}: `{key}` should be a list of file names or ids")
    try:
        return [_id_and_name(entry, f"{key}[{place}]") for place, entry in enumerate(entries)]
    except BadRow as error:
        raise InputError(f"{params.path}: {error}") from None


def _id_and_name(entry: object, place: str) -> tuple[int, str]:
    """An entry is an id, or a file name that holds one."""
    if not isinstance(entry, str) or _DIGITS.fullmatch(entry.strip()):
        image_id = whole(entry, place)
        return image_id, f"{image_id:012}.jpg"
    return id_in_name(text(entry, place)), entry


def id_in_name(name: str) -> int:
    """The last run of digits in the stem."""
    stem = name.rpartition("/")[2].rsplit(".", 1)[0]
    runs = _DIGITS.findall(stem)
    return int(runs[-1]) if runs and len(runs[-1]) <= MAX_ID_DIGITS else NO_IMAGE_ID


def _image_rows(
    file: InputFile, dialogs: Dialogs, listed_count: int, features_by_row: FeatureFile | None
) -> tuple[Array, list[str]]:
    """The image row of every dialog, sound or not, and notes on what looks amiss."""
    table = f"img_pos_{dialogs.split}"
    with open_tables(file) as tables:
        has_positions = table in tables
        rows = np.asarray(tables.integers(table)[:], np.int64) if has_positions else np.arange(dialogs.count)
    notes = []
    available = features_by_row.row_count if features_by_row else listed_count
    if available == dialogs.count and (restart := _restart(rows)):
        notes.append(f"`{table}` restarts at dialog {restart}, as in a joined trainval file, and is ignored")
        rows = np.arange(dialogs.count)
    # With `img_pos` and no list, dialogs may share images, so nothing tells how many there should be.
    if features_by_row and (listed_count or not has_positions):
        expected = listed_count or dialogs.count
        if features_by_row.row_count != expected:
            mismatch = f"{features_by_row.size_phrase()} for {counted(expected, 'image')}"
            notes.append(f"{mismatch}; check that the files belong together")
    return rows, notes


def _restart(rows: Array) -> int | None:
    """If the rows count up from 0 exactly twice, the place where the second count starts."""
    zeros = np.flatnonzero(rows == 0)
    if len(zeros) != 2:
        return None
    restart = int(zeros[1])
    two_counts = np.concatenate([np.arange(restart), np.arange(len(rows) - restart)])
    return restart if np.array_equal(rows, two_counts) else None


def write_images(
    out: Output, images: Images, features: FeatureFile | None, earlier_keep: Array | None = None
) -> ImageFacts:
    """A dialog without features stays in the part `images`, with `keep` false. `used` lists the rows to read."""
    if features and features.goes_by_id:
        _find_rows_by_id(images, features)
    elif features:
        _reject_rows_outside(images, features.row_count, features.size_phrase())
    keep = np.ones(len(images.ids), bool) if earlier_keep is None else earlier_keep.copy()
    keep[list(images.faults)] = False
    out.part(
        "images",
        {"number": images.numbers, "image_id": images.ids, "name": images.names, "row": images.rows, "keep": keep},
    )
    out.part("used", {"row": np.unique(images.rows[keep])})
    ledger = Ledger()
    for index, fault in sorted(images.faults.items()):
        ledger.reject(number=images.numbers[index], cause=fault, row_id=image_label(images.ids[index]))
    ledger.write_rejects(out)
    return ImageFacts(int(keep.sum()), images.notes)


def _find_rows_by_id(images: Images, features: FeatureFile) -> None:
    known_ids, first_rows, row_counts = np.unique(features.image_ids(), return_index=True, return_counts=True)
    is_known = np.isin(images.ids, known_ids) & (images.ids != NO_IMAGE_ID)
    places = known_ids.searchsorted(images.ids[is_known])
    images.rows[is_known] = first_rows[places]
    for index in np.flatnonzero(~is_known).tolist():
        label = image_label(images.ids[index]) or "an image without an id"
        images.faults.setdefault(index, f"{label} is not in {features.name}")
    repeated = known_ids[places][row_counts[places] > 1]
    if len(repeated):
        images.notes.append(
            f"{features.name} has several rows for some images, such as {repeated[0]}; the first is taken"
        )


def _reject_rows_outside(images: Images, row_count: int, size_phrase: str) -> None:
    for index in np.flatnonzero((images.rows < 0) | (images.rows >= row_count)).tolist():
        images.faults[index] = f"{size_phrase}, and row {images.rows[index]} is needed"
