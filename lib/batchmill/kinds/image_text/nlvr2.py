"""NLVR2's JSON Lines as samples, each with a sentence about two images."""

from collections.abc import Sequence
from typing import Any

from batchmill.errors import BadRow, quoted
from batchmill.kinds.image_text.indexing import SampleFacts, Samples, filled_text
from batchmill.kinds.image_text.tables import NLVR2_LABELS, NO_LABEL
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.recipe.settings import TRAIN
from batchmill.sources.documents import plain_keys
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import decoded, json_object, numbered_lines
from batchmill.sources.values import whole

WITHHELD_LABELS = ("None", "", "-1", "-1.0", "-100", "-100.0")  # as `str` spells them


@shard("batchmill.kinds.image_text.nlvr2.index_nlvr2")
def index_nlvr2(out: Output, *, file: InputFile, split: str, folders: Sequence[str]) -> SampleFacts:
    """`folders` are the subfolders of the images' folder."""
    samples = Samples()
    subfolders = set(folders)
    for number, line in numbered_lines(file.read()):
        identifier = ""
        try:
            row = plain_keys(json_object(decoded(line)))
            identifier = filled_text(row.get("identifier"), "identifier")
            stem = _nlvr2_stem(row, identifier, subfolders)
            samples.add(
                number=number,
                called=identifier,
                identifier=identifier,
                image=f"{stem}-img0.png",
                image2=f"{stem}-img1.png",
                label=_nlvr2_label(row, split),
                text=filled_text(row.get("sentence"), "sentence"),
            )
        except BadRow as error:
            samples.reject(number=number, called=identifier, cause=str(error))
    samples.write(out, split)
    return SampleFacts()


def _nlvr2_stem(row: dict[str, Any], identifier: str, subfolders: set[str]) -> str:
    """What both images' paths start with. If the row's `directory` is absent, they lie in the images' folder itself."""
    stem = identifier.rpartition("-")[0]
    if not stem:
        raise BadRow("`identifier` should be like dev-850-0-0")
    if row.get("directory") is None:
        return stem
    folder = str(whole(row["directory"], "directory"))
    return f"{folder}/{stem}" if folder in subfolders else stem


def _nlvr2_label(row: dict[str, Any], split: str) -> int:
    given = row.get("label")
    if isinstance(given, list) and len(given) == 1:  # as annotation tools export it
        given = given[0]
    label = str(given).strip().capitalize()
    if label in NLVR2_LABELS:
        return NLVR2_LABELS.index(label)
    if label in WITHHELD_LABELS and split != TRAIN:
        return NO_LABEL
    shown = quoted(row["label"]) if "label" in row else "missing"
    raise BadRow(f"`label` is {shown}; it should be True or False")
