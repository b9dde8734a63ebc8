"""Each dialog's image: its id, its name and its row in the feature file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Array
from batchmill.errors import BadRow, InputError, counted
from batchmill.kinds.visual_dialog.features import BY_ID, FeatureFile
from batchmill.kinds.visual_dialog.pieces import image_label
from batchmill.kinds.visual_dialog.vocab import read_params
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import text, whole
from batchmill.sources.hdf5 import open_tables
from batchmill.sources.inputs import InputFile

_DIGITS = re.compile(r"[0-9]+")


@dataclass(frozen=True)
class Dialogs:
    """A split's sound dialogs."""

    split: str
    pieces: Sequence[Blob]
    firsts: Sequence[int]

    @property
    def count(self) -> int:
        """With the bad ones."""
        return self.firsts[-1] - self.firsts[0]

    def numbers(self) -> Array:
        """Their positions in the file."""
        pairs = zip(self.pieces, self.firsts, strict=False)
        return np.concatenate([piece.view()["number"].astype(np.int64) + first for piece, first in pairs])


@shard("batchmill.kinds.visual_dialog.images.raw_images")
def raw_images(out: Output, *, dialogs: Dialogs, features: FeatureFile | None, name_prefix: str) -> Facts:
    if features and features.table != BY_ID and features.shape[0] != dialogs.count:
        raise InputError(
            f"{features.file.path}: `{features.table}` has {counted(features.shape[0], 'row')}, and split "
            f"`{dialogs.split}` has {counted(dialogs.count, 'dialog')}. It needs a row for each, in their order."
        )
    ids, numbers = (
        np.concatenate([piece.view()["image_id"] for piece in dialogs.pieces], dtype=np.int64),
        dialogs.numbers(),
    )
    names = [f"{name_prefix}{image:012}.jpg" for image in ids.tolist()]
    return _write(out, numbers, ids, names, numbers - dialogs.firsts[0], features, {}, [])


@shard("batchmill.kinds.visual_dialog.images.listed_images")
def listed_images(
    out: Output, *, dialogs: Dialogs, features: FeatureFile | None, file: InputFile, params: InputFile, name: str
) -> Facts:
    """For preprocessed dialogs, whose `img_pos` points into the params' list and into the features alike."""
    key, numbers, notes = f"unique_img_{dialogs.split}", dialogs.numbers(), []
    listed = _listed(params, key)
    by_row = features if features and features.table != BY_ID else None
    if features and not by_row and not listed:
        raise InputError(f"{features.file.path} goes by image id, and {params.path} has no `{key}` to give the ids")
    with open_tables(file) as tables:
        has_positions = (table := f"img_pos_{dialogs.split}") in tables
        rows = np.asarray(tables.integers(table)[:], np.int64) if has_positions else np.arange(dialogs.count)
    if (by_row.shape[0] if by_row else len(listed)) == dialogs.count and (restart := _restart(rows)):
        notes.append(f"`{table}` restarts at dialog {restart}, as in a joined trainval file, and is ignored")
        rows = np.arange(dialogs.count)
    if by_row and by_row.shape[0] != (expected := len(listed) or (by_row.shape[0] if has_positions else dialogs.count)):
        rows_there = f"`{by_row.table}` in {by_row.name} has {counted(by_row.shape[0], 'row')}"
        notes.append(f"{rows_there} for {counted(expected, 'image')}; check that the files belong together")

    rows = rows[numbers]
    known = [listed[row] if 0 <= row < len(listed) else (-1, "") for row in rows.tolist()]
    short = np.flatnonzero(((rows < 0) | (rows >= len(listed))) & bool(listed)).tolist()
    faults = {i: f"`{key}` in {name} has {counted(len(listed), 'image')}, and row {rows[i]} is needed" for i in short}
    ids = np.array([image for image, _ in known], np.int64)
    return _write(out, numbers, ids, [name for _, name in known], rows, features, faults, notes)


def _listed(params: InputFile, key: str) -> list[tuple[int, str]]:
    if not isinstance(entries := read_params(params).get(key) or [], list):
        raise InputError(f"{params.path}: `{key}` should be a list of file names or ids")
    try:
        return [_image(entry, f"{key}[{place}]") for place, entry in enumerate(entries)]
    except BadRow as error:
        raise InputError(f"{params.path}: {error}") from None


def _image(entry: object, place: str) -> tuple[int, str]:
    if not isinstance(entry, str) or _DIGITS.fullmatch(entry.strip()):
        return (image := whole(entry, place)), f"{image:012}.jpg"
    digits = _DIGITS.findall(text(entry, place).rpartition("/")[2].rsplit(".", 1)[0])
    return int(digits[-1]) if digits and len(digits[-1]) < 19 else -1, entry


def _restart(rows: Array) -> int:
    """a, if the rows are 0 to a - 1 and then 0 to b - 1; else 0."""
    zeros = np.flatnonzero(rows == 0)
    if len(zeros) != 2:
        return 0
    return int(zeros[1]) * np.array_equal(rows, np.r_[: zeros[1], : len(rows) - zeros[1]])


def _write(
    out: Output,
    numbers: Array,
    ids: Array,
    names: list[str],
    rows: Array,
    features: FeatureFile | None,
    faults: dict[int, str],
    notes: list[str],
) -> Facts:
    """`rows` serve where features do not go by id."""
    if features and features.table == BY_ID:
        known, firsts, counts = np.unique(features.image_ids(), return_index=True, return_counts=True)
        found = np.isin(ids, known) & (ids >= 0)
        rows[found] = firsts[places := known.searchsorted(ids[found])]
        for index in np.flatnonzero(~found).tolist():
            faults.setdefault(index, f"{image_label(ids[index]) or 'an image without an id'} is not in {features.name}")
        if len(twice := known[places][counts[places] > 1]):
            notes.append(f"{features.name} has several rows for some images, such as {twice[0]}; the first is taken")
    elif features:
        there = f"`{features.table}` in {features.name} has {counted(features.shape[0], 'row')}"
        for index in np.flatnonzero((rows < 0) | (rows >= features.shape[0])).tolist():
            faults[index] = f"{there}, and row {rows[index]} is needed"
    keep = np.ones(len(ids), bool)
    keep[list(faults)] = False
    out.part("images", {"number": numbers, "image_id": ids, "name": names, "row": rows, "keep": keep})
    out.part("used", {"row": np.unique(rows[keep])})
    out.part("rejects", reject_columns([(0, numbers[i], image_label(ids[i]), faults[i]) for i in sorted(faults)]))
    return {"kept": int(keep.sum()), "notes": notes}
