"""Features from a folder of photos: finding each dialog's photo, and the shards that give it to the model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from batchmill.errors import BadRow, InputError
from batchmill.kind.images import Truncated, decode_image, still_suffixes
from batchmill.kinds.visual_dialog import vision_model
from batchmill.kinds.visual_dialog.features import converted
from batchmill.kinds.visual_dialog.images import ImageFacts, Images, id_in_name, write_images
from batchmill.kinds.visual_dialog.indexing import NO_IMAGE_ID, image_label
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.boundaries import cut_items
from batchmill.sources.folders import DIGESTS_ONLY, Scanned, scan_files
from batchmill.sources.inputs import InputFile, Inputs
from batchmill.tabular.file_trees import names_below

LISTING = "listing"  # the part with each photo's `name`
SHARD_PHOTOS = 128  # on average
MAX_ASPECT_RATIO = 100  # a processor enlarges the short side, so a thin strip would fill the memory

_MARK_OF_A_COPY = re.compile(r"(?<=[0-9])( ?\([0-9]+\)|( -)? copy( \(?[0-9]+\)?)?)(?=\.\w+$)", re.IGNORECASE)


@dataclass(frozen=True)
class Photo:
    image_id: int
    name: str  # from the split's folder
    file: InputFile


@dataclass(frozen=True)
class Found:
    """A split's photos are in the order of their first dialogs, so appended dialogs leave earlier shards alone."""

    photos: Sequence[Photo]
    faults: Mapping[int, str]  # by image id

    def shards(self) -> Iterator[list[InputFile]]:
        return cut_items(((photo.file, photo.file.digest, 1) for photo in self.photos), SHARD_PHOTOS)


def find_photos(folder: Path, image_ids: Sequence[int], split: str, inputs: Inputs) -> Found:
    if set(image_ids) == {NO_IMAGE_ID}:
        raise InputError(f"{folder} goes by image id, and the params have no `unique_img_{split}` to give the ids")
    names_of: dict[int, list[str]] = {image_id: [] for image_id in image_ids}
    for name in names_below(folder):
        image_id = id_in_name(_MARK_OF_A_COPY.sub("", name))
        if image_id != NO_IMAGE_ID and image_id in names_of and name.lower().endswith(tuple(still_suffixes())):
            names_of[image_id].append(name)
    all_names = [name for names in names_of.values() for name in names]
    scans = dict(zip(all_names, scan_files(inputs, folder, all_names, DIGESTS_ONLY, choice=split), strict=True))
    photos = []
    faults = {}
    for image_id, names in names_of.items():
        try:
            photos.append(_photo(folder, image_id, {name: scans[name] for name in names}))
        except BadRow as error:
            faults[image_id] = str(error)
    return Found(photos, faults)


def _photo(folder: Path, image_id: int, scans: Mapping[str, Scanned | str]) -> Photo:
    """From the files that have this id. Equal copies count as one."""
    label = image_label(image_id) or "an image without an id"
    photos = []
    for name, scan in scans.items():
        if isinstance(scan, str):
            raise BadRow(f"the photo {name} {scan}")
        photos.append(Photo(image_id, name, InputFile(folder / name, scan.digest, scan.size)))
    if not photos:
        raise BadRow(f"{label} has no photo in {folder.name}/")
    for other in photos[1:]:
        if other.file.digest != photos[0].file.digest:
            raise BadRow(f"{label} has different photos, {photos[0].name} and {other.name}")
    return min(photos, key=lambda photo: len(photo.name))


@shard("visual_dialog.join_photos")
def join_photos(
    out: Output, *, images: Blob, ids: Sequence[int], names: Sequence[str], faults: Sequence[tuple[int, str]]
) -> ImageFacts:
    """Writes `images` again, with each dialog's row among these photos. `faults` has the cause for each other id."""
    dialogs = images.view()
    row_of = {image_id: row for row, image_id in enumerate(ids)}
    fault_of = dict(faults)
    image_ids = dialogs["image_id"].astype(np.int64)
    rows = np.array([row_of.get(image_id, -1) for image_id in image_ids.tolist()], np.int64)
    joined = Images(dialogs["number"], image_ids, dialogs["name"].to_pylist(), rows)
    for index in np.flatnonzero((rows < 0) & dialogs["keep"]).tolist():
        joined.faults[index] = fault_of[int(image_ids[index])]
    out.part(LISTING, {"name": list(names)})
    return write_images(out, joined, features=None, earlier_keep=dialogs["keep"])


@dataclass(frozen=True)
class PhotoFacts:
    faults: list[str]  # for each photo; empty for a sound one


@shard("visual_dialog.photo_features")
def photo_features(
    out: Output, *, photos: Sequence[InputFile], model: vision_model.ModelFiles, normalise: bool
) -> PhotoFacts:
    """A row for each sound photo."""
    faults = [""] * len(photos)
    decoded = []

    def sound_photos() -> Iterator[Image.Image]:
        for position, photo in enumerate(photos):
            try:
                yield _decoded(photo)
                decoded.append(position)
            except BadRow as error:
                faults[position] = str(error)

    batches = list(vision_model.loaded(model, out.device).pooled(sound_photos()))
    if batches:
        values, is_finite = converted(np.concatenate(batches), normalise)
        for row in np.flatnonzero(~is_finite).tolist():
            faults[decoded[row]] = "gets features that are not finite"
        out.part("features", {"features": values[is_finite]})
    return PhotoFacts(faults)


def _decoded(photo: InputFile) -> Image.Image:
    try:
        image = decode_image(photo.read(), exif=True, allow_truncated=False, as_viewed=True).image
    except Truncated:
        raise BadRow("is truncated") from None
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise BadRow(f"is {image.width} by {image.height}, over {MAX_ASPECT_RATIO} times as long as it is wide")
    return image
