"""The stages of a region_text build, and what the cache takes from them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from batchmill.cache.manifest import Source
from batchmill.errors import InputError, counted
from batchmill.kind.notes import double_bos_note
from batchmill.kinds.region_text import notes, tables, texts
from batchmill.kinds.region_text.corpus_stages import CorpusIndex
from batchmill.kinds.region_text.links import link_shard
from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.kinds.region_text.selection import select
from batchmill.kinds.region_text.shared_stages import FEATURES, IDS, LABELS, ROWS, SharedStages
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, Plan, Results, Shard, SplitSpec, Stage, Step
from batchmill.pipeline.store import Blob, blobs_named
from batchmill.sources.inputs import Inputs
from batchmill.tokenizing import hub_tokenizer

TOKENIZER, TOKENIZE_LABELS, BATCH_LABELS = "tokenizer", "tokenize labels", "batch labels"


def plan(recipe: RegionTextRecipe, inputs: Inputs) -> Plan:
    corpora = {name: CorpusIndex(name, split, recipe.max_bad_rows, inputs) for name, split in recipe.splits.items()}
    shared = SharedStages(recipe, corpora, inputs)
    splits = [_SplitStages(name, recipe, corpus, shared) for name, corpus in corpora.items()]

    def save_tokenizer(_: Results) -> list[Shard]:
        return [partial(texts.save_tokenizer, files=hub_tokenizer.source_files(recipe.tokenizer, inputs))]

    def batch_labels(results: Results) -> Iterator[Shard]:
        for sizes, tokens in zip(
            blobs_named(results[LABELS], "sizes"), blobs_named(results[TOKENIZE_LABELS], "tokens"), strict=True
        ):
            yield partial(texts.batch_labels, sizes=sizes, tokens=tokens, most_tokens=recipe.max_length - 2)

    stages = [
        Stage(TOKENIZER, "tokenize", save_tokenizer, libraries=hub_tokenizer.LIBRARIES),
        *(corpus.stage for corpus in corpora.values()),
        *shared.index_stages(first=[TOKENIZER]),
        *(split.select for split in splits),
        shared.feature_stage(first=[split.select.name for split in splits]),
        _tokenize_stage(TOKENIZE_LABELS, LABELS),
        *(stage for split in splits for stage in (split.tokenize, split.links, split.batch)),
        Stage(BATCH_LABELS, "batch", batch_labels, [LABELS, TOKENIZE_LABELS]),
    ]
    return Plan(stages, partial(_draft, recipe, shared, splits))


def _tokenize_stage(name: str, index: str) -> Stage:
    def shards(results: Results) -> Iterator[Shard]:
        tokenizer = results[TOKENIZER][0].blobs[hub_tokenizer.BACKEND_FILE]
        for receipt in results[index]:
            if "texts" in receipt.blobs:
                yield partial(texts.tokenize_shard, texts=receipt.blobs["texts"], tokenizer=tokenizer)

    return Stage(name, "tokenize", shards, [TOKENIZER, index], libraries=["tokenizers"])


class _SplitStages:
    def __init__(self, name: str, recipe: RegionTextRecipe, corpus: CorpusIndex, shared: SharedStages) -> None:
        self.name, self.corpus, self._recipe, self._shared = name, corpus, recipe, shared
        found = [corpus.stage.name, IDS, ROWS, LABELS]
        self.select = self._selecting(f"select {name}", "index", self._select_shards, found)
        self.links = self._selecting(
            f"batch links {name}", "batch", self._link_shards, [*found, TOKENIZE_LABELS, FEATURES]
        )
        self.tokenize = _tokenize_stage(f"tokenize corpus {name}", corpus.stage.name)
        needs = [TOKENIZER, corpus.stage.name, self.tokenize.name, self.links.name]
        self.batch = Stage(f"batch corpus {name}", "batch", self._batch_shards, needs, version=2)

    def _selecting(self, name: str, step: Step, shards: Callable[[Results], list[Shard]], needs: list[str]) -> Stage:
        def check(results: Results) -> None:
            (selection,) = results[name]
            rejects = self.corpus.rejects(results, selection)
            try:
                check_bad_rows(self.name, selection.facts["kept"], rejects, self._recipe.max_bad_rows)
            except InputError as error:
                raise InputError(f"{error}{notes.missing_ids(self._shared.files, results[ROWS])}") from None

        return Stage(name, step, shards, needs, check=check)

    def _select_shards(self, results: Results) -> list[Shard]:
        pieces, files = self._shared.pieces(results, self.name), self._shared.found(results, [LABELS])
        return [partial(select, pieces=pieces, files=files)]

    def _link_shards(self, results: Results) -> list[Shard]:
        pieces, files = self._shared.pieces(results, self.name), self._shared.found(results, [LABELS, FEATURES])
        return [
            partial(
                link_shard, pieces=pieces, files=files, label_tokens=blobs_named(results[TOKENIZE_LABELS], "tokens")
            )
        ]

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        shards = blobs_named(self.corpus.shards(results), "ids"), blobs_named(results[self.tokenize.name], "tokens")
        cls_id = results[TOKENIZER][0].facts["cls_token_id"]
        cut = partial(texts.batch_corpus, most_tokens=self._recipe.max_length - 2, cls_id=cls_id)
        for number, (ids, tokens) in enumerate(zip(*shards, strict=True)):
            keep = results[self.links.name][0].blobs[f"keep {number}"]
            yield partial(cut, ids=ids, tokens=tokens, keep=keep)

    def notes(self, results: Results) -> Iterator[str]:
        yield from self.corpus.notes(results)
        if count := sum(receipt.facts["with_bos"] for receipt in results[self.batch.name]):
            yield double_bos_note(self.name, count)

    def tables(self, results: Results) -> dict[str, list[Blob]]:
        (links,) = results[self.links.name]
        return {
            self.name: [blob for blob in blobs_named(results[self.batch.name], "rows") if blob.rows],
            tables.links_table(self.name): [links.blobs[f"links {n}"] for n in range(len(links.facts["parts"]))],
            tables.questions_table(self.name): [links.blobs["questions"]],
        }

    def draft(self, results: Results) -> SplitSpec:
        (links,) = results[self.links.name]
        files = [Source(file=str(file.path)) for file in self._shared.files]
        origins = [
            LocatedBlob(links.blobs[f"origins {number}"], [*self.corpus.sources[first:stop], *files])
            for number, (first, stop) in enumerate(links.facts["parts"])
        ]
        return SplitSpec(
            links.facts["kept"], tables.batch_keys(self._recipe), origins, self.corpus.rejects(results, links)
        )


def _draft(
    recipe: RegionTextRecipe, shared: SharedStages, splits: Sequence[_SplitStages], results: Results
) -> CacheSpec:
    (tokenizer,), counts = results[TOKENIZER], {split.name: results[split.links.name][0].facts for split in splits}
    settings = ("max_length", "max_img_seq_length", "img_feature_dim", "feature_dtype", "use_b")
    info = tokenizer.facts | {name: getattr(recipe, name) for name in settings}
    info |= {f"num_{key}": {name: own[key] for name, own in counts.items()} for key in ("pictures", "questions")}
    parts = {name: blobs for split in splits for name, blobs in split.tables(results).items()}
    parts[tables.FEATURE_TABLE] = blobs_named(results[FEATURES], "boxes")
    parts[tables.LABEL_TABLE] = blobs_named(results[BATCH_LABELS], "rows")
    said = [note for split in splits for note in split.notes(results)]
    said += notes.file_notes(shared.files, results[ROWS])
    for name, own in counts.items():
        if recipe.use_b and own["without_b"]:
            said.append(
                f"split `{name}` has {counted(own['without_b'], 'row')} without tags or answer, and so no text b"
            )
    return CacheSpec(
        info,
        {split.name: split.draft(results) for split in splits},
        parts,
        tokenizer.blobs,
        list(dict.fromkeys(said)),
        augment_info={"num_contrast_classes": recipe.augment.contrast_classes(recipe.use_b)},
    )
