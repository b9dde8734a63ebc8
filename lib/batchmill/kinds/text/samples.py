"""From a row's cells to a sample, which is checked and cleaned, but not yet tokenized.

`Roles` says how to read the rows of one file, and `sample_of` reads one. Some of the roles depend on whole columns,
such as whether -1 is a class, so `ColumnReading` works them out from what the index step learned.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.text.answers import NO_ANSWER, Answer, AnswerReading, answer_of
from batchmill.kinds.text.label_sets import LabelSetReading, is_set, listed_in
from batchmill.kinds.text.recipe import PREDICT, TRAIN, Task, TextRecipe
from batchmill.kinds.text.values import WHOLE_NUMBER, plain_spelling, single_value
from batchmill.pipeline.stage import Results
from batchmill.tabular.cells import Cell, is_empty
from batchmill.tabular.printed_lists import looks_printed, printed_list
from batchmill.tabular.profiles import Profile
from batchmill.tabular.table_index import TableIndex
from batchmill.tokenizing.hub_encoding import Text

NO_LABEL = "-100"  # never a class; its id is the same number, which torch's losses ignore
HIDDEN = "-1"  # what `datasets` and many benchmarks put for a label that is withheld

NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_NUMBER_WITH_SEPARATORS = re.compile(r"[-+\d.,' ]+")
_OPENS_A_LIST = re.compile(r"""\[['"].*['"],? """)
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity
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


# Reading one row.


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
    value = single_value(cell, column)
    if NUMBER.fullmatch(value):
        number = float(value)
        if abs(number) < _FLOAT32_OVERFLOW:
            return number
    advice = ""
    if _NUMBER_WITH_SEPARATORS.fullmatch(value):
        advice = "; write it with a decimal point, and no other separator"
    raise BadRow(f"`{column}` is {quoted(value)}, which is no finite number{advice}")


def _answer(cells: Mapping[str, Cell], reading: AnswerReading, roles: Roles) -> Answer:
    """With its offsets in the cleaned passage."""
    passage = str(cells[roles.inputs[roles.passage or 0]])
    answer = answer_of(cells, passage, reading)
    if answer == NO_ANSWER:
        return answer
    start, end = (roles.cleaning.moved(passage, offset) for offset in (answer.start, answer.end))
    return answer._replace(start=start, end=end)


# Working out the roles from whole columns.


class ColumnReading:
    """What the indexed files say about reading their columns.

    A ClassLabel is a Parquet column of ids whose file also has the names of the classes.
    `given_labels` are those of `labels` or of a reused `vocab`, if the recipe has either.
    """

    def __init__(
        self,
        recipe: TextRecipe,
        indexes: Mapping[str, TableIndex],
        results: Results,
        given_labels: Sequence[str] | None,
    ) -> None:
        self._recipe = recipe
        self._indexes = indexes
        self._results = results
        self._given_labels = given_labels or ()
        self._profiles: dict[str, dict[str, dict[str, Profile]]] = {}  # by split, column and file
        for split, index in indexes.items():
            self._profiles[split] = {column: index.profiles(results, column) for column in index.wanted}

    def roles(self, split: str, file: str) -> Roles:
        roles = Roles.of(self._recipe, self.has_targets(split))
        candidates = _may_be_lists(roles, self._given_labels)
        printed = [column for column in candidates if self._profiles[split][column][file].holds_printed_lists]
        if not self._recipe.has_labels:
            return replace(roles, printed_lists=printed)
        labels = [self._label_reading(split, file, column) for column in roles.targets]
        if roles.label_set and split == PREDICT:
            roles = replace(roles, label_set=replace(roles.label_set, unlabelled=[*roles.label_set.unlabelled, ""]))
        return replace(roles, printed_lists=printed, labels=labels, needs_label=split == TRAIN)

    def has_targets(self, split: str) -> bool:
        """A wholly empty target column counts as absent, except in `train` and where an empty cell is a target."""
        has_columns = self._indexes[split].has_optional(self._results)
        return has_columns and not self._is_blank(split) and not self._withholds_label_sets(split)

    def splits_without_targets(self) -> dict[str, str]:
        """Why each lacks them. The split that is named for prediction needs none."""
        reasons = {}
        for split, index in self._indexes.items():
            if split == PREDICT:
                continue
            if lack := index.lack(self._results, self._recipe.targets):
                reasons[split] = lack
            elif self._is_blank(split):
                reasons[split] = f"the column `{self._recipe.targets[0]}` is empty in every row"
            elif self._withholds_label_sets(split):
                reasons[split] = f"the column `{self._recipe.targets[0]}` is -1 in every row"
        return reasons

    def is_hidden(self, split: str, column: str) -> bool:
        """Whether -1 is the only value of a split other than `train`."""
        whole = sum(self._profiles[split][column].values(), Profile())
        return not self._reads_train(split) and whole.filled > 0 and whole.only_minus_one

    @cached_property
    def class_names(self) -> list[str]:
        """Of the targets' ClassLabel columns, by id. Empty without one, or if the recipe lists the ids as labels."""
        names_of_targets = list(self._names_by_target.values())
        if not names_of_targets or self._ids_are_given:
            return []
        if self._names_fit:
            return names_of_targets[0]
        return [str(number) for number in range(max(map(len, names_of_targets)))]

    def notes(self) -> Iterator[str]:
        if not self.class_names:
            return
        if not self._names_fit:
            yield "the ClassLabel names repeat, or differ between the targets, so the labels are their ids"
        elif any(names != self.class_names[: len(names)] for names in self._names_by_file(self._recipe.targets[0])):
            yield "the files' ClassLabel columns have different ids, so their labels are matched by name"

    def _reads_train(self, split: str) -> bool:
        """Whether `train` has rows of this split's files."""
        return TRAIN in self._indexes[split].splits

    def _is_blank(self, split: str) -> bool:
        if self._recipe.target_may_be_empty and split != PREDICT:
            return False
        profiles = [profile for column in self._recipe.targets for profile in self._profiles[split][column].values()]
        return bool(profiles) and not self._reads_train(split) and not any(profile.filled for profile in profiles)

    def _withholds_label_sets(self, split: str) -> bool:
        """A set of labels has no value like -100, so a split whose sets are all withheld has no targets."""
        if self._recipe.task != "multi_label" or HIDDEN in map(plain_spelling, self._given_labels):
            return False
        return all(self.is_hidden(split, column) for column in self._recipe.targets)

    def _names_by_file(self, column: str) -> list[list[str]]:
        """From each file in which the column is a ClassLabel, starting with those of `train`."""
        train_first = sorted(self._profiles, key=lambda split: split != TRAIN)
        profiles = [profile for split in train_first for profile in self._profiles[split][column].values()]
        return [list(profile.class_names) for profile in profiles if profile.class_names]

    @cached_property
    def _names_by_target(self) -> dict[str, list[str]]:
        """The first file's names, and then those that only other files have."""
        if not self._recipe.has_labels or self._recipe.has_label_columns:
            return {}
        by_target = {}
        for column in self._recipe.targets:
            if by_file := self._names_by_file(column):
                first, *others = by_file
                known = set(first)
                by_target[column] = first + [name for name in dict.fromkeys(chain(*others)) if name not in known]
        return by_target

    @cached_property
    def _names_fit(self) -> bool:
        """Whether one list of distinct labels can hold the names of every target at their ids."""
        first, *others = self._names_by_target.values()
        return len(set(first)) == len(first) and all(names == first for names in others)

    @cached_property
    def _ids_are_given(self) -> bool:
        """Whether the given labels are the ClassLabel's ids, and not its names."""
        given = self._given_labels
        names = set(chain(*self._names_by_target.values()))
        return bool(given) and all(map(WHOLE_NUMBER.fullmatch, given)) and not names <= set(given)

    def _label_reading(self, split: str, file: str, column: str) -> LabelReading:
        names_in_file = self._profiles[split][column][file].class_names
        is_hidden = self.is_hidden(split, column)
        unlabelled = _unlabelled(self._recipe, self._given_labels, may_hide=bool(names_in_file) or is_hidden)
        if split == PREDICT:
            unlabelled.append("")
        if not self.class_names or not self._names_fit or column not in self._names_by_target:
            return LabelReading(column, unlabelled)
        if names_in_file:
            return LabelReading(column, unlabelled, names_in_file, holds_only_ids=True)
        # Only other files declare the names, and this one may hold names or ids.
        if not _has_numbers_for_names(self.class_names):
            return LabelReading(column, unlabelled, self.class_names)
        if not self._given_labels and not is_hidden:
            raise InputError(
                f"{file}: a number in `{column}` could be a ClassLabel's id or its name, as the names are numbers too. "
                "List the ids or the names in `labels`, whichever this file has."
            )
        return LabelReading(column, unlabelled)


def roles_of_new_rows(
    recipe: TextRecipe, rows: Sequence[Mapping[str, Cell]], labels: Sequence[str], class_names: Sequence[str]
) -> Roles:
    """As for a file of these rows, in a split other than `train`. A row may lack its targets."""
    columns = Roles.of(recipe, with_targets=False).columns + recipe.targets
    profiles = {}
    for column in columns:
        profiles[column] = Profile.of([row.get(column) for row in rows])
    if recipe.target_may_be_empty:
        has_targets = any(column in row for row in rows for column in recipe.targets)
    else:
        has_targets = any(profiles[column].filled for column in recipe.targets)
    roles = Roles.of(recipe, has_targets)
    printed = [column for column in _may_be_lists(roles, labels) if profiles[column].holds_printed_lists]
    readings = []
    if recipe.has_labels:
        for column in roles.targets:
            may_hide = bool(class_names) or profiles[column].only_minus_one
            readings.append(LabelReading(column, _unlabelled(recipe, labels, may_hide), class_names))
    return replace(roles, printed_lists=printed, labels=readings)


def _may_be_lists(roles: Roles, labels: Sequence[str]) -> list[str]:
    """A document and a passage are always text, and so is a label that is listed with its brackets.

    `label_sets` finds the printed lists among its cells itself, as they may be the few among single labels.
    """
    if roles.task == "lm":
        return []
    passage = None if roles.passage is None else roles.inputs[roles.passage]
    targets = [] if roles.label_set or any(map(looks_printed, labels)) else roles.targets
    return [column for column in [*roles.columns, *targets] if column != passage]


def _unlabelled(recipe: TextRecipe, labels: Sequence[str], may_hide: bool) -> list[str]:
    """The values that mean no label. If the column `may_hide` labels, -1 is one, unless it is a listed label."""
    values = [NO_LABEL, *map(plain_spelling, recipe.unlabelled)]
    if may_hide and HIDDEN not in map(plain_spelling, labels):
        values.append(HIDDEN)
    return values


def _has_numbers_for_names(names: Sequence[str]) -> bool:
    """Whether a name is a whole number other than its own id."""
    return any(WHOLE_NUMBER.fullmatch(name) and int(name) != number for number, name in enumerate(names))
