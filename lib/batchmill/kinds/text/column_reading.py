"""Working out the `Roles` that depend on whole columns, from what the index step learned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from batchmill.errors import InputError
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import NO_LABEL, LabelReading, Roles
from batchmill.pipeline.stage import Results
from batchmill.recipe.settings import PREDICT, TRAIN
from batchmill.tabular.cells import Cell
from batchmill.tabular.printed_lists import looks_printed
from batchmill.tabular.profiles import Profile
from batchmill.tabular.spellings import HIDDEN, WHOLE_NUMBER, has_numbers_for_names, plain_spelling
from batchmill.tabular.table_index import TableIndex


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
        if not has_numbers_for_names(self.class_names):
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
