"""VQA v2's files to samples, in three steps.

`join_questions` gives each question its image and its answers. Then `count_answers` or `given_answers` makes the
vocabulary of answers, and `label_questions` numbers each question's answers by it.
"""

import functools
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.columns.arrays import strings
from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.image_text.indexing import SampleFacts, Samples, as_object, filled_text
from batchmill.kinds.image_text.tables import REST_VAL, TRAINABLE_VAL, VQA_SCORES
from batchmill.kinds.image_text.vqa_answers import normalised
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import listed_under, plain_keys, read_document
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import decoded, json_object, numbered_lines
from batchmill.sources.values import text, whole
from batchmill.tokenizing.vocabulary import merge_counts

JOINED, COUNTS = "joined", "counts"  # the blobs of `join_questions`
QUESTIONS, ANNOTATIONS = 0, 1  # a split's two files, in the order of its sources
IMAGE_SUFFIX = ".jpg"
MAX_VOTES = len(VQA_SCORES) - 1  # more would not raise the score


class _Annotation(NamedTuple):
    number: int
    image_id: int
    answers: list[str]


class _Question(NamedTuple):
    """A row of the blob `joined`."""

    image: str
    number: int
    question_id: int
    image_id: int
    text: str
    answers: list[str] | None  # None in a split without annotations


class _Reject(NamedTuple):
    """A bad record. It waits in `joined` until `label_questions` writes the ledger."""

    source: int
    number: int
    called: str
    cause: str


@shard("batchmill.kinds.image_text.vqa.join_questions")
def join_questions(out: Output, *, questions: InputFile, annotations: InputFile | None, names: Sequence[str]) -> None:
    """`names` are the image files. It writes the questions in their final order, and counts their majority answers."""
    rejects: list[_Reject] = []
    majorities: Counter[str] = Counter()
    unclaimed = _read_annotations(annotations, rejects, majorities) if annotations else {}
    files = _files_by_id(names)
    rows: list[_Question] = []
    seen: set[int] = set()
    for number, record in _records(questions, "questions"):
        called = ""
        try:
            question_id = whole(record.get("question_id"), "question_id")
            called = f"question {question_id}"
            if question_id in seen:
                raise BadRow("repeats an earlier question's id")
            seen.add(question_id)
            annotation = unclaimed.pop(question_id, None)
            image_id = whole(record.get("image_id"), "image_id")
            if annotations and (annotation is None or annotation.image_id != image_id):
                raise BadRow(f"has no sound annotation with that question id and image {image_id}")
            image = _file_of(image_id, files)
            question = filled_text(record.get("question"), "question")
            answers = annotation.answers if annotation else None
            rows.append(_Question(image, number, question_id, image_id, question, answers))
        except BadRow as error:
            rejects.append(_Reject(QUESTIONS, number, called, str(error)))
    for question_id, annotation in unclaimed.items():
        rejects.append(_Reject(ANNOTATIONS, annotation.number, f"question {question_id}", "has no question"))

    rows.sort(key=lambda row: (row.image_id not in files, row.image, row.number))  # missing images come last
    out.file(JOINED, orjson.dumps({"rows": rows, "rejects": rejects}, default=tuple))
    out.part(COUNTS, {"item": strings(list(majorities)), "count": np.array(list(majorities.values()), np.int64)})


def _read_annotations(file: InputFile, rejects: list[_Reject], majorities: Counter[str]) -> dict[int, _Annotation]:
    """By question id. It adds the bad ones to `rejects`, and the others' majority answers to `majorities`."""
    annotations: dict[int, _Annotation] = {}
    normal_form = functools.cache(normalised)
    for number, record in _records(file, "annotations"):
        try:
            question_id = whole(record.get("question_id"), "question_id")
            image_id = whole(record.get("image_id"), "image_id")
            majority = text(record.get("multiple_choice_answer"), "multiple_choice_answer")
            answers = record.get("answers")
            if not isinstance(answers, list) or not all(type(answer) is str for answer in answers):
                raise BadRow("`answers` should be a list of objects whose `answer` is text")
            text("".join(answers), "answers")  # refuses half a character in any of them
            if question_id in annotations:
                raise BadRow(f"repeats the question id {question_id}")
            annotations[question_id] = _Annotation(number, image_id, answers)
            majorities[normal_form(majority)] += 1
        except BadRow as error:
            rejects.append(_Reject(ANNOTATIONS, number, "", str(error)))
    return annotations


