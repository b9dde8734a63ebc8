"""One split's tokenize and batch stages."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import InputError, quoted
from batchmill.kinds.text import lexicon, tokenized
from batchmill.kinds.text.batch_step import SampleRun, batch_shard
from batchmill.kinds.text.frames import Framing, WordFrame
from batchmill.kinds.text.hub import Traits
from batchmill.kinds.text.parts import Slice, cut_parts
from batchmill.kinds.text.reading import ColumnReading
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.tokenizing import HubUse, tokenize_shard
from batchmill.pipeline.rejects import check_bad_rows
from batchmill.pipeline.stage import LocatedBlob, Results, Shard, Stage
from batchmill.tabular.cells import listed
from batchmill.tabular.stages import TableIndex
from batchmill.tokenizing import hub_tokenizer
from batchmill.tokenizing.words import splitters

TOKENIZER = "tokenizer"
A_SENTENCE_A_ROW = "For tagging, a row holds a whole sentence; CoNLL files, which have a word a line, are not read."
SAMPLE_BYTES, PAD_BYTES = 16, 4  # what a sample and a stored pad weigh, beside the bytes of text


def traits_of(recipe: TextRecipe, results: Results) -> Traits | None:
    return Traits(**results[TOKENIZER][0].facts) if recipe.from_hub else None


class SplitStages:
    def __init__(self, name: str, recipe: TextRecipe, index: TableIndex, vocab_stage: str | None) -> None:
        self.name, self.index = name, index
        self.tokenize, self.batch = f"tokenize {name}", f"batch {name}"
        self._recipe, self._vocab_stage = recipe, vocab_stage
        self._parts: list[list[Slice]] = []  # known once the batch stage has listed its shards

    def tokenize_stage(self, needs: Sequence[str], reading_of: Callable[[Results], ColumnReading]) -> Stage:
        """`needs` are the stages that `reading_of` looks at."""

        def shards(results: Results) -> Iterator[Shard]:
            return self._tokenize_shards(results, reading_of(results))

        libraries = ["tokenizers"] if self._recipe.from_hub else splitters.LIBRARIES[self._recipe.splitter]
        if self._recipe.fix_unicode:
            libraries = [*libraries, "ftfy"]
        return Stage(self.tokenize, "tokenize", shards, [TOKENIZER, *needs], 2, libraries, self._check_rows)

    def batch_stage(self) -> Stage:
        needs = [TOKENIZER, self.index.stage.name, self.tokenize, *filter(None, [self._vocab_stage])]
        return Stage(self.batch, "batch", self._batch_shards, needs, version=3, check=self._check_labels)

    def counts(self, results: Results) -> Counter[str]:
        """Of all that a note may mention."""
        counts = Counter[str]()
        for receipt in results[self.tokenize]:
            counts.update(receipt.facts)
        for receipt in results[self.batch]:
            counts.update(receipt.facts["counts"])
        return counts

    def classes(self, results: Results) -> set[int]:
        """The ids of the labels that the split has."""
        return {label for receipt in results[self.batch] for label in receipt.facts["classes"]}

    def rejects(self, results: Results) -> list[LocatedBlob]:
        shards = zip(results[self.tokenize], self.index.chunks(results, self.name), strict=True)
        return [LocatedBlob(receipt.blobs["rejects"], [chunk.source]) for receipt, chunk in shards]

    def origins(self, results: Results) -> list[LocatedBlob]:
        chunks = self.index.chunks(results, self.name)
        return [
            LocatedBlob(receipt.blobs["origins"], [chunks[piece.shard].source for piece in part])
            for receipt, part in zip(results[self.batch], self._parts, strict=True)
        ]

    def _tokenize_shards(self, results: Results, reading: ColumnReading) -> Iterator[Shard]:
        recipe, traits = self._recipe, traits_of(self._recipe, results)
        roles_in = functools.cache(partial(reading.roles, self.name))
        for chunk in self.index.chunks(results, self.name):
            yield partial(
                tokenize_shard,
                chunk=chunk.blob,
                wanted=self.index.wanted,
                roles=roles_in(chunk.source.file),
                tokenizer=results[TOKENIZER][0].blobs[hub_tokenizer.BACKEND_FILE if traits else lexicon.FILE],
                hub_use=HubUse.of(recipe, traits) if traits else None,
            )

    def _check_rows(self, results: Results) -> None:
        kept = sum(receipt.blobs[tokenized.SAMPLES].rows for receipt in results[self.tokenize])
        try:
            check_bad_rows(self.name, kept, self.rejects(results), self._recipe.max_bad_rows)
        except InputError as error:
            longer = kept - sum(receipt.facts.get("one_word", 0) for receipt in results[self.tokenize])
            if self._recipe.task == "tagging" and not longer:
                raise InputError(f"{error}\n{A_SENTENCE_A_ROW}") from None
            raise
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
                label, target, piece, number = receipt.facts["unknown_label"]
                source = self.index.chunks(results, self.name)[part[piece].shard].source
                known = listed(results[self._vocab_stage][0].facts["labels"], 10) or "none"
                raise InputError(
                    f"{source.file}, {source.unit} {source.offset + number}: the label {quoted(label)} is not among "
                    f"the labels ({known}). Correct it in `{self._recipe.targets[target]}`, list every label in "
                    "`labels`, or name it in `unlabelled`."
                )
