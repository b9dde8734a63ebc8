"""A recipe for a table that a user has brought: `batchmill init FILE`."""

import re
from collections.abc import Sequence
from itertools import permutations

from batchmill.errors import quoted
from batchmill.guessing.columns import FEW_CLASSES, label_column, text_column
from batchmill.guessing.guess import Column, Guess, Look, Setting, table_splits
from batchmill.tabular.spellings import NUMBER

PAIRS = (
    *(("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2")),
    *(("question", "sentence"), ("query", "passage"), ("query", "document")),
)
WORD_NAMES = ("text", "tokens", "words", "form")
TAG_NAMES = ("label", "ner_tags", "tags", "labels", "upos")
LM_TOKENIZER = "openai-community/gpt2"
_FLAG = re.compile(r"[01](\.0)?|true|false", re.IGNORECASE)


def guess(look: Look) -> Guess | None:
    return _answers(look) or _tags(look) or _texts(look)


def _answers(look: Look) -> Guess | None:
    question, passage = look.named("question"), look.named("context", "passage")
    start, text = look.named("answer_start"), look.named("answer_text", "answers.text", "answer")
    if not (question and passage and start and text):
        return None
    first = ".0" if start.holds(list) else ""
    settings = [
        Setting("task", "mrc", "the rows have a question, a passage and an answer in it"),
        Setting("inputs", {"question": question.name, "passage": passage.name}),
        Setting("target", {"start": start.name + first, "text": text.name + first}),
    ]
    if not all(text.values):
        settings.append(Setting("unanswerable", True, "some questions have no answer"))
    return Guess(settings, table_splits(look), [question, passage])


def _tags(look: Look) -> Guess | None:
    lists = [column for column in look.columns if column.holds(list)]
    usual = (look.named(*WORD_NAMES), look.named(*TAG_NAMES))
    pairs = sorted(permutations(lists, 2), key=lambda pair: (pair[0] is not usual[0], pair[1] is not usual[1]))
    for words, tags in pairs:
        if _lengths(words) == _lengths(tags) and max(_lengths(words)) > 1 and _holds_words(words):
            settings = [
                Setting("task", "tagging", f"{quoted(tags.name)} has an item for each of {quoted(words.name)}"),
                Setting("inputs", {"text": words.name}),
                Setting("target", tags.name),
            ]
            return Guess(settings, table_splits(look), [words, tags])
    return None


def _lengths(column: Column) -> list[int]:
    return [len(value or ()) for value in column.values]


def _holds_words(column: Column) -> bool:
    return all(isinstance(item, str) for items in column.filled for item in items)


def _texts(look: Look) -> Guess | None:
    inputs = _inputs(look)
    if not inputs:
        return None
    names = {"text": inputs[0].name} if len(inputs) == 1 else [column.name for column in inputs]
    reads = Setting("inputs", names, "what the model reads")
    flags = [column for column in look.columns if column not in inputs and _holds_flags(column)]
    label = label_column(look, besides=inputs)
    if len(flags) > 1 and (label is None or label in flags) and not look.named("label", "target"):
        task = Setting("task", "multi_label", "several columns hold 0 and 1")
        target = Setting("target", [column.name for column in flags])
        return Guess([task, reads, target], table_splits(look), [*inputs, *flags], is_last_resort=True)
    if label is None:
        settings = [
            Setting("task", "lm", "no column looks like a label"),
            Setting("inputs", {"text": inputs[0].name}, "what the model reads"),
            Setting("tokenizer", LM_TOKENIZER, "name your model's own"),
        ]
        return Guess(settings, table_splits(look), inputs[:1], is_last_resort=True)
    needed = inputs if label.holds(list) else [*inputs, label]
    target = Setting("target", label.name, "what it predicts")
    return Guess([_task_of(label), reads, target], table_splits(look), needed, is_last_resort=True)


def _inputs(look: Look) -> Sequence[Column]:
    for names in PAIRS:
        first, second = map(look.named, names)
        if first and second:
            return [first, second]
    text = text_column(look)
    return [text] if text else []


def _holds_flags(column: Column) -> bool:
    return bool(column.filled) and all(_FLAG.fullmatch(str(value)) for value in column.filled)


def _task_of(label: Column) -> Setting:
    if label.holds(list):
        return Setting("task", "multi_label", f"{quoted(label.name)} holds lists")
    texts = [str(value).strip() for value in label.filled]
    if all(map(NUMBER.fullmatch, texts)):
        has_fractions = not all(float(text).is_integer() for text in texts)
        is_varied = label.distinct > FEW_CLASSES and 2 * label.distinct > len(texts)
        if has_fractions or is_varied:
            return Setting("task", "regression", f"{quoted(label.name)} holds measures, and not a few classes")
    return Setting("task", "classification", f"{quoted(label.name)} has {label.distinct:,} different values")
