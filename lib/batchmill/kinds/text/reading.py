"""How to read each file's cells, from what the index step learned of whole columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from batchmill.errors import InputError
from batchmill.kinds.text.labels import HIDDEN, NO_LABEL, WHOLE_NUMBER, LabelReading, plain_spelling
from batchmill.kinds.text.recipe import PREDICT, TRAIN, TextRecipe
from batchmill.kinds.text.samples import Roles
from batchmill.pipeline.stage import Results
from batchmill.tabular.cells import Cell
from batchmill.tabular.printed_lists import looks_printed
from batchmill.tabular.profiles import Profile
from batchmill.tabular.stages import TableIndex


class ColumnReading:
    """`given` is the labels of `labels` or of a reused `vocab`, if the recipe has either."""

    def __init__(
        self, recipe: TextRecipe, indexes: Mapping[str, TableIndex], results: Results, given: Sequence[str] | None
    ) -> None:
        self._recipe, self._indexes, self._results = recipe, indexes, results
        self._given = given or ()
        self._profiles = {
            split: {column: index.profiles(results, column) for column in index.wanted}
            for split, index in indexes.items()
        }

    def roles(self, split: str, file: str) -> Roles:
        roles = Roles.of(self._recipe, self.has_targets(split))
        candidates = _may_be_lists(roles, self._given)
        printed = [column for column in candidates if self._of(split, column)[file].holds_printed_lists]
        if not self._recipe.has_labels:
            return replace(roles, printed_lists=printed)
        labels = [self._label_reading(split, file, column) for column in roles.targets]
        return replace(roles, printed_lists=printed, labels=labels, needs_label=split == TRAIN)

    def has_targets(self, split: str) -> bool:
        """A target column that is wholly empty counts as absent, except in `train`, whose rows are then bad."""
        return self._indexes[split].has_optional(self._results) and not self._is_blank(split)

    def why_no_targets(self, split: str) -> str | None:
        lack = self._indexes[split].lack(self._results, self._recipe.targets)
        if lack is None and self._is_blank(split):
            return f"the column `{self._recipe.targets[0]}` is empty in every row"
        return lack

    def is_hidden(self, split: str, column: str) -> bool:
        """Whether -1 is the only value of a split other than `train`."""
        whole = sum(self._of(split, column).values(), Profile())
        return not self._reads_train(split) and whole.filled > 0 and whole.only_minus_one

    @cached_property
    def class_names(self) -> list[str]:
        """Of the targets' ClassLabel columns, by id. Empty without one, or if the recipe lists the ids as labels."""
        if not self._named_by_target or self._lists_ids:
            return []
        first, *others = self._named_by_target.values()
        if self._names_fit:
            return first
        return [str(number) for number in range(max(map(len, [first, *others])))]

    def notes(self) -> Iterator[str]:
        if not self.class_names:
            return
        if not self._names_fit:
            yield "the ClassLabel names repeat, or differ between the targets, so the labels are their ids"
        elif any(names != self.class_names[: len(names)] for names in self._names_by_file(self._recipe.targets[0])):
            yield "the files' ClassLabel columns have different ids, so their labels are matched by name"

    def _of(self, split: str, column: str) -> dict[str, Profile]:
        return self._profiles[split][column]

    def _reads_train(self, split: str) -> bool:
        return TRAIN in self._indexes[split].splits

    def _is_blank(self, split: str) -> bool:
        profiles = [profile for column in self._recipe.targets for profile in self._of(split, column).values()]
        return bool(profiles) and not self._reads_train(split) and not any(profile.filled for profile in profiles)

    def _names_by_file(self, column: str) -> list[list[str]]:
        train_first = sorted(self._profiles, key=lambda split: split != TRAIN)
        profiles = [profile for split in train_first for profile in self._of(split, column).values()]
        return [list(profile.class_names) for profile in profiles if profile.class_names]

    @cached_property
    def _named_by_target(self) -> dict[str, list[str]]:
        """The first file's names, and then those that only other files have."""
        named = {}
        for column in self._recipe.targets if self._recipe.has_labels else ():
            if by_file := self._names_by_file(column):
                later = dict.fromkeys(name for names in by_file[1:] for name in names)
                known = set(by_file[0])
                named[column] = [*by_file[0], *(name for name in later if name not in known)]
        return named

    @cached_property
    def _names_fit(self) -> bool:
        """Whether one list of distinct labels can hold the names of every target at their ids."""
        first, *others = self._named_by_target.values()
        return len(set(first)) == len(first) and all(names == first for names in others)

    @cached_property
    def _lists_ids(self) -> bool:
        names = {name for names in self._named_by_target.values() for name in names}
        return bool(self._given) and all(map(WHOLE_NUMBER.fullmatch, self._given)) and not names <= set(self._given)

    def _label_reading(self, split: str, file: str, column: str) -> LabelReading:
        profile = self._of(split, column)[file]
        hides = bool(profile.class_names) or self.is_hidden(split, column)
        unlabelled = _unlabelled(self._recipe, self._given, hides)
        if split == PREDICT:
            unlabelled.append("")
        if not self.class_names or not self._names_fit or column not in self._named_by_target:
            return LabelReading(column, unlabelled)
        if profile.class_names:
            return LabelReading(column, unlabelled, profile.class_names, holds_only_ids=True)
        if not _has_numbers_for_names(self.class_names):
            return LabelReading(column, unlabelled, self.class_names)
        if not self._given and not self.is_hidden(split, column):
            raise InputError(
                f"{file}: a number in `{column}` could be a ClassLabel's id or its name, as the names are numbers too. "
                "List the ids or the names in `labels`, whichever this file has."
            )
        return LabelReading(column, unlabelled)


def roles_of_new_rows(
    recipe: TextRecipe, rows: Sequence[Mapping[str, Cell]], labels: Sequence[str], class_names: Sequence[str]
) -> Roles:
    """As for a file of these rows, in a split other than `train`."""
    columns = Roles.of(recipe, with_targets=False).columns + recipe.targets
    profiles = {column: Profile.of([row[column] for row in rows]) for column in columns}
    roles = Roles.of(recipe, any(profiles[column].filled for column in recipe.targets))
    printed = [column for column in _may_be_lists(roles, labels) if profiles[column].holds_printed_lists]
    readings = []
    for column in roles.targets if recipe.has_labels else ():
        hides = bool(class_names) or profiles[column].only_minus_one
        readings.append(LabelReading(column, _unlabelled(recipe, labels, hides), class_names))
    return replace(roles, printed_lists=printed, labels=readings)


def _may_be_lists(roles: Roles, labels: Sequence[str]) -> list[str]:
    """A document and a passage are always text, and so is a label that is listed with its brackets."""
    if roles.task == "lm":
        return []
    passage = None if roles.passage is None else roles.inputs[roles.passage]
    targets = [] if any(map(looks_printed, labels)) else roles.targets
    return [column for column in [*roles.columns, *targets] if column != passage]


def _unlabelled(recipe: TextRecipe, labels: Sequence[str], hides: bool) -> list[str]:
    """The values that mean no label. Where a column `hides` labels, -1 is one of them, unless it is a listed label."""
    values = [NO_LABEL, *map(plain_spelling, recipe.unlabelled)]
    if hides and HIDDEN not in map(plain_spelling, labels):
        values.append(HIDDEN)
    return values


def _has_numbers_for_names(names: Sequence[str]) -> bool:
    """Whether a name is a whole number other than its own id."""
    return any(WHOLE_NUMBER.fullmatch(name) and int(name) != number for number, name in enumerate(names))
