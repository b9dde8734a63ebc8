"""The index of a statements file: a question from each line, and whether the graph file has its graphs."""

import math
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchmill.cache.origins import TEXT_HASH
from batchmill.columns.arrays import Columns
from batchmill.errors import LISTED, BadRow, InputError, bullets, counted, quoted
from batchmill.kind.fingerprints import text_hashes
from batchmill.ops.ignored import IGNORED
from batchmill.pipeline.handles import Finished
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import Span
from batchmill.sources.lines import decoded, json_object, numbered_lines
from batchmill.sources.values import check_text_size

QUESTIONS, STEMS, CHOICES = "questions", "stems", "choices"  # the parts that a shard writes

NO_LABEL = IGNORED
# The label of an answerKey such as -1. It is a fault in `train` and NO_LABEL elsewhere, but an index knows no split.
WITHHELD = -1
WITHHELD_KEYS = ("-1", "-100")
UNKNOWN = -1  # the choice count of an unreadable line, which is one whose choices cannot be counted


@dataclass(frozen=True)
class Question:
    id: str = ""
    choice_count: int = UNKNOWN
    label: int = NO_LABEL
    preface: str = ""  # fact1 and para, each followed by a space
    stem: str = ""
    choices: tuple[str, ...] = ()
    has_fact: bool = False
    fault: str = ""  # why the question is bad, if it is


class Texts(NamedTuple):
    stems: Columns  # a row for each question
    choices: Columns  # a row for each choice


class UnreadableLine(NamedTuple):
    number: int  # within its span
    cause: str


@dataclass(frozen=True)
class StatementFacts:
    choices: int  # in all readable lines together
    choice_counts: list[int]  # the distinct numbers of choices that they have
    unreadable: int
    joined_lines: bool  # an unreadable line seems to hold several questions
    first_unreadable: list[UnreadableLine]


@shard("batchmill.kinds.graph_qa.statements.index_statements")
def index_statements(out: Output, *, span: Span) -> StatementFacts:
    """Texts go in parts of their own, so that a new label or a moved line tokenizes nothing again."""
    lines = dict(numbered_lines(span.read()))
    questions = [_from_line(line) for line in lines.values()]
    counts = [question.choice_count for question in questions]
    out.part(
        QUESTIONS,
        {
            "line": np.array(list(lines), np.int64),
            "id": [question.id for question in questions],
            "choice_count": np.array(counts, np.int64),
            "label": np.array([question.label for question in questions], np.int64),
            "has_fact": np.array([question.has_fact for question in questions], bool),
            "fault": [question.fault for question in questions],
        },
    )
    texts = text_columns(questions)
    out.part(STEMS, texts.stems)
    out.part(CHOICES, texts.choices)
    whole_texts = ("\0".join([question.preface + question.stem, *question.choices]) for question in questions)
    out.part(TEXT_HASH, {TEXT_HASH: text_hashes(whole_texts)})

    unreadable = [
        UnreadableLine(number, question.fault)
        for number, question in zip(lines, questions, strict=True)
        if question.choice_count == UNKNOWN
    ]
    return StatementFacts(
        choices=sum(count for count in counts if count != UNKNOWN),
        choice_counts=sorted(set(counts) - {UNKNOWN}),
        unreadable=len(unreadable),
        joined_lines=any(_holds_several_questions(lines[line.number]) for line in unreadable),
        first_unreadable=unreadable[:LISTED],
    )


def text_columns(questions: Sequence[Question]) -> Texts:
    stems = {
        "preface": [question.preface for question in questions],
        "stem": [question.stem for question in questions],
        "choice_count": np.array([len(question.choices) for question in questions], np.int64),
    }
    return Texts(stems, {"text": [text for question in questions for text in question.choices]})


def _holds_several_questions(line: bytes) -> bool:
    """That happens when files without a last line ending are joined."""
    return any(line.lower().count(key) > 1 for key in (b'"id"', b'"question"', b'"stem"'))


def _from_line(line: bytes) -> Question:
    try:
        return parse_question(json_object(decoded(line)))
    except BadRow as error:
        return Question(fault=str(error))


# Reading one question


