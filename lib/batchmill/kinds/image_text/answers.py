"""VQA's answers: their normal form, and their vocabulary."""

import re
from collections.abc import Sequence

import orjson

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import BadRow, InputError, quoted
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.documents import plain_keys, text, whole
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import decoded, json_object, numbered_lines
from batchmill.tokenizing.vocabulary import merge_counts

SCORES = (0.0, 0.3, 0.6, 0.9, 1.0)  # by votes
MARKS = ';/[]"{}()=+\\_-><@`,?!'
MOST_FULL_STOPS = 32
ARTICLES = ("a", "an", "the")
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
# The contractions that VQA's evaluation mends, by ending.
_STEMS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}
CONTRACTIONS = [stem + ending for ending, stems in _STEMS.items() for stem in stems.split()]
_SPELLINGS = {word[: at.start()] + word[at.end() :]: word for word in CONTRACTIONS for at in re.finditer("'", word)}
_SPELLINGS |= {word: str(number) for number, word in enumerate(_NUMBERS)} | {"none": "0"}
_SPELLINGS["somebody'd"] = "somebodyd"  # backwards, as in the evaluation


def normalised(answer: str) -> str:
    has_thousands, plain = re.search(r"\d,\d", answer), answer
    for mark in MARKS:
        is_dropped = has_thousands or f" {mark}" in answer or f"{mark} " in answer
        plain = plain.replace(mark, "" if is_dropped else " ")
    words = re.sub(r"\.(?!\d)", "", plain, count=MOST_FULL_STOPS).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in ARTICLES)


@shard("batchmill.kinds.image_text.answers.count_answers")
def count_answers(out: Output, *, counts: Sequence[Blob], least: int) -> Facts:
    merged = merge_counts(blob.view() for blob in counts)
    if not (answers := merged["item"].filter(merged["count"] >= least).to_pylist()) and counts:
        raise InputError(
            f"no answer occurs {least:,} times; the most frequent has {merged['count'].max(initial=0):,}. "
            "Lower `min_answer_count`, or give `answer_vocab`."
        )
    return _write(out, answers)


@shard("batchmill.kinds.image_text.answers.given_answers")
def given_answers(out: Output, *, file: InputFile) -> Facts:
    answers: dict[str, int] = {}
    for number, line in numbered_lines(file.read()):
        try:
            row = plain_keys(json_object(decoded(line)))
            if (label := whole(row.get("label"), "label")) != len(answers):
                raise BadRow(f"`label` is {label}, not {len(answers)}; the labels should be 0, 1, 2 and so on")
            if answers.setdefault(text(row.get("answer"), "answer"), label) != label:
                raise BadRow(f"the answer {quoted(row['answer'])} is there twice")
        except BadRow as error:
            raise InputError(f"`answer_vocab`: {file.path}, line {number}: {error}") from None
    if not answers:
        raise InputError(f"`answer_vocab`: {file.path} has no answers")
    return _write(out, list(answers))


def _write(out: Output, answers: Sequence[str]) -> Facts:
    out.file(VOCAB_FILE, orjson.dumps({"answer": answers}))
    return {}