def _records(file: InputFile, key: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects that the file lists under this key, numbered from 1."""
    return enumerate(map(as_object, listed_under(file, read_document(file, _compact), key)), 1)


def _compact(record: dict[str, Any]) -> dict[str, Any] | str:
    """An object that holds one answer is replaced by that answer, as the train file has 4.4 million of them."""
    record = plain_keys(record)
    is_answer = isinstance(record.get("answer"), str) and "question_id" not in record
    return sys.intern(record["answer"]) if is_answer else record


def is_image(name: str) -> bool:
    return not name.startswith(".") and name.lower().endswith(IMAGE_SUFFIX)


def _files_by_id(names: Sequence[str]) -> dict[int, list[str]]:
    """A name ends in its image's id, as in COCO_val2014_000000000042.jpg."""
    files: dict[int, list[str]] = {}
    for name in names:
        digits = name[: -len(IMAGE_SUFFIX)].rpartition("_")[2]
        if digits.isascii() and digits.isdecimal():
            files.setdefault(int(digits), []).append(name)
    return files


def _file_of(image_id: int, files: Mapping[int, Sequence[str]]) -> str:
    """An image without a file gets a pattern for a name, and a later step reports that name as missing."""
    names = files.get(image_id)
    if not names:
        return f"*_{image_id}{IMAGE_SUFFIX}"
    if len(names) > 1:
        raise BadRow(f"image {image_id} is both {names[0]} and {names[1]}")
    return names[0]


@shard("batchmill.kinds.image_text.answers.count_answers")
def count_answers(out: Output, *, counts: Sequence[Blob], least: int) -> None:
    """The vocabulary of the answers that occur at least that often. Without an annotated split it is empty."""
    merged = merge_counts(blob.view() for blob in counts)
    answers = merged["item"].filter(merged["count"] >= least).to_pylist()
    if counts and not answers:
        raise InputError(
            f"no answer occurs {least:,} times; the most frequent has {merged['count'].max(initial=0):,}. "
            "Lower `min_answer_count`, or give `answer_vocab`."
        )
    _write_vocab(out, answers)


@shard("batchmill.kinds.image_text.answers.given_answers")
def given_answers(out: Output, *, file: InputFile) -> None:
    """The vocabulary in a checkpoint's answer2label.txt."""
    labels: dict[str, int] = {}
    for number, line in numbered_lines(file.read()):
        try:
            row = plain_keys(json_object(decoded(line)))
            label = whole(row.get("label"), "label")
            if label != len(labels):
                raise BadRow(f"`label` is {label}, not {len(labels)}; the labels should be 0, 1, 2 and so on")
            answer = text(row.get("answer"), "answer")
            if answer in labels:
                raise BadRow(f"the answer {quoted(answer)} is there twice")
            labels[answer] = label
        except BadRow as error:
            raise InputError(f"`answer_vocab`: {file.path}, line {number}: {error}") from None
    if not labels:
        raise InputError(f"`answer_vocab`: {file.path} has no answers")
    _write_vocab(out, list(labels))


def _write_vocab(out: Output, answers: Sequence[str]) -> None:
    out.file(VOCAB_FILE, orjson.dumps({"answer": answers}))


@shard("batchmill.kinds.image_text.vqa.label_questions")
def label_questions(
    out: Output, *, split: str, joined: Blob, vocab: Blob, normalise: bool, held_out: int
) -> SampleFacts:
    """`val` gives two portions: it keeps the questions of its first `held_out` images, and the others are trainable."""
    labels = {answer: label for label, answer in enumerate(vocab.json()["answer"])}
    normal_form = functools.cache(normalised)
    content = joined.json()
    kept, trainable = Samples(), Samples()
    for source, number, called, cause in content["rejects"]:
        kept.reject(source=source, number=number, called=called, cause=cause)

    image_places: dict[str, int] = {}
    dropped = 0
    for image, number, question_id, image_id, question, answers in content["rows"]:
        targets = {}
        if answers is not None:
            spellings = map(normal_form, answers) if normalise else answers
            votes = Counter(labels[answer] for answer in spellings if answer in labels)
            if not votes:
                dropped += 1
                continue
            targets = {"labels": list(votes), "votes": [min(count, MAX_VOTES) for count in votes.values()]}
        is_trainable = split == "val" and image_places.setdefault(image, len(image_places)) >= held_out
        samples = trainable if is_trainable else kept
        called = f"question {question_id}, image {image_id}"
        samples.add(
            source=QUESTIONS, number=number, called=called, image=image, text=question, qid=question_id, **targets
        )
    if dropped and not kept:
        raise InputError(f"no question of split `{split}` has an answer in the vocabulary; see `min_answer_count`")

    notes = []
    if dropped:
        notes.append(f"split `{split}` drops {counted(dropped, 'question')} without an answer in the vocabulary")
    if split == "val":
        kept.write(out, REST_VAL)
        trainable.write(out, TRAINABLE_VAL)
        if not trainable:
            notes.append("`rest_val_images` holds out all of `val`, so none of it joins `train`")
    else:
        kept.write(out, split)
    return SampleFacts(notes)
