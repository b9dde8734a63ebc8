"""A user's own table of images and labels: the classes that it has, and its samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import orjson

from batchmill.errors import LISTED, BadRow, quoted
from batchmill.kinds.image_text.attached import CONTENT, content_of
from batchmill.kinds.image_text.indexing import SampleFacts, Samples, filled_text
from batchmill.kinds.image_text.tables import NO_LABEL
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.recipe.settings import TRAIN
from batchmill.tabular.carry import carried_texts
from batchmill.tabular.cells import Cell, is_empty, listed, plain_path
from batchmill.tabular.index import read_chunk
from batchmill.tabular.printed_lists import printed_list
from batchmill.tabular.spellings import HIDDEN, WHOLE_NUMBER, plain_spelling

FOUND = "labels"  # the blob of `find_labels`


@dataclass(frozen=True)
class LabelReading:
    """How to read the labels of one file."""

    names: Sequence[str]  # a whole number is an id into these
    holds_only_ids: bool  # the file's own column is a ClassLabel
    hides: bool  # -1 means no label

    def label_of(self, cell: Cell, column: str) -> str | None:
        label = _single(cell, column)
        plain = plain_spelling(label)
        if plain in ("", str(NO_LABEL)) or (self.hides and plain == HIDDEN):
            return None
        if WHOLE_NUMBER.fullmatch(plain) and 0 <= int(plain) < len(self.names):
            return self.names[int(plain)]
        if self.holds_only_ids:
            raise BadRow(f"`{column}` is {label}, and the ids of its ClassLabel go from 0 to {len(self.names) - 1}")
        return label


@dataclass(frozen=True)
class LabelledRows:
    """Some chunks of an index, with what it takes to read them."""

    chunks: Sequence[Blob]
    files: Sequence[int]  # for each chunk, its file's place in `readings`
    readings: Sequence[LabelReading]
    wanted: Sequence[str]
    image: str  # the two columns
    label: str
    carried: Sequence[str]


@dataclass(frozen=True)
class _Row:
    source: int
    line: int
    image: str
    label: str | None
    fault: str
    others: Mapping[str, str]  # more columns of its sample


@shard("image_text.find_labels")
def find_labels(out: Output, *, rows: LabelledRows) -> None:
    labels = {plain_spelling(row.label) for row in _read(rows) if row.label is not None}
    out.file(FOUND, orjson.dumps(sorted(labels)))


@shard("image_text.index_labels")
def index_labels(
    out: Output, *, split: str, rows: LabelledRows, classes: Sequence[str], has_labels: bool
) -> SampleFacts:
    ids = {plain_spelling(name): number for number, name in enumerate(classes)}
    ids |= {name: number for number, name in enumerate(classes)}
    samples = Samples()
    for row in _read(rows):
        try:
            if row.fault:
                raise BadRow(row.fault)
            values = {"label": _label_id(row.label, rows.label, ids, classes, split)} if has_labels else {}
        except BadRow as error:
            samples.reject(source=row.source, number=row.line, called=row.image, cause=str(error))
            continue
        samples.add(source=row.source, number=row.line, called=row.image, image=row.image, **row.others, **values)
    samples.write(out, split)
    return SampleFacts()


def _label_id(label: str | None, column: str, ids: dict[str, int], classes: Sequence[str], split: str) -> int:
    if label is None:
        if split == TRAIN:
            raise BadRow(f"`{column}` has no label, and training needs one")
        return NO_LABEL
    number = ids.get(label, ids.get(plain_spelling(label)))
    if number is not None:
        return number
    if plain_spelling(label) == HIDDEN:
        return NO_LABEL
    raise BadRow(f"`{column}` is {quoted(label)}, which is not among the classes ({listed(classes, LISTED)})")


def _read(rows: LabelledRows) -> Iterator[_Row]:
    for source, (chunk, file) in enumerate(zip(rows.chunks, rows.files, strict=True)):
        places, cells_by_row = read_chunk(chunk, rows.wanted)
        for line, fault, cells in zip(places["line"].tolist(), places["fault"], cells_by_row, strict=True):
            image, label = "", None
            try:
                if not fault:
                    image = plain_path(filled_text(cells[rows.image], rows.image))
                    label = rows.readings[file].label_of(cells[rows.label], rows.label)
            except BadRow as error:
                fault = str(error)
            others = {CONTENT: content_of(cells[rows.image]), **carried_texts(cells, rows.carried)}
            yield _Row(source, line, image, label, fault, others)


def _single(cell: Cell, column: str) -> str:
    """A list of one label counts as that label, also where it was printed as text."""
    if cell is None or is_empty(cell):
        return ""
    items = cell if isinstance(cell, list) else printed_list(cell)
    if items is None:
        return str(cell).strip()
    if len(items) > 1:
        raise BadRow(f"`{column}` is a list of {len(items):,} labels; a photo should have one")
    return "".join(items).strip()
