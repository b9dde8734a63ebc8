"""NLVR2's JSON Lines: a sentence about two images."""

from collections.abc import Sequence
from typing import Any

from batchmill.errors import BadRow, quoted
from batchmill.kinds.image_text.recipe import TRAIN
from batchmill.kinds.image_text.samples import NO_LABEL, Samples, filled
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.documents import plain_keys, whole
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import decoded, json_object, numbered_lines

LABELS = ["False", "True"]
WITHHELD = ("None", "", "-1", "-1.0", "-100", "-100.0")  # as `str` spells them


@shard("batchmill.kinds.image_text.nlvr2.index_nlvr2")
def index_nlvr2(out: Output, *, file: InputFile, split: str, folders: Sequence[str]) -> Facts:
    """`folders` are those among the images. Without its own, a row's images lie in the images' folder itself."""
    samples, present = Samples(), set(folders)
    for number, line in numbered_lines(file.read()):
        identifier = ""
        try:
            row = plain_keys(json_object(decoded(line)))
            if not (stem := (identifier := filled(row.get("identifier"), "identifier")).rpartition("-")[0]):
                raise BadRow("`identifier` should be like dev-850-0-0")
            if row.get("directory") is not None and (folder := str(whole(row["directory"], "directory"))) in present:
                stem = f"{folder}/{stem}"
            values = {"label": _label(row, split), "text": filled(row.get("sentence"), "sentence")}
            images = {"image": f"{stem}-img0.png", "image2": f"{stem}-img1.png"}
            samples.add(0, number, identifier, identifier=identifier, **images, **values)
        except BadRow as error:
            samples.reject(0, number, identifier, error)
    samples.write(out, split)
    return {}


def _label(row: dict[str, Any], split: str) -> int:
    given = row.get("label")
    if isinstance(given, list) and len(given) == 1:  # as annotation tools export it
        given = given[0]
    label = str(given).strip().capitalize()
    if label in LABELS:
        return LABELS.index(label)
    if label in WITHHELD and split != TRAIN:
        return NO_LABEL
    raise BadRow(f"`label` is {quoted(row['label']) if 'label' in row else 'missing'}; it should be True or False")
