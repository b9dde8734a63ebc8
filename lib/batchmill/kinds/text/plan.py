"""The stages of a text build: tokenizer, index, tokenize, count, vocab, embeddings and batch."""

from collections.abc import Iterator
from functools import partial

from batchmill.cache.manifest import EMBEDDINGS_TABLE, VOCAB_FILE
from batchmill.errors import InputError
from batchmill.kinds.text import description, hub, lexicon, notes, tokenized
from batchmill.kinds.text.conf import read_conf
from batchmill.kinds.text.counting import LABELS, OUTSIDE_TAG, Numbering, count_shard, merge_shard
from batchmill.kinds.text.frames import Framing, check_fit, vocabulary_names
from batchmill.kinds.text.labels import NO_LABEL, plain_spelling
from batchmill.kinds.text.reading import ColumnReading
from batchmill.kinds.text.recipe import PREDICT, TRAIN, TextRecipe
from batchmill.kinds.text.samples import Roles
from batchmill.kinds.text.saved_vocab import reuse_shard
from batchmill.kinds.text.split_stages import A_SENTENCE_A_ROW, TOKENIZER, SplitStages, traits_of
from batchmill.kinds.text.vectors import embeddings_shard
from batchmill.pipeline.stage import CacheSpec, Plan, Results, Shard, SplitSpec, Stage
from batchmill.pipeline.store import blobs_named
from batchmill.sources.inputs import Inputs
from batchmill.sources.streams import compression_of
from batchmill.tabular.stages import Needs, table_indexes
from batchmill.tokenizing import hub_tokenizer

VOCAB, EMBEDDINGS = "vocab", "embeddings"


def plan(recipe: TextRecipe, inputs: Inputs) -> Plan:
    planner = _Planner(recipe, inputs)
    return Plan(list(planner.stages()), planner.draft)


