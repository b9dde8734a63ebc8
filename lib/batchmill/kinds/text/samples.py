"""From a row's cells to a sample, which is checked and cleaned, but not yet tokenized.

`Roles` says how to read the rows of one file, and `sample_of` reads one. Some of the roles depend on whole columns,
such as whether -1 is a class, so `column_reading` works them out from what the index step learned.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import repeat
from typing import Any, NamedTuple

from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.text.answers import NO_ANSWER, Answer, AnswerReading, answer_of
from batchmill.kinds.text.label_sets import LabelSetReading, is_set, listed_in
from batchmill.kinds.text.recipe import Task, TextRecipe
from batchmill.kinds.text.values import single_value
from batchmill.ops.ignored import IGNORED
from batchmill.tabular.cells import Cell, is_empty
from batchmill.tabular.printed_lists import printed_list
from batchmill.tabular.spellings import HIDDEN, WHOLE_NUMBER, finite_number, plain_spelling
from batchmill.tokenizing.hub_encoding import Text

NO_LABEL = str(IGNORED)  # never a class; its id is the same number

_OPENS_A_LIST = re.compile(r"""\[['"].*['"],? """)
_FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


class Sample(NamedTuple):
    texts: list[Text]
    features: list[list[str]]
    targets: list[Any]  # a list of labels for each column, or a number; one `Answer`; or one set of labels


class FeatureColumn(NamedTuple):
    feature: int
    input: int
    column: str


@dataclass(frozen=True)
class Roles:
    """What each column is for. Inputs and features go by their positions in the recipe."""

    task: Task
    inputs: Sequence[str]
    features: Sequence[FeatureColumn]
    targets: Sequence[str]  # none in a split for prediction
    passage: int | None
    cleaning: Cleaning
    uncut_chars: Sequence[int]  # the inputs that give all the characters of each token
    printed_lists: Sequence[str] = ()  # columns whose text is a printed list
    labels: Sequence[LabelReading] = ()  # for each target, in a task with labels
    needs_label: bool = False  # a row without any is bad
    answer: AnswerReading | None = None  # for mrc
    label_set: LabelSetReading | None = None  # for multi_label

    @classmethod
    def of(cls, recipe: TextRecipe, with_targets: bool) -> Roles:
        """As far as the recipe alone tells."""
        names = list(recipe.inputs)
        features = []
        for number, columns in enumerate(recipe.features.values()):
            features += [FeatureColumn(number, at, columns[name]) for at, name in enumerate(names) if name in columns]
        return cls(
            task=recipe.task,
            inputs=list(recipe.inputs.values()),
            features=features,
            targets=recipe.targets if with_targets else [],
            passage=recipe.passage_input,
            cleaning=Cleaning(recipe.lowercase, recipe.fix_unicode, recipe.fix_width),
            uncut_chars=[] if recipe.word_length else [names.index(name) for name in recipe.char_inputs],
            answer=_answer_reading(recipe) if recipe.task == "mrc" else None,
            label_set=_label_set_reading(recipe) if recipe.task == "multi_label" else None,
        )

    @property
    def columns(self) -> list[str]:
        """Those that every row needs."""
        return list(dict.fromkeys([*self.inputs, *(feature.column for feature in self.features)]))


def _answer_reading(recipe: TextRecipe) -> AnswerReading:
    if isinstance(recipe.target, dict):
        return AnswerReading(recipe.target["start"], None, recipe.target["text"], recipe.unanswerable)
    start, end, *text = recipe.target
    return AnswerReading(start, end, text[0] if text else None, recipe.unanswerable)


def _label_set_reading(recipe: TextRecipe) -> LabelSetReading:
    return LabelSetReading(recipe.label_separator, list(map(plain_spelling, recipe.unlabelled)))


@dataclass(frozen=True)
class Cleaning:
    lowercase: bool
    fix_unicode: bool
    fix_width: bool

    def __call__(self, text: str) -> str:
        if self.lowercase:
            text = text.lower()
        # ftfy is slow, and changes nothing in printable ASCII but HTML entities.
        if self.fix_unicode and not (text.isascii() and text.isprintable() and not ("&" in text and ";" in text)):
            import ftfy

            text = ftfy.fix_text(text)
        return text.translate(_FULL_WIDTH_TO_ASCII) if self.fix_width and not text.isascii() else text

    def moved(self, cell: str, offset: int) -> int:
        """Where an offset into a cell as written lies once the cell is stripped and cleaned."""
        leading = len(cell) - len(cell.lstrip())
        return len(self(cell.strip()[: max(offset - leading, 0)]))


@dataclass(frozen=True)
class LabelReading:
    """How to read one target column of one file."""

    column: str
    unlabelled: Sequence[str]  # in their plain spelling
    names: Sequence[str] = ()  # a whole number is an id into these
    holds_only_ids: bool = False  # any other value but -1 makes a row bad

    def labels_of(self, values: Sequence[str]) -> list[str]:
        return [self._label_of(value) for value in values]

    def _label_of(self, value: str) -> str:
        plain = plain_spelling(value)
        if self.names and plain not in self.unlabelled:
            if WHOLE_NUMBER.fullmatch(plain) and 0 <= int(plain) < len(self.names):
                value = self.names[int(plain)]
                plain = plain_spelling(value)
            elif self.holds_only_ids and plain != HIDDEN:
                last = len(self.names) - 1
                raise BadRow(f"`{self.column}` is {value}, and the ids of its ClassLabel go from 0 to {last}")
        return NO_LABEL if plain in self.unlabelled else value


def sample_of(cells: Mapping[str, Cell], roles: Roles) -> Sample:
    """Raises `BadRow`."""
    if roles.printed_lists:
        lists = {column: _as_list(cells[column], column) for column in roles.printed_lists}
        cells = {**cells, **lists}
    texts = [_text(cells[column], column, roles) for column in roles.inputs]
    features = [_aligned(cells[column], column, texts[index]) for _, index, column in roles.features]
    if not roles.targets:
        return Sample(texts, features, [])
    if roles.answer:
        return Sample(texts, features, [_answer(cells, roles.answer, roles)])
    if roles.label_set:
        return Sample(texts, features, [_label_set(cells, roles.label_set, roles)])
    if roles.task == "regression":
        return Sample(texts, features, [_number(cells[column], column) for column in roles.targets])
    labels = [_labels(cells[reading.column], reading, roles.task, texts[0]) for reading in roles.labels]
    if roles.needs_label and all(label == NO_LABEL for row in labels for label in row):
        column = roles.targets[0]
        raise BadRow(f"`{column}` is {quoted(cells[column])}, which means no label, and training needs one")
    return Sample(texts, features, labels)


def ordinary_samples(cells: Mapping[str, Sequence[Cell]], roles: Roles) -> list[Sample] | None:
    """What `sample_of` gives for each row, a column at a time. Rows with the same label share their lists.

    None unless the rows are plain texts, each with one label or none, and all are sound.
    """
    if roles.task not in ("classification", "lm") or roles.features or roles.printed_lists or len(roles.targets) > 1:
        return None
    if any(set(map(type, cells[column])) != {str} for column in (*roles.inputs, *roles.targets)):
        return None
    texts = [_texts_of_column(cells[column], column, roles) for column in roles.inputs]
    texts_by_row = list(map(list, zip(*texts, strict=True)))
    if not roles.targets:
        return list(map(Sample, texts_by_row, repeat([]), repeat([])))
    (target,) = roles.targets
    some_row = {column: cells[column][0] for column in roles.inputs}
    try:
        targets = {cell: sample_of({**some_row, target: cell}, roles).targets for cell in set(cells[target])}
    except BadRow:
        return None
    return list(map(Sample, texts_by_row, repeat([]), map(targets.__getitem__, cells[target])))


def _texts_of_column(cells: Sequence[Any], column: str, roles: Roles) -> list[Text]:
    """Of cells that are all strings."""
    if roles.task == "classification" and not any(astuple(roles.cleaning)):
        return list(map(str.strip, cells))
    return [_text(cell, column, roles) for cell in cells]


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
        if roles.task == "tagging" or (roles.features and roles.task != "mrc"):  # these go by the text's own words
            return text.split(" ")
        return text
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
    values = _aligned(cell, reading.column, text) if task == "tagging" else [single_value(cell, reading.column)]
    return reading.labels_of(values)


def _label_set(cells: Mapping[str, Cell], reading: LabelSetReading, roles: Roles) -> list[str]:
    if len(roles.targets) > 1:
        return [column for column in roles.targets if is_set(cells[column], column, reading)]
    (of_column,) = roles.labels
    values = listed_in(cells[of_column.column], of_column.column, reading)
    for value in values:
        if plain_spelling(value) in of_column.unlabelled:  # the loss of multi_label can ignore nothing
            raise BadRow(
                f"`{of_column.column}` has {value}, which stands for a withheld label; "
                "if the row has no label, name that value in `unlabelled`"
            )
    labels = dict.fromkeys(of_column.labels_of(values))
    return [label for label in labels if label != NO_LABEL]


def _number(cell: Cell, column: str) -> float:
    return finite_number(single_value(cell, column), column)


def _answer(cells: Mapping[str, Cell], reading: AnswerReading, roles: Roles) -> Answer:
    """With its offsets in the cleaned passage."""
    passage = str(cells[roles.inputs[roles.passage or 0]])
    answer = answer_of(cells, passage, reading)
    if answer == NO_ANSWER:
        return answer
    start, end = (roles.cleaning.moved(passage, offset) for offset in (answer.start, answer.end))
    return answer._replace(start=start, end=end)
