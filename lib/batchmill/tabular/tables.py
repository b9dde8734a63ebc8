"""All the tables of a recipe: their index stages, and what a cache takes from those."""

from collections.abc import Mapping

from batchmill.errors import InputError
from batchmill.pipeline.stage import Cleaned, Results, Stage
from batchmill.sources.inputs import Inputs
from batchmill.tabular.options import Reading, TableSplit
from batchmill.tabular.reader import Needs
from batchmill.tabular.table_index import TableIndex

GETS_NO_ROW = "gets no row. Change `fraction` or `group_by`, or add rows."  # of a split that a holdout leaves empty


class Tables:
    """A stage that asks anything of these tables needs all their `stages`."""

    def __init__(self, splits: Mapping[str, TableSplit], defaults: Reading, needs: Needs, inputs: Inputs) -> None:
        with_files = [name for name, split in splits.items() if split.files]
        self.owners = {name: TableIndex(name, splits, defaults, needs, inputs) for name in with_files}
        # A held-out split shares the index of the one that it comes from.
        self.indexes = {name: self.owners[split.source or name] for name, split in splits.items()}
        all_indexes = list(self.owners.values())
        for index in all_indexes:
            index.peers = all_indexes
        self._check_dedup(splits, defaults)

        self.stages: list[Stage] = [index.reading_stage for index in all_indexes]
        for add in (TableIndex.add_transform, TableIndex.add_keep, TableIndex.add_dedup, TableIndex.add_holdout):
            earlier = list(self.stages)
            self.stages += [stage for index in all_indexes for stage in add(index, earlier)]

    def notes(self, results: Results) -> list[str]:
        return [note for index in self.owners.values() for note in index.notes(results)]

    def cleaned(self, results: Results) -> dict[str, Cleaned]:
        """By each split whose rows were cleaned."""
        return {name: cleaned for name, index in self.owners.items() if (cleaned := index.cleaned(results))}

    def _check_dedup(self, splits: Mapping[str, TableSplit], defaults: Reading) -> None:
        for name, index in self.owners.items():
            if splits[name].dedup and not index.dedups:
                raise InputError(f"split `{name}` has `dedup`, but only `train` loses duplicates. Move the key.")
        if defaults.dedup and not any(index.dedups for index in self.owners.values()):
            raise InputError("`dedup` drops rows from `train`, and the recipe has no such split with a table.")
