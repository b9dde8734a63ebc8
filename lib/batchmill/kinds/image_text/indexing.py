"""The index step: annotations to samples. `vqa` and `class_folders` read their own formats into the same `Samples`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.cache.manifest import Source
from batchmill.columns.arrays import Array, Ragged, Strings, strings
from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.image_text.attached import CONTENT, content_of
from batchmill.kinds.image_text.photo_tables import PhotoTables
from batchmill.kinds.image_text.recipe import TRAIN
from batchmill.kinds.image_text.tables import NLVR2_LABELS, NO_LABEL
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import LocatedBlob, Results, Stage, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.boundaries import cut_texts
from batchmill.sources.documents import check_text_size, listed_under, plain_keys, read_document, text, whole
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import decoded, json_object, numbered_lines
from batchmill.tabular.carry import carried_texts
from batchmill.tabular.cells import Cell, plain_path
from batchmill.tabular.index import read_chunk
from batchmill.tabular.printed_lists import printed_list

TEXT_PART_BYTES = 256 << 10
MAX_NAME_LENGTH = 200  # of a record or an image, in messages
NOTED_SPLITS = 5  # of those that a file has and no recipe can take
WITHHELD_LABELS = ("None", "", "-1", "-1.0", "-100", "-100.0")  # as `str` spells them


@dataclass(frozen=True)
class SampleFacts:
    """The facts of a shard that writes `Samples`."""

    notes: Sequence[str] = ()


class Samples:
    """The samples of one portion, and the records that were left out of it.

    A sample has `image`, a path from the images' folder, and may have `text`. Its other values go into the cache.
    `called` is how messages name a record.
    """

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._columns: dict[str, list[Any]] = {}

    def __len__(self) -> int:
        return len(self._ledger.kept_numbers)

    def add(self, *, number: int, called: str = "", source: int = 0, **values: object) -> None:
        self._ledger.keep(number=number, source=source)
        values["called"] = called[:MAX_NAME_LENGTH]
        for name, value in values.items():
            self._columns.setdefault(name, []).append(value)

    def reject(self, *, number: int, cause: str, called: str = "", source: int = 0) -> None:
        self._ledger.reject(number=number, cause=cause, source=source, row_id=called[:MAX_NAME_LENGTH])

    def write(self, out: Output, portion: str) -> None:
        """The texts go into parts of their own, one for each tokenize shard. `Portion` finds all of it again."""
        for number, texts in enumerate(cut_texts(self._columns.get("text", ()), TEXT_PART_BYTES)):
            out.part(f"{portion} texts {number}", {"text": strings(texts)})
        if len(self):
            columns = {name: _column(values) for name, values in self._columns.items() if name != "text"}
            out.part(f"{portion} samples", {**self._ledger.origins(), **columns})
        else:
            out.part(f"{portion} samples", {"number": np.empty(0, np.int64)})  # a part needs a column
        self._ledger.write_rejects(out, f"{portion} rejects")


def _column(values: list[Any]) -> Strings | Ragged | Array:
    if isinstance(values[0], str):
        return strings(values)
    if isinstance(values[0], list):
        return Ragged.from_rows(values, np.int64)
    return np.array(values, np.int64)


@dataclass(frozen=True)
class Portion:
    """How later stages reach the samples of one of BEiT-3's index files. Only VQA's `train` has two portions."""

    name: str
    split: str | None  # None for one that is only exported
    stage: Handle[SampleFacts]
    image_folder: Path
    sources: Callable[[Results], Sequence[Source]]  # the files that its records come from
    has_records: bool = True  # false where a sample is only a file in a folder

    def samples(self, results: Results) -> Blob:
        return self.stage.blob(results, f"{self.name} samples")

    def texts(self, results: Results) -> list[Blob]:
        return self.stage.only(results).numbered(f"{self.name} texts")

    def rejects(self, results: Results) -> LocatedBlob:
        return LocatedBlob(self.stage.blob(results, f"{self.name} rejects"), self.sources(results))


@dataclass(frozen=True)
class Index:
    """One task's index stages, and what they give."""

    stages: Sequence[Stage]
    portions: Sequence[Portion]
    vocab: Handle[object] | None = None  # the stage that writes the classes or answers
    notes: Callable[[Results], Iterable[str]] = lambda _: ()  # besides those in the portions' facts
    tables: PhotoTables | None = None  # a user's own


def filled_text(value: object, name: str) -> str:
    """A field's text, which may be neither blank nor too long to tokenize."""
    content = text(value, name)
    if not content.strip():
        raise BadRow(f"`{name}` is empty")
    check_text_size(content, f"`{name}`")
    return content


def as_object(value: object) -> dict[str, Any]:
    """Anything but a JSON object counts as an empty one, so that its row is rejected for the fields that it lacks."""
    return value if isinstance(value, dict) else {}


# A user's own table of images and captions


