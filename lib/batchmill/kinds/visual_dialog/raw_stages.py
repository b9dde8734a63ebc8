"""The stages that read, tokenize and number the dialogs of raw JSON."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.kinds.visual_dialog import images, indexing, raw_file, tokenizing
from batchmill.kinds.visual_dialog.dialog_stages import DialogStages, Reading, given_vocab, piece_ledger
from batchmill.kinds.visual_dialog.indexing import PieceFacts
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.kinds.visual_dialog.tokenizing import Tokenized
from batchmill.kinds.visual_dialog.vocab import (
    PoolWidths,
    SplitTexts,
    VocabFacts,
    count_words,
    number_dialogs,
    number_pools,
)
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.stage import Results, Shard, Stage
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Inputs
from batchmill.tokenizing.words import splitters


def read_raw(recipe: VisualDialogRecipe, inputs: Inputs) -> Reading:
    tokenizer = handles.each("tokenizer", "tokenize", tokenizing.save_punkt, data=splitters.data_for(recipe.tokenizer))
    files: dict[Path, _RawFile] = {}
    for name, split in recipe.splits.items():
        if split.dialogs not in files:
            files[split.dialogs] = _RawFile(name, recipe, inputs, tokenizer)
    splits = {name: _RawSplit(name, recipe, files[split.dialogs]) for name, split in recipe.splits.items()}
    if recipe.vocab:
        vocab = given_vocab(recipe.vocab, inputs, needs_unknown=True)
    else:
        vocab = _counted_vocab([splits[name] for name in recipe.vocab_splits or splits], recipe.word_count_threshold)
    pools = {file: file.pools_stage(vocab) for file in files.values()}
    by_split = {name: split.dialog_stages(vocab, pools[split.file]) for name, split in splits.items()}
    stages: list[Stage] = [
        tokenizer,
        *(file.index for file in files.values()),
        *(split.index for split in splits.values()),
        *(file.tokenize for file in files.values()),
        vocab,
        *pools.values(),
        *(dialogs.tokens for dialogs in by_split.values()),
    ]
    return Reading(stages, vocab, by_split)


def _counted_vocab(splits: Sequence["_RawSplit"], threshold: int) -> Handle[VocabFacts]:
    needs = [stage for split in splits for stage in (split.file.index, split.file.tokenize, split.index)]
    texts = handles.later(lambda results: [split.texts_to_count(results) for split in splits], *needs)
    return handles.each("vocab", "vocab", count_words, splits=texts, threshold=threshold)


class _RawFile:
    """A file is indexed and tokenized once, however many splits it serves. Its stages are named for the first."""

    def __init__(self, first_split: str, recipe: VisualDialogRecipe, inputs: Inputs, tokenizer: Handle[None]) -> None:
        self._name = first_split
        self._recipe = recipe
        file = handles.later(lambda _: inputs.file(recipe.splits[first_split].dialogs))
        self.index = handles.each(f"index file {first_split}", "index", raw_file.index_file, file=file, version=2)
        self.tokenize = handles.each(
            f"tokenize {first_split}",
            "tokenize",
            tokenizing.tokenize_shard,
            name=recipe.tokenizer,
            punkt=tokenizer.only_blob("punkt"),
            texts=handles.for_each(self._text_parts, self.index),
            version=2,
            libraries=splitters.LIBRARIES[recipe.tokenizer],
        )

    def pools_stage(self, vocab: Handle[VocabFacts]) -> Handle[None]:
        return handles.each(
            f"vocab pools {self._name}",
            "vocab",
            number_pools,
            questions=handles.later(lambda results: self.tokenized(results, "questions"), self.index, self.tokenize),
            answers=handles.later(lambda results: self.tokenized(results, "answers"), self.index, self.tokenize),
            vocab=vocab.only_blob(VOCAB_FILE),
            widths=PoolWidths(self._recipe.max_ques_len, self._recipe.max_ans_len),
            version=2,
        )

    def parts(self, results: Results, name: str) -> list[Blob]:
        return self.index.only(results).numbered(name)

    def tokenized(self, results: Results, group: str) -> list[Tokenized]:
        """The parts of one of `TEXT_GROUPS`, whose shards follow those of the groups before it."""
        earlier_groups = raw_file.TEXT_GROUPS[: raw_file.TEXT_GROUPS.index(group)]
        start = sum(len(self.parts(results, earlier)) for earlier in earlier_groups)
        stop = start + len(self.parts(results, group))
        ids = self.tokenize.blobs(results, "ids")[start:stop]
        spellings = self.tokenize.blobs(results, "spellings")[start:stop]
        return list(map(Tokenized, ids, spellings))

    def _text_parts(self, results: Results) -> list[Blob]:
        return [part for group in raw_file.TEXT_GROUPS for part in self.parts(results, group)]


class _RawSplit:
    """A split's share of a raw file."""

    def __init__(self, name: str, recipe: VisualDialogRecipe, file: _RawFile) -> None:
        self.file = file
        self._name = name
        self._recipe = recipe
        self._split = recipe.splits[name]
        self.index = handles.listed(
            f"index dialogs {name}", "index", self._shards, facts=PieceFacts, needs=[file.index], check=self._check
        )

    def dialog_stages(self, vocab: Handle[VocabFacts], pools: Handle[None]) -> DialogStages:
        tokens = handles.each(
            f"vocab dialogs {self._name}",
            "vocab",
            number_dialogs,
            captions=handles.for_each(self._captions, self.file.index, self.file.tokenize),
            dialogs=self.index.each_blob("dialogs"),
            vocab=vocab.only_blob(VOCAB_FILE),
            ques=pools.only_blob("ques"),
            ans=pools.only_blob("ans"),
            width=self._recipe.max_cap_len,
            version=2,
        )
        return DialogStages(self.index, tokens, pools, self._image_shard, image_needs=[self.file.index])

    def texts_to_count(self, results: Results) -> SplitTexts:
        return SplitTexts(
            questions=self.file.tokenized(results, "questions"),
            answers=self.file.tokenized(results, "answers"),
            captions=self._captions(results) if self._recipe.count_captions else [],
            dialogs=self.index.blobs(results, "dialogs"),
        )

    def _cuts(self, results: Results) -> list[indexing.Cut]:
        return indexing.cuts_of(self._name, self._split, self.file.parts(results, "dialogs"))

    def _captions(self, results: Results) -> list[Tokenized]:
        captions = self.file.tokenized(results, "captions")
        return [captions[cut.part] for cut in self._cuts(results)]

    def _shards(self, results: Results) -> Iterator[Shard]:
        dialogs = self.file.parts(results, "dialogs")
        options = self.file.parts(results, "options")
        cuts = self._cuts(results)
        select = partial(indexing.select_dialogs, option_count=indexing.first_option_count(dialogs, cuts))
        for cut in cuts:
            yield partial(select, dialogs=dialogs[cut.part], options=options[cut.part], start=cut.start, stop=cut.stop)

    def _check(self, results: Results) -> None:
        piece_ledger(self._name, self._split, self.index, results).check(self._recipe.max_bad_rows)

    def _image_shard(self, results: Results) -> Shard:
        prefix = raw_file.image_name_prefix(self.file.index.facts(results), self._name)
        return partial(images.raw_images, name_prefix=prefix)
