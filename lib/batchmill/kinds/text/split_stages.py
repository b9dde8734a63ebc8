"""One split's tokenize and batch stages."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from batchmill import hub_tokenizer
from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import InputError, quoted
from batchmill.kinds.text import lexicon, tokenized
from batchmill.kinds.text.batch_step import SampleRun, batch_shard
from batchmill.kinds.text.frames import Framing, HubFrame, WordFrame
from batchmill.kinds.text.hub import Traits
from batchmill.kinds.text.parts import Slice, cut_parts
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import Roles
from batchmill.kinds.text.tokenizing import HubUse, tokenize_shard
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import LocatedBlob, Results, Shard, Stage
from batchmill.tabular.cells import listed
from batchmill.tabular.stages import TableIndex
from batchmill.words import splitters

TOKENIZER = "tokenizer"
SAMPLE_BYTES, PAD_BYTES = 16, 4  # what a sample and a stored pad weigh, beside the bytes of text


def traits_of(recipe: TextRecipe, results: Results) -> Traits | None:
    return Traits(**results[TOKENIZER][0].facts) if recipe.from_hub else None


class SplitStages:
    def __init__(self, name: str, recipe: TextRecipe, index: TableIndex, vocab_stage: str | None) -> None:
        self.name, self.index = name, index
        self.tokenize, self.batch = f"tokenize {name}", f"batch {name}"
        self._recipe, self._vocab_stage = recipe, vocab_stage
        self._parts: list[list[Slice]] = []  # known once the batch stage has listed its shards

    def tokenize_stage(self, index_stages: Sequence[str], check_indexes: Callable[[Results], None]) -> Stage:
        def shards(results: Results) -> Iterator[Shard]:
            check_indexes(results)
            return self._tokenize_shards(results)

        libraries = ["tokenizers"] if self._recipe.from_hub else splitters.LIBRARIES[self._recipe.splitter]
        libraries = libraries + ["ftfy"] * self._recipe.fix_unicode
        needs = [TOKENIZER, *index_stages]
        return Stage(self.tokenize, "tokenize", shards, needs, libraries=libraries, check=self._check_rows)

    def batch_stage(self) -> Stage:
        needs = [TOKENIZER, self.index.stage.name, self.tokenize, *filter(None, [self._vocab_stage])]
        return Stage(self.batch, "batch", self._batch_shards, needs, version=2, check=self._check_labels)

    def rejects(self, results: Results) -> list[LocatedBlob]:
        shards = zip(results[self.tokenize], self.index.chunks(results, self.name), strict=True)
        return [LocatedBlob(receipt.blobs["rejects"], [chunk.source]) for receipt, chunk in shards]

    def origins(self, results: Results) -> list[LocatedBlob]:
        chunks = self.index.chunks(results, self.name)
        return [
            LocatedBlob(receipt.blobs["origins"], [chunks[piece.shard].source for piece in part])
            for receipt, part in zip(results[self.batch], self._parts, strict=True)
        ]

    def _tokenize_shards(self, results: Results) -> Iterator[Shard]:
        recipe, traits = self._recipe, traits_of(self._recipe, results)
        roles = Roles.of(recipe, self.index.has_optional(results))
        for chunk in self.index.chunks(results, self.name):
            yield partial(
                tokenize_shard,
                chunk=chunk.blob,
                wanted=self.index.wanted,
                roles=roles,
                tokenizer=results[TOKENIZER][0].blobs[hub_tokenizer.BACKEND_FILE if traits else lexicon.FILE],
                hub_use=HubUse.of(recipe.task, traits, HubFrame.of(recipe, traits)) if traits else None,
            )

    def _check_rows(self, results: Results) -> None:
        kept = sum(receipt.blobs[tokenized.SAMPLES].rows for receipt in results[self.tokenize])
        check_bad_rows(self.name, kept, self.rejects(results), self._recipe.max_bad_rows)
        if not kept and len(self.index.splits) > 1:
            raise InputError(f"split `{self.name}` gets no row. Change `fraction` or `group_by`, or add rows.")
        if not kept:
            raise InputError(f"split `{self.name}` has only empty documents.")

    def _batch_shards(self, results: Results) -> Iterator[Shard]:
        framing, shards = Framing.of(self._recipe, traits_of(self._recipe, results)), results[self.tokenize]
        vocab = results[self._vocab_stage][0].blobs[VOCAB_FILE] if self._vocab_stage else None
        pads = sum(framing.frame.shortest) if isinstance(framing.frame, WordFrame) else 0
        self._parts = cut_parts([shard.blobs["sizes"] for shard in shards], SAMPLE_BYTES + PAD_BYTES * pads)
        for part in self._parts:
            blobs = [(shards[piece.shard].blobs, piece) for piece in part]
            pieces = [
                SampleRun(tokenized.blobs_of(own), own["places"], piece.start, piece.stop) for own, piece in blobs
            ]
            yield partial(batch_shard, pieces=pieces, framing=framing, vocab=vocab)

    def _check_labels(self, results: Results) -> None:
        for receipt, part in zip(results[self.batch], self._parts, strict=True):
            if "unknown_label" in receipt.facts and self._vocab_stage:
                label, piece, number = receipt.facts["unknown_label"]
                source = self.index.chunks(results, self.name)[part[piece].shard].source
                known = listed(results[self._vocab_stage][0].facts["labels"], 10) or "none"
                raise InputError(
                    f"{source.file}, {source.unit} {source.offset + number}: the label {quoted(label)} is not among "
                    f"the labels ({known}). Correct it, or list every label in `labels`."
                )
