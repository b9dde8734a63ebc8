"""Karpathy's files for COCO and Flickr30k, and the image lists of nocaps, as samples."""

from collections import Counter
from typing import Any

from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.image_text.indexing import SampleFacts, Samples, as_object, filled_text
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.recipe.settings import TRAIN
from batchmill.sources.documents import listed_under, plain_keys, read_document
from batchmill.sources.inputs import InputFile
from batchmill.sources.values import text, whole

NOTED_SPLITS = 5  # of those that a file has and no recipe can take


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