class _Planner:
    def __init__(self, recipe: TextRecipe, inputs: Inputs) -> None:
        self.recipe, self.inputs = recipe, inputs
        self.conf = read_conf(inputs.file(recipe.config).path) if recipe.config else None
        roles = Roles.of(recipe, with_targets=True)
        needs = Needs(
            roles.columns,
            roles.targets,
            roles.inputs,
            txt_lines=recipe.task == "lm",
            mended=roles.inputs if recipe.fix_unicode else (),
            layout=A_SENTENCE_A_ROW if recipe.task == "tagging" else "",
        )
        if NO_LABEL in map(plain_spelling, recipe.labels or ()):
            raise InputError(f"`labels` has {NO_LABEL}, which means no label and is never a class. Remove it.")
        self.indexes = table_indexes(recipe.splits, recipe, needs, inputs)
        self.index_stages = list({index.stage.name: index.stage for index in self.indexes.values()}.values())
        self.names = vocabulary_names(recipe)
        self.last_vocab = EMBEDDINGS if recipe.embeddings else VOCAB if self.names else None
        self.splits = {name: SplitStages(name, recipe, index, self.last_vocab) for name, index in self.indexes.items()}
        self.to_count = [] if recipe.vocab else [name for name in self.names if not (name == LABELS and recipe.labels)]

    def stages(self) -> Iterator[Stage]:
        """Step by step across the splits, so that bad input in any of them is found before the later steps."""
        yield self._tokenizer_stage()
        yield from self.index_stages
        before_reading = [stage.name for stage in self.index_stages]
        if self.recipe.vocab:  # its labels say how the targets are read
            yield Stage(VOCAB, "vocab", self._reuse_shards, check=self._check_vocab)
            before_reading.append(VOCAB)
        for split in self.splits.values():
            yield split.tokenize_stage(before_reading, self._checked_reading)
        if self.names and not self.recipe.vocab:
            counts = [self._count_stage(self.splits[name], before_reading) for name in self._countable()]
            yield from counts
            counted = [stage.name for stage in counts]
            merge = partial(self._merge_shards, counted)
            yield Stage(VOCAB, "vocab", merge, [*before_reading, *counted], version=2, check=self._check_vocab)
        if self.recipe.embeddings:
            yield Stage(EMBEDDINGS, "vocab", self._embeddings_shards, [VOCAB])
        yield from (split.batch_stage() for split in self.splits.values())

    def _tokenizer_stage(self) -> Stage:
        recipe, inputs = self.recipe, self.inputs
        if not recipe.from_hub:
            return Stage(
                TOKENIZER,
                "tokenize",
                lambda _: [partial(lexicon.save_lexicon, contents=lexicon.contents_of(recipe, inputs))],
            )
        return Stage(
            TOKENIZER,
            "tokenize",
            lambda _: [partial(hub.save_tokenizer, files=hub_tokenizer.source_files(recipe.tokenizer, inputs))],
            version=2,
            libraries=hub_tokenizer.LIBRARIES,
            check=lambda results: check_fit(recipe, hub.Traits(**results[TOKENIZER][0].facts)),
        )

    def _reading(self, results: Results) -> ColumnReading:
        given = results[VOCAB][0].facts[LABELS] if self.recipe.vocab else self.recipe.labels
        return ColumnReading(self.recipe, self.indexes, results, given)

    def _without_targets(self, reading: ColumnReading) -> dict[str, str]:
        """Why, for each split that lacks them and is not named for prediction."""
        lacks = {name: reading.why_no_targets(name) for name in self.splits if name != PREDICT}
        return {name: lack for name, lack in lacks.items() if lack}

    def _checked_reading(self, results: Results) -> ColumnReading:
        """A misspelt target must not pass for a split without one."""
        reading = self._reading(results)
        lacks = self._without_targets(reading)
        none_has = not any(map(reading.has_targets, self.splits))
        if TRAIN in lacks or (lacks and none_has and not self.recipe.vocab):
            advice = f"Set `target`; or, if there is nothing to learn from, name the split `{PREDICT}`."
            raise InputError(f"{lacks.get(TRAIN) or next(iter(lacks.values()))}. {advice}")
        return reading

    def _countable(self) -> list[str]:
        if not self.to_count:
            return []
        names = self.recipe.vocab_splits or [name for name in self.splits if name != PREDICT]
        if not names and not self.recipe.from_hub:
            raise InputError(f"split `{PREDICT}` is not counted. Set `vocab` to the vocab.json of the training cache.")
        return names

    def _count_stage(self, split: SplitStages, index_stages: list[str]) -> Stage:
        def shards(results: Results) -> Iterator[Shard]:
            if self.recipe.vocab_splits or self._reading(results).has_targets(split.name):
                for receipt in results[split.tokenize]:
                    yield partial(count_shard, samples=tokenized.blobs_of(receipt.blobs), wanted=self.to_count)

        return Stage(f"count {split.name}", "vocab", shards, [*index_stages, split.tokenize], version=2)

    def _numbering(self, labels: list[str] | None) -> Numbering:
        recipe = self.recipe
        for_crf = recipe.task == "tagging" and not recipe.from_hub
        return Numbering(self.names, recipe.min_count, recipe.max_vocab, labels, recipe.label_order, for_crf)

    def _reuse_shards(self, _: Results) -> list[Shard]:
        assert self.recipe.vocab
        file = self.inputs.file(self.recipe.vocab)
        return [partial(reuse_shard, file=file, numbering=self._numbering(self.recipe.labels))]

    def _merge_shards(self, count_stages: list[str], results: Results) -> list[Shard]:
        labels = self.recipe.labels
        if not labels and self.recipe.label_order == "sorted":
            labels = self._reading(results).class_names or None
        counts = [dict(receipt.blobs) for stage in count_stages for receipt in results[stage]]
        return [partial(merge_shard, counts=counts, numbering=self._numbering(labels))]

    def _check_vocab(self, results: Results) -> None:
        if self.recipe.task == "tagging" and self.recipe.wraps and OUTSIDE_TAG not in results[VOCAB][0].facts[LABELS]:
            raise InputError(f"`add_start_end` tags start and end as `{OUTSIDE_TAG}`, and there is no such tag")

    def _embeddings_shards(self, results: Results) -> Iterator[Shard]:
        assert self.recipe.embeddings
        yield partial(
            embeddings_shard,
            vocab=results[VOCAB][0].blobs[VOCAB_FILE],
            file=self.inputs.file(self.recipe.embeddings),
            compression=compression_of(self.recipe.embeddings),
            all_words=self.recipe.all_embedding_words,
        )

    def draft(self, results: Results) -> CacheSpec:
        recipe, traits = self.recipe, traits_of(self.recipe, results)
        files, facts = dict(results[TOKENIZER][0].blobs), {}
        tables = {name: blobs_named(results[split.batch], "samples") for name, split in self.splits.items()}
        if self.last_vocab:
            (vocab,) = results[self.last_vocab]
            files[VOCAB_FILE], facts = vocab.blobs[VOCAB_FILE], vocab.facts
            if recipe.embeddings:
                tables[EMBEDDINGS_TABLE] = [vocab.blobs[f"vectors {part}"] for part in range(facts["parts"])]
        reading = self._reading(results)
        counts = {name: split.counts(results) for name, split in self.splits.items()}
        info = description.info(recipe, traits, facts, files[VOCAB_FILE].digest if self.last_vocab else None)
        if reading.class_names:
            info["class_names"] = reading.class_names

        drafts, frame = {}, Framing.of(recipe, traits).frame
        for name, split in self.splits.items():
            samples = sum(part.rows for part in tables[name])
            keys = description.batch_keys(
                recipe, info, frame, reading.has_targets(name), counts[name]["unlabelled"] > 0
            )
            drafts[name] = SplitSpec(samples, keys, split.origins(results), split.rejects(results), counts[name]["cut"])

        said = [note for index in self.indexes.values() for note in index.notes(results)]
        said += [f"split `{name}` has no targets: {lack}" for name, lack in self._without_targets(reading).items()]
        said += notes.recipe_notes(recipe, self.conf, traits, facts)
        said += reading.notes()
        if recipe.has_labels:
            said += notes.label_notes(recipe, info["labels"], results[VOCAB][0].facts.get("respelled", {}))
        if recipe.has_labels and TRAIN in self.splits:
            classes = self.splits[TRAIN].classes(results)
            said += notes.train_notes(recipe, info["labels"], classes, drafts[TRAIN].samples)
        for name, draft in drafts.items():
            is_hidden = any(reading.is_hidden(name, column) for column in recipe.targets)
            own = notes.split_notes(recipe, counts[name], draft.samples, info.get("max_length"), is_hidden)
            said += [f"split `{name}`: {note}" for note in own]
        return CacheSpec(info, drafts, tables, files, list(dict.fromkeys(said)))