def parse_question(row: Mapping[str, Any], default_id: int | None = None) -> Question:
    """A bad question keeps its id and choice count where it has them, so that the graphs after it still line up."""
    body = _field(row, "question")
    choices = _field(body, "choices")
    question = Question(choice_count=len(choices) if isinstance(choices, list | tuple | np.ndarray) else UNKNOWN)
    try:
        given_id = _field(row, "id")
        question = replace(question, id=_text(default_id if given_id is None else given_id, "id"))
        if not isinstance(body, Mapping):
            raise BadRow("`question` should be an object with `stem` and `choices`")
        if question.choice_count < 1:
            raise BadRow("`question.choices` should be a list of one or more objects with `label` and `text`")
        fact = _field(row, "fact1")
        complete = replace(
            question,
            stem=_text(_field(body, "stem"), "question.stem"),
            choices=_choice_texts(choices),
            preface=_preface_text(fact, "fact1") + _preface_text(_field(row, "para"), "para"),
            has_fact=fact is not None,
            label=_label(_field(row, "answerKey"), [_field(choice, "label") for choice in choices]),
        )
        all_text = "".join([complete.preface, complete.stem, *complete.choices])
        check_text_size(all_text, "the question, with its choices,")
        return complete
    except BadRow as error:
        return replace(question, fault=str(error))


def _field(row: object, name: str) -> Any:
    """None for a missing, null or NaN field. Letter case in its name does not matter."""
    if not isinstance(row, (dict, Mapping)):  # the test for `dict` is the quick one
        return None
    if name in row:
        value = row[name]
    else:
        spellings = ("answerkey", "answer_key") if name == "answerKey" else (name,)
        value = next((given for key, given in row.items() if str(key).strip().lower() in spellings), None)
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


def _choice_texts(choices: Sequence[object]) -> tuple[str, ...]:
    return tuple(_text(_field(choice, "text"), f"question.choices[{i}].text") for i, choice in enumerate(choices))


def _preface_text(value: object, name: str) -> str:
    return "" if value is None else _text(value, name) + " "


def _label(answer: object, choice_labels: Sequence[object]) -> int:
    """The position of the choice that the answerKey names."""
    if isinstance(answer, list) and len(answer) == 1:  # as annotation tools export it
        answer = answer[0]
    key = _label_text(answer, "answerKey")
    if not key:
        return NO_LABEL
    labels = [_label_text(label, "label") for label in choice_labels]
    if not any(labels):
        labels = list(string.ascii_uppercase[: len(labels)])

    matches = [position for position, label in enumerate(labels) if label == key]
    if not matches:
        matches = [position for position, label in enumerate(labels) if label.lower() == key.lower()]
    if not matches and key in WITHHELD_KEYS:
        return WITHHELD
    if len(matches) != 1:
        fault = "fits more than one of" if matches else "is not among"
        raise BadRow(f"answerKey {quoted(key)} {fault} {', '.join(labels):.100}")
    return matches[0]


def _label_text(value: object, name: str) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():  # as pandas holds a column of numbers with gaps
        value = int(value)
    return _text(value, name).strip()


# Lining the questions up with their graphs


def graphs_of_unreadable_line(
    spans: Sequence[Span], index: Sequence[Finished[StatementFacts]], graph_file: Path, records: int
) -> int:
    """How many of the graph file's records belong to each unreadable line.

    Only their order ties graphs to choices. So this refuses files that differ in length, and any case of doubt.
    """
    statements = spans[0].path
    questions = sum(indexed.blobs[QUESTIONS].rows for indexed in index)
    facts = [indexed.facts for indexed in index]
    choices = sum(span.choices for span in facts)
    unreadable = sum(span.unreadable for span in facts)
    spare_graphs = records - choices
    if not spare_graphs:
        return 0
    if not unreadable:
        raise InputError(
            f"{graph_file} has {counted(records, 'graph')} for {counted(choices, 'choice')} "
            f"({counted(questions, 'question')}) in {statements}. Give the graph file made from these questions."
        )

    # Several such lines share the graphs evenly only if all questions have one count, and no line holds two questions.
    known_counts = {count for span in facts for count in span.choice_counts}
    is_even = len(known_counts) == 1 and not any(span.joined_lines for span in facts)
    share, rest = divmod(spare_graphs, unreadable)
    if (unreadable == 1 or is_even) and share in known_counts and not rest:
        return share
    raise InputError(
        f"{counted(unreadable, 'line')} cannot be read:{bullets(_first_unreadable(spans, facts), unreadable)}\n"
        f"Correct them. They cannot be left out, as it is not clear which of the {records:,} graphs are theirs."
    )


def _first_unreadable(spans: Sequence[Span], facts: Sequence[StatementFacts]) -> list[str]:
    return [
        f"{span.path}, line {span.lines_before + line.number}: {line.cause}"
        for span, span_facts in zip(spans, facts, strict=True)
        for line in span_facts.first_unreadable
    ]