@shard("batchmill.kinds.image_text.captions.index_captions")
def index_captions(
    out: Output,
    *,
    split: str,
    chunks: Sequence[Blob],
    wanted: Sequence[str],
    image_column: str,
    text_column: str,
    has_text: bool,
    carried: Sequence[str],
) -> SampleFacts:
    samples = Samples()
    image_ids: dict[tuple[str, str], int] = {}  # by name and content
    word_lists: list[list[str]] = []
    for source, chunk in enumerate(chunks):
        places, rows = read_chunk(chunk, wanted)
        for line, fault, row in zip(places["line"].tolist(), places["fault"], rows, strict=True):
            image = ""
            try:
                if fault:
                    raise BadRow(fault)
                image = plain_path(filled_text(row[image_column], image_column))
                captions = _captions(row[text_column], text_column) if has_text else []
            except BadRow as error:
                samples.reject(source=source, number=line, called=image, cause=str(error))
                continue
            content = content_of(row[image_column])
            image_id = image_ids.setdefault((image, content), len(image_ids))
            values = {"image": image, CONTENT: content, "image_id": image_id, **carried_texts(row, carried)}
            if not has_text:
                samples.add(source=source, number=line, called=image, **values)
            for caption in captions:
                samples.add(source=source, number=line, called=image, text=caption, **values)
            if len(captions) > 1 and all(map(_is_one_word, captions)):
                word_lists.append(captions)
    samples.write(out, split)
    if not word_lists:
        return SampleFacts()
    note = (
        f"split `{split}`: `{text_column}` is a list of single words in {counted(len(word_lists), 'row')}, such as "
        f"{quoted(word_lists[0])}. Each is a caption of its own; join the words of one caption with spaces"
    )
    return SampleFacts([note])


def _captions(cell: Cell, column: str) -> list[str]:
    """A list is several captions of one photo, also where it was printed as text. `[2019]` or `[...]` is a caption."""
    if isinstance(cell, str) and ("'" in cell or '"' in cell or cell.strip() == "[]"):
        items = printed_list(cell)
        if items is not None:
            cell = items
    if not isinstance(cell, list):
        return [filled_text(cell, column)]
    if not cell:
        raise BadRow(f"`{column}` is an empty list")
    return [filled_text(caption, column) for caption in cell]


def _is_one_word(caption: str) -> bool:
    """Only ASCII counts, since some scripts write a whole sentence without a space."""
    return caption.isascii() and len(caption.split()) == 1


# Karpathy's files for COCO and Flickr30k, and the image lists of nocaps


@shard("batchmill.kinds.image_text.karpathy.index_karpathy")
def index_karpathy(out: Output, *, file: InputFile, split: str, has_restval: bool, is_captioning: bool) -> SampleFacts:
    """The file lists the images of all splits, each with its sentences."""
    split_of = {"train": TRAIN, "val": "val", "test": "test"}
    if has_restval:
        split_of["restval"] = TRAIN
    samples = Samples()
    image_ids: dict[str, int] = {}
    unknown_splits: Counter[str] = Counter()
    for number, entry in enumerate(_karpathy_entries(file), 1):
        filename = ""
        try:
            listed_split = text(as_object(entry).get("split"), "split").strip().lower()
            if listed_split not in split_of:
                unknown_splits[listed_split] += 1
            if split_of.get(listed_split) != split:
                continue
            filename = filled_text(entry.get("filename"), "filename")
            image = _karpathy_path(entry, filename)
            if is_captioning:
                image_id = whole(entry.get("cocoid"), "cocoid")
            else:
                image_id = image_ids.setdefault(image, len(image_ids))
            if is_captioning and split != TRAIN:  # the model writes the caption, so a sample is only an image
                samples.add(number=number, called=filename, image=image, image_id=image_id)
            else:
                _add_sentences(samples, entry.get("sentences"), number, filename, image, image_id)
        except BadRow as error:
            samples.reject(number=number, called=filename, cause=str(error))
    samples.write(out, split)
    notes = [
        f"the annotations have {counted(count, 'image')} of the split {quoted(name)}, which no split takes"
        for name, count in unknown_splits.most_common(NOTED_SPLITS)
    ]
    return SampleFacts(notes)


def _karpathy_entries(file: InputFile) -> list[Any]:
    entries = listed_under(file, read_document(file, _without_tokens), "images")
    first = as_object(entries[0]) if entries else {}
    if "file_name" in first and "split" not in first:
        raise InputError(
            f"{file.path} is in COCO's own caption format. The task needs Karpathy's file, such as dataset_coco.json, "
            "whose images have `split` and `sentences`."
        )
    return entries


def _without_tokens(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("tokens", None)  # most of the file, and unused
    return plain_keys(record)


def _karpathy_path(entry: dict[str, Any], filename: str) -> str:
    if not entry.get("filepath"):
        return filename
    folder = text(entry["filepath"], "filepath").rstrip("/")
    return f"{folder}/{filename}"


def _add_sentences(samples: Samples, sentences: object, number: int, filename: str, image: str, image_id: int) -> None:
    """A bad sentence is left out alone, and its image keeps the others."""
    if not isinstance(sentences, list):
        raise BadRow("`sentences` should be a list")
    for place, sentence in enumerate(sentences, 1):
        called = f"{filename}, sentence {place}"
        try:
            caption = filled_text(as_object(sentence).get("raw"), "raw")
            samples.add(number=number, called=called, image=image, image_id=image_id, text=caption)
        except BadRow as error:
            samples.reject(number=number, called=called, cause=str(error))


@shard("batchmill.kinds.image_text.karpathy.index_nocaps")
def index_nocaps(out: Output, *, file: InputFile, split: str) -> SampleFacts:
    samples = Samples()
    entries = listed_under(file, read_document(file, plain_keys), "images")
    for number, entry in enumerate(entries, 1):
        try:
            image = filled_text(as_object(entry).get("file_name"), "file_name")
            samples.add(number=number, called=image, image=image, image_id=whole(entry.get("id"), "id"))
        except BadRow as error:
            samples.reject(number=number, cause=str(error))
    samples.write(out, split)
    return SampleFacts()


# NLVR2's JSON Lines, each with a sentence about two images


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
