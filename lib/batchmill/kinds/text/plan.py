"""The stages of a text build, and the cache that is made of their results.

    tokenizer, index -> tokenize -> count -> vocab -> embeddings -> batch

Each split has its own tokenize, count and batch stage. A reused vocabulary needs no counts, and comes before
tokenize, since its labels say how the targets are read.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from batchmill.cache.manifest import EMBEDDINGS_TABLE, VOCAB_FILE, Source
from batchmill.errors import InputError, quoted
from batchmill.kind.token_plan import tokenizer_stage
from batchmill.kind.token_shards import PLACES, SIZES
from batchmill.kinds.text import tables
from batchmill.kinds.text.batching import BatchCounts, BatchFacts, SampleRun, batch_shard, sample_overhead
from batchmill.kinds.text.by_hub import HubUse
from batchmill.kinds.text.column_reading import ColumnReading
from batchmill.kinds.text.conf import read_conf
from batchmill.kinds.text.frames import check_fit
from batchmill.kinds.text.lexicon import LEXICON_FILE, lexicon_contents, save_lexicon
from batchmill.kinds.text.notes import Findings, SplitFindings, build_notes
from batchmill.kinds.text.outcome import TokenizeFacts
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import NO_LABEL, Roles
from batchmill.kinds.text.tables import LABELS, OUTSIDE_TAG, SAMPLES, Framing, Info
from batchmill.kinds.text.tokenized import Tokenized
from batchmill.kinds.text.tokenizing import tokenize_shard
from batchmill.kinds.text.vocab import (
    VECTORS,
    EmbeddingFacts,
    Numbering,
    VocabFacts,
    count_shard,
    embeddings_shard,
    merge_shard,
    reuse_shard,
)
from batchmill.kinds.text.windows import Windowing
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle, for_each, later
from batchmill.pipeline.ledger import ORIGINS, REJECTS, SplitLedger
from batchmill.pipeline.listings import stored_place
from batchmill.pipeline.part_cuts import Slice, cut_parts
from batchmill.pipeline.stage import CacheSpec, Plan, Results, SplitSpec, Stage
from batchmill.pipeline.store import Blob
from batchmill.recipe.settings import PREDICT, TRAIN
from batchmill.sources.inputs import Inputs
from batchmill.sources.streams import compression_of
from batchmill.tabular.carry import Carry
from batchmill.tabular.cells import listed
from batchmill.tabular.reader import Needs
from batchmill.tabular.spellings import plain_spelling
from batchmill.tabular.tables import GETS_NO_ROW, Tables
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.traits import Traits
from batchmill.tokenizing.words import splitters

_A_SENTENCE_A_ROW = 'For tagging, a row holds a whole sentence; for CoNLL, with a word a line, set `format = "conll"`.'
_LABELS_SHOWN = 10


def plan(recipe: TextRecipe, inputs: Inputs) -> Plan:
    return _Planner(recipe, inputs).plan()


class _Planner:
    def __init__(self, recipe: TextRecipe, inputs: Inputs) -> None:
        self._recipe = recipe
        self._inputs = inputs
        self._conf = read_conf(inputs.file(recipe.config).path) if recipe.config else None
        if NO_LABEL in map(plain_spelling, recipe.listed_labels or ()):
            raise InputError(f"`labels` has {NO_LABEL}, which means no label and is never a class. Remove it.")

        self._hub = self._hub_stage() if recipe.from_hub else None
        self._tokenizer = self._hub or self._lexicon_stage()
        self._tables = Tables(recipe.splits, recipe, _table_needs(recipe), inputs)
        self._indexes = self._tables.indexes
        self._reused = self._reuse_stage(recipe.vocab) if recipe.vocab else None
        self._before_reading: list[Stage] = list(self._tables.stages)  # what `_reading` needs
        if self._reused:
            self._before_reading.append(self._reused)
        self._tokenize = {split: self._tokenize_stage(split) for split in recipe.splits}
        self._counts = [self._count_stage(split) for split in self._counted_splits()]
        self._vocab = self._reused or self._merge_stage()
        self._embeddings = self._embeddings_stage()
        self._final_vocab = self._embeddings or self._vocab  # embeddings may add words
        self._batch = {split: self._batch_stage(split) for split in recipe.splits}
        self._parts: dict[str, list[list[Slice]]] = {}  # by split, once its batch stage has listed its shards

    def plan(self) -> Plan:
        """Step by step across the splits, so that bad input in any of them is found before the later steps."""
        stages = [
            self._tokenizer,
            *self._before_reading,
            *self._tokenize.values(),
            *self._counts,
            self._vocab,
            self._embeddings,
            *self._batch.values(),
        ]
        return handles.plan_of(filter(None, stages), self._cache_spec)

    # The tokenizer.

    def _lexicon_stage(self) -> Handle[object]:
        contents = later(lambda _: lexicon_contents(self._recipe, self._inputs))
        return handles.each("tokenizer", "tokenize", save_lexicon, contents=contents)

    def _hub_stage(self) -> Handle[Traits]:
        stage: Handle[Traits] = tokenizer_stage(
            self._recipe.tokenizer, self._inputs, check=lambda results: check_fit(self._recipe, stage.facts(results))
        )
        return stage

    def _traits(self, results: Results) -> Traits | None:
        return self._hub.facts(results) if self._hub else None

    def _framing(self, results: Results) -> Framing:
        return Framing.of(self._recipe, self._traits(results))

    # Tokenizing.

    def _tokenize_stage(self, split: str) -> Handle[TokenizeFacts]:
        recipe, index = self._recipe, self._indexes[split]
        libraries = ["tokenizers"] if recipe.from_hub else splitters.LIBRARIES[recipe.splitter]
        if recipe.fix_unicode:
            libraries = [*libraries, "ftfy"]
        return handles.each(
            f"tokenize {split}",
            "tokenize",
            tokenize_shard,
            tokenizer=self._tokenizer.only_blob(hub_tokenizer.BACKEND_FILE if recipe.from_hub else LEXICON_FILE),
            hub_use=self._hub.only_fact(partial(HubUse.of, recipe)) if self._hub else None,
            roles=for_each(partial(self._roles_of_chunks, split), *self._before_reading),
            chunk=for_each(
                lambda results: [chunk.blob for chunk in index.chunks(results, split)], *self._tables.stages
            ),
            wanted=index.wanted,
            carried=index.carried,
            version=3,
            libraries=libraries,
            check=partial(self._check_rows, split),
        )

    def _reading(self, results: Results) -> ColumnReading:
        given_labels = self._reused.facts(results).labels if self._reused else self._recipe.listed_labels
        return ColumnReading(self._recipe, self._indexes, results, given_labels)

    def _roles_of_chunks(self, split: str, results: Results) -> list[Roles]:
        reading = self._reading(results)
        self._check_targets(reading)
        Carry(self._indexes, results)  # only to refuse a misspelt column before the long work
        roles_in = functools.cache(partial(reading.roles, split))
        return [roles_in(chunk.file) for chunk in self._indexes[split].chunks(results, split)]

    def _check_targets(self, reading: ColumnReading) -> None:
        """A misspelt target must not pass for a split without one."""
        reasons = reading.splits_without_targets()
        nothing_to_learn = not self._reused and not any(map(reading.has_targets, self._recipe.splits))
        if TRAIN in reasons or (reasons and nothing_to_learn):
            reason = reasons.get(TRAIN) or next(iter(reasons.values()))
            raise InputError(
                f"{reason}. Set `target`; or, if there is nothing to learn from, name the split `{PREDICT}`."
            )

    def _ledger(self, split: str, results: Results) -> SplitLedger:
        stage = self._tokenize[split]
        kept = sum(blob.rows for blob in stage.blobs(results, SAMPLES))
        sources = [[chunk.source] for chunk in self._indexes[split].chunks(results, split)]
        return SplitLedger(split, kept, stage.located(results, REJECTS, sources))

    def _check_rows(self, split: str, results: Results) -> None:
        ledger = self._ledger(split, results)

        def hint() -> str:
            all_have_one_word = self._tokenize_counts(split, results).one_word == ledger.kept
            return f"\n{_A_SENTENCE_A_ROW}" if self._recipe.task == "tagging" and all_have_one_word else ""

        shares_its_files = len(self._indexes[split].splits) > 1
        if_empty = GETS_NO_ROW if shares_its_files else "has only empty documents."
        ledger.check(self._recipe.max_bad_rows, hint=hint, if_empty=if_empty)

    # Vocabularies.

    def _reuse_stage(self, path: Path) -> Handle[VocabFacts]:
        return handles.each(
            "vocab",
            "vocab",
            reuse_shard,
            file=later(lambda _: self._inputs.file(path)),
            numbering=_numbering(self._recipe, self._recipe.listed_labels),
            check=self._check_label_vocabulary,
        )

    def _counted_splits(self) -> list[str]:
        recipe = self._recipe
        if not _counted_vocabularies(recipe):
            return []
        splits = recipe.vocab_splits or [split for split in recipe.splits if split != PREDICT]
        if not splits and not recipe.from_hub:
            raise InputError(f"split `{PREDICT}` is not counted. Set `vocab` to the vocab.json of the training cache.")
        return splits

    def _count_stage(self, split: str) -> Handle[object]:
        tokenize = self._tokenize[split]

        def samples(results: Results) -> list[dict[str, Blob]]:
            """A split without targets is counted only if the recipe names it."""
            if not self._recipe.vocab_splits and not self._reading(results).has_targets(split):
                return []
            return [Tokenized.blobs_among(done.blobs) for done in tokenize.finished(results)]

        return handles.each(
            f"count {split}",
            "vocab",
            count_shard,
            samples=for_each(samples, *self._before_reading, tokenize),
            wanted=_counted_vocabularies(self._recipe),
            version=2,
        )

    def _merge_stage(self) -> Handle[VocabFacts] | None:
        """None for a recipe without any vocabulary: a Hugging Face tokenizer, and a task without labels."""
        recipe = self._recipe
        if not tables.vocabulary_names(recipe):
            return None

        def numbering(results: Results) -> Numbering:
            labels = recipe.listed_labels
            if not labels and recipe.label_order == "sorted":
                labels = self._reading(results).class_names or None
            return _numbering(recipe, labels)

        def counts(results: Results) -> list[dict[str, Blob]]:
            return [dict(done.blobs) for stage in self._counts for done in stage.finished(results)]

        return handles.each(
            "vocab",
            "vocab",
            merge_shard,
            numbering=later(numbering, *self._before_reading),
            counts=later(counts, *self._counts),
            version=2,
            check=self._check_label_vocabulary,
        )

    def _embeddings_stage(self) -> Handle[EmbeddingFacts] | None:
        path = self._recipe.embeddings
        if not path or not self._vocab:
            return None
        return handles.each(
            "embeddings",
            "vocab",
            embeddings_shard,
            vocab=self._vocab.only_blob(VOCAB_FILE),
            file=later(lambda _: self._inputs.file(path)),
            compression=later(lambda _: compression_of(path)),
            all_words=self._recipe.all_embedding_words,
        )

    def _labels(self, results: Results) -> list[str] | None:
        return self._vocab.facts(results).labels if self._vocab else None

    def _check_label_vocabulary(self, results: Results) -> None:
        if self._recipe.task == "multi_label" and not self._labels(results):
            raise InputError(f"no row has a label in `{self._recipe.targets[0]}`. Check `target`, or set `labels`.")
        if self._recipe.task == "tagging" and self._recipe.wraps and OUTSIDE_TAG not in (self._labels(results) or ()):
            raise InputError(f"`add_start_end` tags start and end as `{OUTSIDE_TAG}`, and there is no such tag")

    # The batch step.

    def _batch_stage(self, split: str) -> Handle[BatchFacts]:
        return handles.each(
            f"batch {split}",
            "batch",
            batch_shard,
            framing=later(self._framing, self._tokenizer),
            windowing=later(lambda results: Windowing.of(self._recipe, self._traits(results)), self._tokenizer),
            pieces=for_each(partial(self._cut_parts, split), *self._tables.stages, self._tokenize[split]),
            vocab=self._final_vocab.only_blob(VOCAB_FILE) if self._final_vocab else None,
            carried=later(lambda results: Carry(self._indexes, results).columns(split), *self._before_reading),
            version=4,
            check=partial(self._check_labels, split),
        )

    def _cut_parts(self, split: str, results: Results) -> Iterator[list[SampleRun]]:
        shards = [done.blobs for done in self._tokenize[split].finished(results)]
        self._parts[split] = cut_parts(
            [blobs[SIZES] for blobs in shards], sample_overhead(self._framing(results).frame)
        )
        for part in self._parts[split]:
            yield [
                SampleRun(Tokenized.blobs_among(shards[shard]), shards[shard][PLACES], start, stop)
                for shard, start, stop in part
            ]

    def _sources_of_parts(self, split: str, results: Results) -> Iterator[list[Source]]:
        """For each part, where each of its pieces lies in the files."""
        chunks = self._indexes[split].chunks(results, split)
        for part in self._parts[split]:
            yield [chunks[piece.shard].source for piece in part]

    def _check_labels(self, split: str, results: Results) -> None:
        parts = zip(self._batch[split].all_facts(results), self._sources_of_parts(split, results), strict=True)
        for facts, sources in parts:
            if unknown := facts.unknown_label:
                known = listed(self._labels(results) or [], _LABELS_SHOWN) or "none"
                raise InputError(
                    f"{stored_place(sources[unknown.piece], unknown.line)}: "
                    f"the label {quoted(unknown.label)} is not among the labels ({known}). "
                    f"Correct it in `{self._recipe.targets[unknown.target]}`, list every label in `labels`, "
                    "or name it in `unlabelled`."
                )

    # The cache.

    def _cache_spec(self, results: Results) -> CacheSpec:
        reading = self._reading(results)
        info = self._info(results, reading)
        splits = {split: self._split_spec(split, results, reading, info) for split in self._recipe.splits}
        stored = {split: stage.blobs(results, SAMPLES) for split, stage in self._batch.items()}
        if self._embeddings:
            stored[EMBEDDINGS_TABLE] = self._embeddings.only(results).numbered(VECTORS)
        files = dict(self._tokenizer.only(results).blobs)
        if self._final_vocab:
            files[VOCAB_FILE] = self._final_vocab.blob(results, VOCAB_FILE)
        all_notes = [
            *self._tables.notes(results),
            *Carry(self._indexes, results).notes(),
            *build_notes(self._recipe, self._findings(results, reading, splits)),
        ]
        return CacheSpec(
            info, splits, stored, files, list(dict.fromkeys(all_notes)), cleaned=self._tables.cleaned(results)
        )

    def _info(self, results: Results, reading: ColumnReading) -> dict[str, Any]:
        recipe, vocab = self._recipe, self._final_vocab
        vocab_digest = vocab.blob(results, VOCAB_FILE).digest if vocab else None
        info = tables.task_info(recipe, self._labels(results), vocab_digest)
        if self._hub:
            info |= tables.hub_info(recipe, self._hub.facts(results))
        else:
            assert vocab, "words always have a vocabulary"
            embedding_dim = self._embeddings.facts(results).width if self._embeddings else None
            info |= tables.word_info(recipe, vocab.facts(results).sizes, embedding_dim)
        if reading.class_names:
            info["class_names"] = reading.class_names
        return info

    def _split_spec(self, split: str, results: Results, reading: ColumnReading, info: Info) -> SplitSpec:
        batch_keys = tables.batch_keys(
            self._recipe,
            info,
            self._framing(results).frame,
            has_targets=reading.has_targets(split),
            lacks_some_labels=self._tokenize_counts(split, results).unlabelled > 0,
        )
        batch_keys = Carry(self._indexes, results).with_batch_keys(split, batch_keys)
        origins = self._batch[split].located(results, ORIGINS, self._sources_of_parts(split, results))
        return self._ledger(split, results).spec(batch_keys, origins, self._batch_counts(split, results).cut)

    def _tokenize_counts(self, split: str, results: Results) -> TokenizeFacts:
        return TokenizeFacts(**_summed(map(vars, self._tokenize[split].all_facts(results))))

    def _batch_counts(self, split: str, results: Results) -> BatchCounts:
        return BatchCounts(**_summed(facts.counts or {} for facts in self._batch[split].all_facts(results)))

    def _findings(self, results: Results, reading: ColumnReading, specs: Mapping[str, SplitSpec]) -> Findings:
        splits = {}
        for split, spec in specs.items():
            classes = {label for facts in self._batch[split].all_facts(results) for label in facts.classes or ()}
            tokenized, batched = self._tokenize_counts(split, results), self._batch_counts(split, results)
            splits[split] = SplitFindings(spec.samples, tokenized, batched, classes)
        return Findings(
            conf=self._conf,
            reading=reading,
            traits=self._traits(results),
            vocab=self._vocab.facts(results) if self._vocab else None,
            vectors=self._embeddings.facts(results) if self._embeddings else None,
            splits=splits,
        )


def _table_needs(recipe: TextRecipe) -> Needs:
    roles = Roles.of(recipe, with_targets=True)
    return Needs(
        columns=roles.columns,
        optional=roles.targets,
        identity=roles.inputs,
        txt_lines=recipe.task == "lm",
        mended=roles.inputs if recipe.fix_unicode else (),
        layout=_A_SENTENCE_A_ROW if recipe.task == "tagging" else "",
    )


def _counted_vocabularies(recipe: TextRecipe) -> list[str]:
    """Those that the recipe neither reuses nor lists."""
    if recipe.vocab:
        return []
    return [name for name in tables.vocabulary_names(recipe) if not (name == LABELS and recipe.listed_labels)]


def _numbering(recipe: TextRecipe, labels: list[str] | None) -> Numbering:
    names = tables.vocabulary_names(recipe)
    return Numbering(names, recipe.min_count, recipe.max_vocab, labels, recipe.label_order, recipe.has_crf_labels)


def _summed(counts_of_shards: Iterable[Mapping[str, int]]) -> Counter[str]:
    total = Counter[str]()
    for counts in counts_of_shards:
        total.update(counts)
    return total
