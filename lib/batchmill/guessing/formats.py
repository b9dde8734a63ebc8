"""The keys that say how to read a file, where its suffix does not tell all."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from batchmill.errors import BadRow, InputError
from batchmill.guessing.guess import Setting
from batchmill.sources.streams import suffix_of
from batchmill.tabular.conll_lines import blocks
from batchmill.tabular.first_lines import first_lines
from batchmill.tabular.formats import READERS, reader_for
from batchmill.tabular.json_records import head_of, outline, peeked
from batchmill.tabular.options import Reading
from batchmill.tabular.readers.conll import CONLLU_COLUMNS

_TAG = re.compile(r"O|[BIES]-.+")


def reading_of(path: Path) -> list[Setting]:
    name = reader_for(path).name
    if name == "json":
        return _json_reading(path)
    has_known_suffix = any(suffix_of(path) in reader.suffixes for reader in READERS)
    if name == "conll" or (name == "tsv" and not has_known_suffix):
        return _conll_reading(path, is_sure=name == "conll")
    return []


def _json_reading(path: Path) -> list[Setting]:
    """A file of one object has its rows in an array."""
    with suppress(InputError, BadRow), peeked(path, Reading()) as stream:
        if stream.peek() != "{" or suffix_of(path) != ".json":  # a file of JSON Lines may have a single line
            return []
        arrays = outline(stream).arrays
        if stream.peek() or not arrays:
            return []
        if {"images", "annotations"} <= set(arrays):
            return [Setting("format", "coco", "it has the arrays of COCO's captions")]
        if "data" in arrays and '"paragraphs"' in head_of(path, Reading()):
            return [Setting("format", "squad", "it has SQuAD's layout")]
        return [Setting("records", "data" if "data" in arrays else arrays[0], "this array seems to hold the rows")]
    return []


def _conll_reading(path: Path, is_sure: bool) -> list[Setting]:
    lines = [line for block in blocks(path, first_lines(path, Reading())) for line in block]
    words = [line for line in lines if not line.text.startswith("#")]
    if not words:
        return []
    width = Counter(len(line.cells) for line in words).most_common(1)[0][0]
    has_tags = width > 1 and 2 * len([line for line in words if _TAG.fullmatch(line.cells[-1])]) > len(words)
    if not is_sure and not has_tags:
        return []
    settings = [] if is_sure else [Setting("format", "conll", "each line has a word and its tags")]
    if width == len(CONLLU_COLUMNS) and not has_tags:
        return settings
    is_numbered = width > 2 and all(line.cells[0].isdigit() for line in words)
    names = [f"column_{number}" for number in range(1, width + 1)]
    names[-1] = "label"
    names[1 if is_numbered else 0] = "text"
    return [*settings, Setting("columns", names, "the word comes first, and its tag last")]
