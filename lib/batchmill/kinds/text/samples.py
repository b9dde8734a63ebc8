"""From a row's cells to a sample: checked and cleaned, but not yet tokenized."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.text.cleaning import Cleaning
from batchmill.kinds.text.labels import NO_LABEL, NUMBER, LabelReading
from batchmill.kinds.text.recipe import PASSAGE, Task, TextRecipe
from batchmill.tabular.cells import Cell, is_empty
from batchmill.tabular.printed_lists import printed_list
from batchmill.tokenizing.hub_encoding import Text

_OFFSET = re.compile(r"([-+]?[0-9]{1,18})(?:\.0*)?")  # pandas writes 4.0 in a column with gaps
_OPENS_A_LIST = re.compile(r"""\[['"].*['"],? """)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103


class Sample(NamedTuple):
    texts: list[Text]
    features: list[list[str]]
    targets: list[Any]  # a list of labels for each column, or a number; for mrc, an `Answer`


class Answer(NamedTuple):
    start: int  # in the cleaned passage
    end: int
    text: str | None
    matches: bool  # the text is what the offsets cover


@dataclass(frozen=True)
class Roles:
    """What each column is for."""

    task: Task
    inputs: Sequence[str]
    features: Sequence[tuple[int, int, str]]  # the feature's number, its input's, and the column
    targets: Sequence[str]  # none in a split for prediction
    passage: int | None
    cleaning: Cleaning
    uncut_chars: Sequence[int]  # the inputs that give all the characters of each token
    printed_lists: Sequence[str] = ()  # columns whose text is a printed list
    labels: Sequence[LabelReading] = ()  # for each target, in a task with labels
    needs_label: bool = False  # a row without any is bad

    @classmethod
    def of(cls, recipe: TextRecipe, with_targets: bool) -> Roles:
        names = list(recipe.inputs)
        features = [
            (number, index, columns[name])
            for number, columns in enumerate(recipe.features.values())
            for index, name in enumerate(names)
            if name in columns
        ]
        return cls(
            recipe.task,
            list(recipe.inputs.values()),
            features,
            recipe.targets if with_targets else [],
            names.index(PASSAGE) if recipe.task == "mrc" else None,
            Cleaning(recipe.lowercase, recipe.fix_unicode, recipe.fix_width),
            [] if recipe.word_length else [names.index(name) for name in recipe.char_inputs],
        )

    @property
    def columns(self) -> list[str]:
        """Those that every row needs."""
        return list(dict.fromkeys([*self.inputs, *(column for _, _, column in self.features)]))


def sample_of(cells: Mapping[str, Cell], roles: Roles) -> Sample:
    if roles.printed_lists:
        cells = {**cells, **{column: _as_list(cells[column], column) for column in roles.printed_lists}}
    texts = [_text(cells[column], column, roles) for column in roles.inputs]
    features = [_aligned(cells[column], column, texts[index]) for _, index, column in roles.features]
    if not roles.targets:
        return Sample(texts, features, [])
    if roles.task == "mrc":
        return Sample(texts, features, [_answer(cells, roles)])
    if roles.task == "regression":
        return Sample(texts, features, [_number(cells[column], column) for column in roles.targets])
    labels = [_labels(cells[reading.column], reading, roles.task, texts[0]) for reading in roles.labels]
    if roles.needs_label and all(label == NO_LABEL for row in labels for label in row):
        column = roles.targets[0]
        raise BadRow(f"`{column}` is {quoted(cells[column])}, which means no label, and training needs one")
    return Sample(texts, features, labels)


def _as_list(cell: Cell, column: str) -> Cell:
    if not isinstance(cell, str):
        return cell
    items = printed_list(cell)
    if items is None and cell.lstrip().startswith("["):
        raise BadRow(f"`{column}` holds printed lists, and this one is not a whole, flat list")
    return cell if items is None else items


def _text(cell: Cell, column: str, roles: Roles) -> Text:
    if isinstance(cell, str) and roles.task == "lm":  # a document's indentation and last line break are its own
        return "" if cell.isspace() else roles.cleaning(cell)
    if isinstance(cell, str):
        text = roles.cleaning(cell.strip())
        return text.split(" ") if roles.task == "tagging" or (roles.features and roles.task != "mrc") else text
    if cell is None:
        raise BadRow(f"`{column}` is missing or null")
    if roles.passage is not None and column == roles.inputs[roles.passage]:
        raise BadRow(f"`{column}` is a list; a passage should be text, since offsets count its characters")
    return list(map(roles.cleaning, cell))


def _aligned(cell: Cell, column: str, text: Text) -> list[str]:
    """Tags or features, one for each word of the text."""
    if cell is None:
        raise BadRow(f"`{column}` is missing or null")
    if isinstance(cell, str) and _OPENS_A_LIST.match(cell):
        raise BadRow(f"`{column}` looks like a printed list, and most of its cells do not; write them all alike")
    items = cell.strip().split(" ") if isinstance(cell, str) else cell
    words = text.count(" ") + 1 if isinstance(text, str) else len(text)
    if len(items) != words:
        raise BadRow(f"has {counted(words, 'token')}, but {counted(len(items), 'item')} in `{column}`")
    return items


def _labels(cell: Cell, reading: LabelReading, task: Task, text: Text) -> list[str]:
    """One label, or for tagging one for each word."""
    if is_empty(cell):
        if "" not in reading.unlabelled:
            raise BadRow(f"the target `{reading.column}` is empty")
        return [NO_LABEL] * (len(text) if task == "tagging" else 1)
    values = _aligned(cell, reading.column, text) if task == "tagging" else [_filled(cell, reading.column)]
    return reading.labels_of(values)


def _number(cell: Cell, column: str) -> float:
    value = _filled(cell, column)
    if NUMBER.fullmatch(value) and abs(number := float(value)) < _FLOAT32_OVERFLOW:
        return number
    advice = "; write it with a decimal point, and no other separator" if re.fullmatch(r"[-+\d.,' ]+", value) else ""
    raise BadRow(f"`{column}` is {quoted(value)}, which is no finite number{advice}")


def _filled(cell: Cell, column: str) -> str:
    """Annotation tools write even a single value as a list."""
    if isinstance(cell, list) and len(cell) > 1:
        raise BadRow(f"`{column}` is a list, not one value")
    value = cell[0] if isinstance(cell, list) and cell else cell
    if not isinstance(value, str) or not value.strip():
        raise BadRow(f"the target `{column}` is empty")
    return value.strip()


def _answer(cells: Mapping[str, Cell], roles: Roles) -> Answer:
    passage = str(cells[roles.inputs[roles.passage or 0]])
    values = [_filled(cells[column], column) for column in roles.targets]
    offsets = []
    for column, value in zip(roles.targets[:2], values, strict=False):
        if not (match := _OFFSET.fullmatch(value)):
            raise BadRow(f"`{column}` is {quoted(value)}, which is no character offset")
        offsets.append(int(match[1]))
    start, end = offsets
    if start < 0 or end > len(passage):
        raise BadRow(f"the answer from {start} to {end} leaves the passage of {len(passage)} characters")
    if start >= end:
        raise BadRow(f"the answer from {start} to {end} covers no token; the end is exclusive")
    text = values[2] if len(values) > 2 else None
    moved = (roles.cleaning.moved(passage, offset) for offset in offsets)
    return Answer(next(moved), next(moved), text, text in (None, passage[start:end].strip()))
