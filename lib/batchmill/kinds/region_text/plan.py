"""The stages of a region_text build, and what the cache takes from them.

Each split's corpus is read in `corpus_stages`. What the corpora point at is then found and decoded once for all splits,
in `shared_stages`. The stages here come last, and write each split's own tables.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial

from batchmill.cache.manifest import Source
from batchmill.cache.origins import TEXT_HASH
from batchmill.errors import counted
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.region_text import batching, tables
from batchmill.kinds.region_text.batching import LinkFacts
from batchmill.kinds.region_text.corpus_stages import CorpusIndex
from batchmill.kinds.region_text.notes import file_notes
from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.kinds.region_text.shared_stages import SharedStages
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import ORIGINS
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Inputs


def plan(recipe: RegionTextRecipe, inputs: Inputs) -> Plan:
    corpora = [CorpusIndex(name, recipe, inputs) for name in recipe.splits]
    shared = SharedStages(recipe, corpora, inputs)
    splits = [_SplitStages(recipe, index, shared) for index in corpora]
    stages: list[Handle[object]] = [
        shared.tokenizer,
        *(index.stage for index in corpora),
        shared.ids,
        shared.rows,
        shared.labels,
        shared.sizes,
        *shared.selections,
        shared.features,
        shared.label_tokens,
    ]
    for split in splits:
        stages += [split.tokens, split.links, split.batch]
    stages.append(shared.label_batch)
    return handles.plan_of(stages, partial(_cache_spec, recipe, shared, splits))


class _SplitStages:
    """The stages that write one split's own tables."""

    def __init__(self, recipe: RegionTextRecipe, index: CorpusIndex, shared: SharedStages) -> None:
        self.name = index.split
        self._recipe = recipe
        self._index = index
        self._shared = shared
        self.tokens = shared.tokenize_stage(f"tokenize corpus {self.name}", index.stage)
        self.links: Handle[LinkFacts] = handles.listed(
            f"batch links {self.name}",
            "batch",
            self._link_shards,
            facts=LinkFacts,
            needs=[
                index.stage,
                shared.ids,
                shared.rows,
                shared.labels,
                shared.label_tokens,
                shared.features,
                self.tokens,
            ],
            version=2,
            check=lambda results: shared.check_selection(results, index, self.links),
        )
        self.batch = handles.each(
            f"batch corpus {self.name}",
            "batch",
            batching.batch_corpus,
            cls_id=shared.tokenizer.only_fact(lambda facts: facts.cls_token_id),
            ids=index.stage.each_blob("ids"),
            tokens=self.tokens.each_blob("tokens"),
            keep=handles.for_each(lambda results: self.links.only(results).numbered("keep"), self.links),
            most_tokens=shared.most_tokens,
            version=2,
        )

    def table_parts(self, results: Results) -> dict[str, list[Blob]]:
        links = self.links.only(results)
        return {
            self.name: [blob for blob in self.batch.blobs(results, "rows") if blob.rows],
            tables.links_table(self.name): links.numbered("links"),
            tables.questions_table(self.name): [links.blobs["questions"]],
        }

    def spec(self, results: Results) -> SplitSpec:
        links = self.links.only(results)
        files = [Source(file=str(file.path)) for file in self._shared.files]
        origins = [
            LocatedBlob(blob, [*self._index.sources[pieces.first : pieces.stop], *files])
            for blob, pieces in zip(links.numbered(ORIGINS), links.facts.parts, strict=True)
        ]
        return self._index.ledger(results, links).spec(tables.batch_keys(self._recipe), origins)

    def notes(self, results: Results) -> Iterator[str]:
        yield from self._index.notes(results)
        if with_bos := sum(facts.with_bos for facts in self.batch.all_facts(results)):
            yield double_bos_note(self.name, with_bos)

    def _link_shards(self, results: Results) -> Iterator[Shard]:
        yield partial(
            batching.link_samples,
            pieces=self._shared.pieces(self._index, results),
            files=self._shared.searched_files(results, label_faults=True, feature_faults=True),
            label_tokens=self._shared.label_tokens.blobs(results, "tokens"),
            a_hashes=self.tokens.blobs(results, TEXT_HASH),
            b_hashes=self._shared.label_tokens.blobs(results, TEXT_HASH),
        )


def _cache_spec(
    recipe: RegionTextRecipe, shared: SharedStages, splits: Sequence[_SplitStages], results: Results
) -> CacheSpec:
    tokenizer = shared.tokenizer.only(results)
    info = tables.Info(
        **asdict(tokenizer.facts),
        max_length=recipe.max_length,
        max_img_seq_length=recipe.max_img_seq_length,
        img_feature_dim=recipe.img_feature_dim,
        feature_dtype=recipe.feature_dtype,
        use_b=recipe.use_b,
        num_pictures={split.name: split.links.facts(results).pictures for split in splits},
        num_questions={split.name: split.links.facts(results).questions for split in splits},
    )
    parts: dict[str, list[Blob]] = {}
    for split in splits:
        parts |= split.table_parts(results)
    parts[tables.FEATURE_TABLE] = shared.features.blobs(results, "boxes")
    parts[tables.LABEL_TABLE] = shared.label_batch.blobs(results, "rows")
    return CacheSpec(
        info=info._asdict(),
        splits={split.name: split.spec(results) for split in splits},
        tables=parts,
        files=tokenizer.blobs,
        notes=_notes(recipe, shared, splits, results),
        augment_info={"num_contrast_classes": recipe.augment.contrast_classes(recipe.use_b)},
    )


def _notes(
    recipe: RegionTextRecipe, shared: SharedStages, splits: Sequence[_SplitStages], results: Results
) -> list[str]:
    notes = [note for split in splits for note in split.notes(results)]
    notes += file_notes(shared.files, shared.rows.all_facts(results))
    for split in splits:
        without_b = split.links.facts(results).without_b
        if recipe.use_b and without_b:
            rows = counted(without_b, "row")
            notes.append(f"split `{split.name}` has {rows} without tags or answer, and so no text b")
    return list(dict.fromkeys(notes))  # splits that share a corpus file repeat its notes
