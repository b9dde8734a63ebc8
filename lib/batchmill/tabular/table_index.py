"""The steps of one split with files, and what later stages ask of their results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain

from batchmill.cache.manifest import StepCount
from batchmill.errors import InputError
from batchmill.pipeline.stage import Cleaned, LocatedBlob, Results, Shard, Stage
from batchmill.recipe.settings import TRAIN
from batchmill.sources.inputs import Inputs
from batchmill.tabular.asked import CHUNK_BYTES, Asked
from batchmill.tabular.cells import name_key
from batchmill.tabular.cleaning import dedup, keep, transform
from batchmill.tabular.cleaning.scripts import script_of
from batchmill.tabular.column_checks import check_forms, first_lack
from batchmill.tabular.format_keys import check_keys
from batchmill.tabular.holdout import Holdout
from batchmill.tabular.options import Reading, TableSplit
from batchmill.tabular.profiles import Profile
from batchmill.tabular.reader import Needs, TableFile
from batchmill.tabular.reading_step import ReadingStep
from batchmill.tabular.rewriting import hold_out
from batchmill.tabular.spreads import Spread
from batchmill.tabular.steps import Chunk, CleaningStep, ShardsOfChunks, Step

LISTED_FILES = 5
READ, TRANSFORM, KEEP, DEDUP, HOLD_OUT = "read", "transform", "keep", "dedup", "hold out"


class TableIndex:
    """It also serves the splits that are held out of this one. `Tables` adds the steps that follow reading.

    Its methods need the results of all the recipe's tables.
    """

    def __init__(
        self, name: str, splits: Mapping[str, TableSplit], defaults: Reading, needs: Needs, inputs: Inputs
    ) -> None:
        self.name = name
        self.reading = splits[name].over(defaults)
        self.peers: Sequence[TableIndex] = [self]  # all of the recipe
        self._needs = needs
        self._inputs = inputs
        self._files = splits[name].files or []
        self._key_notes = check_keys(name, splits, defaults)

        held_out = {other: split for other, split in splits.items() if split.source == name}
        group_by = next((split.group_by for split in held_out.values()), None)  # they all agree
        self._required = list(dict.fromkeys([*needs.columns, *filter(None, [group_by])]))
        self._expected = list(dict.fromkeys([*self._required, *needs.optional]))
        self.carried = list(dict.fromkeys(self.reading.carry or ()))
        read = [*self._expected, *chain.from_iterable(needs.forms), *needs.extras]
        self.wanted = list(dict.fromkeys([*read, *self.carried, *(self.reading.keep or ())]))  # of a chunk
        self.splits = [*held_out, name]  # in the order of the holdout's sides
        self.dedups = TRAIN in self.splits and self.reading.dedup is not None

        self._asked = Asked(
            self.wanted, needs.mended, needs.paths, self.carried, needs.other_names, nested=needs.nested
        )
        self._holdout = self._holdout_of(list(held_out.values()), group_by)
        self._is_cleaned = bool(self.reading.transform or self.reading.keep or self.dedups)
        asked = self._of_files()
        tables = [TableFile(path, self.reading, needs, self._required, asked, inputs) for path in self._files]
        self._read = ReadingStep(f"index {name}", tables, partial(self._check, READ))
        self._cleaning: dict[str, CleaningStep] = {}
        self._duplicates: dedup.Dedup | None = None

    def _holdout_of(self, held_out: Sequence[TableSplit], group_by: str | None) -> Holdout | None:
        if not held_out:
            return None
        deciding = [group_by] if group_by else self._needs.identity
        return Holdout(
            bounds=list(accumulate(split.fraction or 0 for split in held_out)),
            positions=[self.wanted.index(column) for column in deciding],
            group_by=group_by,
            are_paths=set(deciding) <= set(self._needs.paths),
        )

    def _of_files(self) -> Asked:
        """Without any cleaning, the reader holds splits out itself."""
        if self.reading.transform:
            return Asked((), paths=self._needs.paths, chunk_bytes=CHUNK_BYTES, whole=True)
        holdout = None if self._is_cleaned else self._holdout
        return replace(self._asked, holdout=holdout, chunk_bytes=CHUNK_BYTES)

    # The steps. Each `add_` gives its new stages, which wait for `needs`.

    @property
    def reading_stage(self) -> Stage:
        return self._read.stage

    def add_transform(self, needs: Sequence[Stage]) -> list[Stage]:
        def shards(results: Results, chunks: Sequence[Chunk]) -> Iterator[Shard]:
            script = script_of(self.reading, self._inputs)
            labelled = self._read_class_names(results)
            for chunk in chunks:
                yield transform.shard_for(chunk, script, self._asked, list(labelled[chunk.source.file]))

        return self._add(TRANSFORM, shards, needs) if self.reading.transform else []

    def add_keep(self, needs: Sequence[Stage]) -> list[Stage]:
        def shards(results: Results, chunks: Sequence[Chunk]) -> Iterator[Shard]:
            class_names = self._class_names(results)
            for chunk in chunks:
                rules = keep.rules_of(self.reading.keep or {}, class_names[chunk.source.file])
                yield partial(keep.keep_rows, chunk=chunk.blob, rules=rules, asked=self._asked)

        return self._add(KEEP, shards, needs) if self.reading.keep else []

    def add_dedup(self, needs: Sequence[Stage]) -> list[Stage]:
        if not self.dedups:
            return []
        others = [peer.as_compared() for peer in self.peers if peer is not self]
        found = dedup.Dedup(self.as_compared(), others, self._needs, self.reading.dedup == "near", self._inputs, needs)
        self._duplicates = found
        shards = partial(found.dropping_shards, self._asked)
        return [*found.stages, *self._add(DEDUP, shards, [*needs, *found.stages])]

    def add_holdout(self, needs: Sequence[Stage]) -> list[Stage]:
        def shards(_: Results, chunks: Sequence[Chunk]) -> Iterator[Shard]:
            asked = replace(self._asked, holdout=self._holdout)
            return (partial(hold_out, chunk=chunk.blob, asked=asked) for chunk in chunks)

        return self._add(HOLD_OUT, shards, needs) if self._is_cleaned and self._holdout else []

    def _add(self, step: str, shards: ShardsOfChunks, needs: Sequence[Stage]) -> list[Stage]:
        added = CleaningStep(f"{step} {self.name}", self._last, shards, needs, partial(self._check, step))
        self._cleaning[step] = added
        return [added.stage]

    def as_compared(self) -> dedup.Compared:
        """The rows as they are after the steps so far."""
        step = self._last
        sides = range(1 if self._is_cleaned else len(self.splits))

        def chunks(results: Results) -> list[Chunk]:
            return [chunk for side in sides for chunk in step.chunks(results, side)]

        return dedup.Compared(self.name, self.wanted, chunks)

    @property
    def _last(self) -> Step:
        return next(reversed(self._cleaning.values()), self._read)

    @property
    def _naming(self) -> Step:
        """The step that gives the rows their columns."""
        return self._cleaning.get(TRANSFORM, self._read)

    def _check(self, name: str, results: Results) -> None:
        step = self._cleaning.get(name, self._read)
        if step is self._naming:
            self._check_columns(results)
        if any(facts.sound_rows or facts.bad_rows for _, facts in step.facts(results)):
            return
        if step is not self._read:
            raise InputError(f"split `{self.name}` has no row left after `{name}`.")
        raise InputError(f"split `{self.name}` has no rows in {', '.join(map(str, self._files[:LISTED_FILES]))}.")

    def _check_columns(self, results: Results) -> None:
        if lack := self.lack(results, self._expected if self.has_optional(results) else self._required):
            raise InputError(f"{lack}. Name your columns in the recipe.")
        if self._needs.forms:
            check_forms(self._naming.facts(results), self._needs)
        if lack := self.lack(results, list(self.reading.keep or ())):
            raise InputError(f"{lack}. Correct `keep`, or move it into the splits that have that column.")

    # The results.

    def chunks(self, results: Results, split: str) -> list[Chunk]:
        """Those that hold rows of this split, in order."""
        return self._last.chunks(results, self.splits.index(split))

    def has_optional(self, results: Results) -> bool:
        """Whether any file has an optional column. One that is required too counts only if they all are."""
        optional = set(self._needs.optional)
        return any(self.has_column(results, column) for column in optional.difference(self._required) or optional)

    def has_column(self, results: Results, column: str) -> bool:
        """Whether any file has it."""
        return any(column in facts.present for _, facts in self._naming.facts(results))

    def lack(self, results: Results, columns: Sequence[str]) -> str | None:
        """A sentence on the first file that lacks one of these columns."""
        return first_lack(self._naming.facts(results), columns, is_transformed=bool(self.reading.transform))

    def profiles(self, results: Results, column: str) -> dict[str, Profile]:
        """The column's profile in each file. One small file stands for those that are like it, as `Chunk.file` does."""
        by_file = {
            file: Profile(class_names=names.get(column, ())) for file, names in self._class_names(results).items()
        }
        firsts = self._read.first_files(results)
        for file, facts in self._last.facts(results):
            if file not in by_file:  # cleaning has set it apart
                by_file[file] = Profile(class_names=by_file[firsts[file]].class_names)
            by_file[file] += replace(facts.profiles[column], class_names=())
        return by_file

    def spread(self, results: Results, column: str) -> Spread:
        """Of a carried column, in all files."""
        return sum((facts.spreads[column] for _, facts in self._last.facts(results)), Spread())

    def notes(self, results: Results) -> list[str]:
        on_labels = [
            f"`transform` changes `{column}`, so the names of its ClassLabel are not used"
            for column in sorted(self._rewritten(results))
        ]
        return [*self._key_notes, *self._read.notes(results), *on_labels]

    def cleaned(self, results: Results) -> Cleaned | None:
        """None without any cleaning."""
        if not self._is_cleaned:
            return None
        steps: dict[str, Step] = {READ: self._read, **self._cleaning}
        steps.pop(HOLD_OUT, None)
        counts = [_count(name, step, results) for name, step in steps.items()]
        dropped: list[LocatedBlob] = [part for step in self._cleaning.values() for part in step.dropped(results)]
        return Cleaned(counts, dropped + (self._duplicates.dropped(results) if self._duplicates else []))

    def _read_class_names(self, results: Results) -> dict[str, dict[str, Sequence[str]]]:
        """By file and wanted column, as the files have them."""
        wanted = {name_key(column): column for column in self.wanted}
        by_file: dict[str, dict[str, Sequence[str]]] = {}
        for file, facts in self._read.facts(results):
            named = {name: profile.class_names for name, profile in facts.profiles.items() if profile.class_names}
            of_wanted = {wanted[name_key(name)]: names for name, names in named.items() if name_key(name) in wanted}
            by_file.setdefault(file, {}).update(of_wanted)
        return by_file

    def _class_names(self, results: Results) -> dict[str, dict[str, Sequence[str]]]:
        """Once a script has changed an id in any split, the names may no longer be those of the ids."""
        rewritten = {column for peer in self.peers for column in peer._rewritten(results)}
        by_file = self._read_class_names(results)
        for names in by_file.values():
            for column in rewritten:
                names.pop(column, None)
        return by_file

    def _rewritten(self, results: Results) -> set[str]:
        if not self.reading.transform:
            return set()
        return {column for _, facts in self._naming.facts(results) for column in facts.rewritten}


def _count(name: str, step: Step, results: Results) -> StepCount:
    all_facts = [facts for _, facts in step.facts(results)]
    return StepCount(
        step=name,
        rows=sum(facts.sound_rows for facts in all_facts),
        dropped=sum(facts.dropped_rows for facts in all_facts),
    )
