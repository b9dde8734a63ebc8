"""Karpathy's files for COCO and Flickr30k, and the image lists of nocaps."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.image_text.samples import Samples, filled
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.documents import listed_under, plain_keys, read_document, text, whole
from batchmill.sources.inputs import InputFile


def _without_tokens(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("tokens", None)  # most of the file, and unused
    return plain_keys(record)


@shard("batchmill.kinds.image_text.karpathy.index_karpathy")
def index_karpathy(out: Output, *, file: InputFile, split: str, has_restval: bool, is_captioning: bool) -> Facts:
    entries = listed_under(file, read_document(file, _without_tokens), "images")
    if entries and isinstance(entries[0], dict) and "file_name" in entries[0] and "split" not in entries[0]:
        raise InputError(
            f"{file.path} is in COCO's own caption format. The task needs Karpathy's file, such as dataset_coco.json, "
            "whose images have `split` and `sentences`."
        )
    split_of = {"train": "train", "val": "val", "test": "test"} | ({"restval": "train"} if has_restval else {})
    samples, numbers, others = Samples(), dict[str, int](), Counter[str]()
    for number, entry in enumerate(entries, 1):
        name = ""
        try:
            if (own := text(_object(entry).get("split"), "split").strip().lower()) not in split_of:
                others[own] += 1
            if split_of.get(own) != split:
                continue
            name = filled(entry.get("filename"), "filename")
            image = f"{text(entry['filepath'], 'filepath').rstrip('/')}/{name}" if entry.get("filepath") else name
            image_id = (
                whole(entry.get("cocoid"), "cocoid") if is_captioning else numbers.setdefault(image, len(numbers))
            )
            if is_captioning and split != "train":
                samples.add(0, number, name, image=image, image_id=image_id)
            elif not isinstance(sentences := entry.get("sentences"), list):
                raise BadRow("`sentences` should be a list")
            else:
                _add_sentences(samples, number, name, sentences, image=image, image_id=image_id)
        except BadRow as error:
            samples.reject(0, number, name, error)
    samples.write(out, split)
    notes = [f"{counted(count, 'image')} of the split {quoted(own)}" for own, count in others.most_common(5)]
    return {"notes": [f"the annotations have {note}, which no split takes" for note in notes]}


def _add_sentences(samples: Samples, number: int, name: str, sentences: Sequence[Any], **values: Any) -> None:
    for place, sentence in enumerate(sentences, 1):
        called = f"{name}, sentence {place}"
        try:
            samples.add(0, number, called, text=filled(_object(sentence).get("raw"), "raw"), **values)
        except BadRow as error:
            samples.reject(0, number, called, error)


@shard("batchmill.kinds.image_text.karpathy.index_nocaps")
def index_nocaps(out: Output, *, file: InputFile, split: str) -> Facts:
    samples = Samples()
    for number, entry in enumerate(listed_under(file, read_document(file, plain_keys), "images"), 1):
        try:
            name = filled(_object(entry).get("file_name"), "file_name")
            samples.add(0, number, name, image=name, image_id=whole(entry.get("id"), "id"))
        except BadRow as error:
            samples.reject(0, number, "", error)
    samples.write(out, split)
    return {}


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
