"""The index of a statements file: one question from each line."""

import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from batchmill.columns.arrays import Columns
from batchmill.errors import LISTED, BadRow, quoted
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.documents import check_text_size
from batchmill.sources.inputs import Span
from batchmill.sources.lines import decoded, json_object, numbered_lines

NO_LABEL = -100
WITHHELD = -1  # the label of an answerKey such as -1, until it is known which split the question is in
UNKNOWN = -1  # the choice count of a line that cannot be read


@dataclass(frozen=True)
class Question:
    id: str = ""
    choice_count: int = UNKNOWN
    label: int = NO_LABEL
    preface: str = ""  # fact1 and para, each followed by a space
    stem: str = ""
    choices: tuple[str, ...] = ()
    has_fact: bool = False
    fault: str = ""


@shard("batchmill.kinds.graph_qa.statements.index_statements")
def index_statements(out: Output, *, span: Span) -> Facts:
    """Texts go in parts of their own, so that a new label or a moved line tokenizes nothing again."""
    lines = list(numbered_lines(span.read()))
    questions = [_from_line(line) for _, line in lines]
    counts = [question.choice_count for question in questions]
    out.part(
        "questions",
        {
            "line": np.array([number for number, _ in lines], np.int64),
            "id": [question.id for question in questions],
            "choice_count": np.array(counts, np.int64),
            "label": np.array([question.label for question in questions], np.int64),
            "has_fact": np.array([question.has_fact for question in questions], bool),
            "fault": [question.fault for question in questions],
        },
    )
    for name, columns in text_columns(questions).items():
        out.part(name, columns)
    unreadable = [[n, q.fault] for (n, _), q in zip(lines, questions, strict=True) if q.choice_count == UNKNOWN]
    return {
        "choices": sum(count for count in counts if count != UNKNOWN),
        "choice_counts": sorted(set(counts) - {UNKNOWN}),
        "unreadable": len(unreadable),
        "joined_lines": any(_holds_several(line) for (_, line), n in zip(lines, counts, strict=True) if n == UNKNOWN),
        "first_unreadable": unreadable[:LISTED],
    }


def text_columns(questions: Sequence[Question]) -> dict[str, Columns]:
    stems = {
        "preface": [question.preface for question in questions],
        "stem": [question.stem for question in questions],
        "choice_count": np.array([len(question.choices) for question in questions], np.int64),
    }
    return {"stems": stems, "choices": {"text": [text for question in questions for text in question.choices]}}


def _holds_several(line: bytes) -> bool:
    """As when files without a last line ending are joined."""
    return any(line.lower().count(key) > 1 for key in (b'"id"', b'"question"', b'"stem"'))


def _from_line(line: bytes) -> Question:
    try:
        return parse_question(json_object(decoded(line)))
    except BadRow as error:
        return Question(fault=str(error))


def parse_question(row: Mapping[str, Any], default_id: int | None = None) -> Question:
    """A bad question keeps its id and choice count where it has them, so that the graphs after it still line up."""
    question = Question()
    try:
        if isinstance(choices := _field(body := _field(row, "question"), "choices"), list | tuple | np.ndarray):
            question = replace(question, choice_count=len(choices))
        given_id = _field(row, "id")
        question = replace(question, id=_text(default_id if given_id is None else given_id, "id"))
        if not isinstance(body, Mapping):
            raise BadRow("`question` should be an object with `stem` and `choices`")
        if question.choice_count < 1:
            raise BadRow("`question.choices` should be a list of one or more objects with `label` and `text`")
        fact, para = _field(row, "fact1"), _field(row, "para")
        whole = replace(
            question,
            stem=_text(_field(body, "stem"), "question.stem"),
            choices=tuple(_text(_field(c, "text"), f"question.choices[{i}].text") for i, c in enumerate(choices)),
            preface="".join(_text(v, name) + " " for name, v in (("fact1", fact), ("para", para)) if v is not None),
            has_fact=fact is not None,
            label=_label(_field(row, "answerKey"), [_field(choice, "label") for choice in choices]),
        )
        check_text_size("".join([whole.preface, whole.stem, *whole.choices]), "the question, with its choices,")
        return whole
    except BadRow as error:
        return replace(question, fault=str(error))


def _field(row: object, name: str) -> Any:
    """None for a missing, null or NaN field. Letter case in its name does not matter."""
    if not isinstance(row, (dict, Mapping)):
        return None
    if name in row:
        value = row[name]
    else:
        spellings = (name.lower(), "answer_key") if name == "answerKey" else (name,)
        value = next((v for key, v in row.items() if str(key).strip().lower() in spellings), None)
    return None if isinstance(value, float) and math.isnan(value) else value


def _text(value: object, name: str) -> str:
    if value is None:
        raise BadRow(f"`{name}` is missing")
    if isinstance(value, bool) or not isinstance(value, (str, Integral)):
        raise BadRow(f"`{name}` should be text, not {quoted(value)}")
    try:
        return str(value).encode().decode()
    except UnicodeEncodeError:
        raise BadRow(f"`{name}` holds half of a UTF-16 surrogate pair") from None


def _key(value: object, name: str) -> str:
    whole = isinstance(value, float) and value.is_integer()  # as pandas holds a column of numbers with gaps
    return "" if value is None else _text(int(value) if whole else value, name).strip()  # type: ignore[call-overload]


def _label(answer: object, given: Sequence[object]) -> int:
    if isinstance(answer, list) and len(answer) == 1:  # as annotation tools export it
        answer = answer[0]
    if not (key := _key(answer, "answerKey")):
        return NO_LABEL
    labels = [_key(label, "label") for label in given]
    if not any(labels):
        labels = list(string.ascii_uppercase[: len(labels)])
    matches = [i for i, label in enumerate(labels) if label == key]
    matches = matches or [i for i, label in enumerate(labels) if label.lower() == key.lower()]
    if not matches and key in ("-1", "-100"):
        return WITHHELD
    if len(matches) != 1:
        fault = "fits more than one of" if matches else "is not among"
        raise BadRow(f"answerKey {quoted(key)} {fault} {', '.join(labels):.100}")
    return matches[0]
