"""VQA v2: questions joined with their annotations and images, and then with the answer vocabulary."""

import functools
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from batchmill.columns.arrays import strings
from batchmill.errors import BadRow, InputError, counted
from batchmill.kinds.image_text.answers import SCORES, normalised
from batchmill.kinds.image_text.samples import Samples, filled
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import listed_under, plain_keys, read_document, text, whole
from batchmill.sources.inputs import InputFile

QUESTIONS, ANNOTATIONS = range(2)  # the sources
REST_VAL, TRAINABLE_VAL = "rest_val", "trainable_val"


class Annotation(NamedTuple):
    number: int
    image_id: int
    answers: list[str]


def _compact(record: dict[str, Any]) -> Any:
    """The train file has 4.4 million objects that each hold one answer."""
    record = plain_keys(record)
    is_answer = isinstance(record.get("answer"), str) and "question_id" not in record
    return sys.intern(record["answer"]) if is_answer else record


@shard("batchmill.kinds.image_text.vqa.join_questions")
def join_questions(out: Output, *, questions: InputFile, annotations: InputFile | None, names: Sequence[str]) -> Facts:
    """`names` are the image files. The result is JSON, in the final order, for `label_questions`."""
    rejects: list[tuple[int, int, str, str]] = []
    annotated, majorities = _annotations(annotations, rejects) if annotations else ({}, Counter[str]())
    files, rows, seen = _files_by_id(names), [], set[int]()
    for number, record in _records(questions, "questions"):
        called = ""
        try:
            called = f"question {(question := whole(record.get('question_id'), 'question_id'))}"
            if question in seen:
                raise BadRow("repeats an earlier question's id")
            seen.add(question)
            annotation, image = annotated.pop(question, None), whole(record.get("image_id"), "image_id")
            if annotations and (annotation is None or annotation.image_id != image):
                raise BadRow(f"has no sound annotation with that question id and image {image}")
            if len(own := files.get(image, [f"*_{image}.jpg"])) > 1:
                raise BadRow(f"image {image} is both {own[0]} and {own[1]}")
            asked, answers = filled(record.get("question"), "question"), annotation.answers if annotation else None
            rows.append((image not in files, own[0], number, question, image, asked, answers))
        except BadRow as error:
            rejects.append((QUESTIONS, number, called, str(error)))
    rejects += [(ANNOTATIONS, own.number, f"question {key}", "has no question") for key, own in annotated.items()]
    out.file("joined", orjson.dumps({"rows": [row[1:] for row in sorted(rows)], "rejects": rejects}))
    out.part("counts", {"item": strings(list(majorities)), "count": np.array(list(majorities.values()), np.int64)})
    return {}


def _records(file: InputFile, key: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, record in enumerate(listed_under(file, read_document(file, _compact), key), 1):
        yield number, record if isinstance(record, dict) else {}


def _annotations(file: InputFile, rejects: list[Any]) -> tuple[dict[int, Annotation], Counter[str]]:
    """By question id; and the counts of the majority answers, normalised."""
    found, majorities, normal = dict[int, Annotation](), Counter[str](), functools.cache(normalised)
    for number, record in _records(file, "annotations"):
        try:
            question, image = (whole(record.get(key), key) for key in ("question_id", "image_id"))
            majority = text(record.get("multiple_choice_answer"), "multiple_choice_answer")
            if not isinstance(answers := record.get("answers"), list) or not all(type(a) is str for a in answers):
                raise BadRow("`answers` should be a list of objects whose `answer` is text")
            text("".join(answers), "answers")
            if found.setdefault(question, Annotation(number, image, answers)).number != number:
                raise BadRow(f"repeats the question id {question}")
            majorities[normal(majority)] += 1
        except BadRow as error:
            rejects.append((ANNOTATIONS, number, "", str(error)))
    return found, majorities


def _files_by_id(names: Sequence[str]) -> dict[int, list[str]]:
    files: dict[int, list[str]] = {}
    for name in names:
        if (digits := name[:-4].rpartition("_")[2]).isascii() and digits.isdecimal():
            files.setdefault(int(digits), []).append(name)
    return files


@shard("batchmill.kinds.image_text.vqa.label_questions")
def label_questions(out: Output, *, split: str, joined: Blob, vocab: Blob, normalise: bool, held_out: int) -> Facts:
    """`val` gives two portions: the questions of its first images, and the others."""
    labels = {answer: n for n, answer in enumerate(vocab.json()["answer"])}
    content, normal = joined.json(), functools.cache(normalised)
    first, others, images, dropped = Samples(rejects=content["rejects"]), Samples(), dict[str, int](), 0
    for name, number, question, image, asked, answers in content["rows"]:
        targets = {}
        if answers is not None:
            votes = Counter(labels[own] for own in (map(normal, answers) if normalise else answers) if own in labels)
            if not votes:
                dropped += 1
                continue
            targets = {"labels": list(votes), "votes": [min(count, len(SCORES) - 1) for count in votes.values()]}
        samples = others if split == "val" and images.setdefault(name, len(images)) >= held_out else first
        samples.add(
            QUESTIONS, number, f"question {question}, image {image}", image=name, text=asked, qid=question, **targets
        )
    if dropped and not first.columns:
        raise InputError(f"no question of split `{split}` has an answer in the vocabulary; see `min_answer_count`")
    first.write(out, REST_VAL if split == "val" else split)
    notes = [f"split `{split}` drops {counted(dropped, 'question')} without an answer in the vocabulary"] * bool(
        dropped
    )
    if split == "val":
        others.write(out, TRAINABLE_VAL)
        notes += ["`rest_val_images` holds out all of `val`, so none of it joins `train`"] * (not others.columns)
    return {"notes": notes}
