"""The way in from raw JSON. A file is indexed and tokenized once, however many splits it serves."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from batchmill.cache.manifest import VOCAB_FILE
from batchmill.errors import InputError, counted
from batchmill.kinds.visual_dialog import tokenizing
from batchmill.kinds.visual_dialog.images import raw_images
from batchmill.kinds.visual_dialog.pieces import DialogStages, check_pieces
from batchmill.kinds.visual_dialog.raw_dialogs import first_option_count, select_dialogs
from batchmill.kinds.visual_dialog.raw_file import index_file
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.kinds.visual_dialog.tokenizing import Tokenized
from batchmill.kinds.visual_dialog.vocab import VOCAB, Counted, count_words, given_words
from batchmill.pipeline.stage import Results, Shard, Stage
from batchmill.pipeline.store import Blob, blobs_named
from batchmill.sources.inputs import Inputs
from batchmill.tokenizing.words import splitters

TOKENIZER = "tokenizer"
TEXT_PARTS = ("questions", "answers", "captions")


def raw_stages(recipe: VisualDialogRecipe, inputs: Inputs) -> tuple[list[Stage], dict[str, DialogStages]]:
    files: dict[Path, _File] = {}
    for name, split in recipe.splits.items():
        files.setdefault(split.dialogs, _File(name, split.dialogs, recipe, inputs))
    splits = {name: _Split(name, recipe, files[split.dialogs]) for name, split in recipe.splits.items()}
    counting = [splits[name] for name in recipe.vocab_splits or splits if not recipe.vocab]
    punkt = splitters.data_for(recipe.tokenizer)

    def vocab(results: Results) -> list[Shard]:
        if recipe.vocab:
            return [partial(given_words, params=inputs.file(recipe.vocab), needs_unknown=True)]
        texts = [split.counted(results) for split in counting]
        return [partial(count_words, splits=texts, threshold=recipe.word_count_threshold)]

    needs = [stage.name for split in counting for stage in (split.file.index, split.file.tokenize, split.index)]
    stages = [
        Stage(TOKENIZER, "tokenize", lambda _: [partial(tokenizing.save_punkt, data=punkt)]),
        *(file.index for file in files.values()),
        *(split.index for split in splits.values()),
        *(file.tokenize for file in files.values()),
        Stage(VOCAB, "vocab", vocab, list(dict.fromkeys(needs))),
        *(file.pools for file in files.values()),
        *(split.tokens for split in splits.values()),
    ]
    return stages, {name: split.way_in for name, split in splits.items()}


class _File:
    def __init__(self, name: str, path: Path, recipe: VisualDialogRecipe, inputs: Inputs) -> None:
        """Its stages are named for the first split that reads it."""
        self._recipe, libraries = recipe, splitters.LIBRARIES[recipe.tokenizer]
        self.index = Stage(
            f"index file {name}", "index", lambda _: [partial(index_file, file=inputs.file(path))], version=2
        )
        needs = [TOKENIZER, self.index.name]
        self.tokenize = Stage(f"tokenize {name}", "tokenize", self._tokenize_shards, needs, libraries=libraries)
        needs = [self.index.name, self.tokenize.name, VOCAB]
        self.pools = Stage(f"vocab pools {name}", "vocab", self._pool_shards, needs)

    def parts(self, results: Results, name: str) -> list[Blob]:
        blobs = results[self.index.name][0].blobs
        return [blobs[f"{name} {number}"] for number in range(sum(key.startswith(name) for key in blobs))]

    def tokenized(self, results: Results, name: str) -> list[Tokenized]:
        first = sum(len(self.parts(results, other)) for other in TEXT_PARTS[: TEXT_PARTS.index(name)])
        receipts = results[self.tokenize.name][first : first + len(self.parts(results, name))]
        return [Tokenized(receipt.blobs["ids"], receipt.blobs["spellings"]) for receipt in receipts]

    def _tokenize_shards(self, results: Results) -> list[Shard]:
        punkt = results[TOKENIZER][0].blobs["punkt"]
        tokenize = partial(tokenizing.tokenize_shard, name=self._recipe.tokenizer, punkt=punkt)
        return [partial(tokenize, texts=part) for name in TEXT_PARTS for part in self.parts(results, name)]

    def _pool_shards(self, results: Results) -> list[Shard]:
        questions, answers = (self.tokenized(results, name) for name in ("questions", "answers"))
        vocab, widths = results[VOCAB][0].blobs[VOCAB_FILE], [self._recipe.max_ques_len, self._recipe.max_ans_len]
        return [partial(tokenizing.number_pools, questions=questions, answers=answers, vocab=vocab, widths=widths)]


class _Split:
    def __init__(self, name: str, recipe: VisualDialogRecipe, file: _File) -> None:
        self._name, self._recipe, self._split, self.file = name, recipe, recipe.splits[name], file
        self.index = Stage(f"index dialogs {name}", "index", self._index_shards, [file.index.name], check=self._check)
        needs = [file.index.name, file.tokenize.name, self.index.name, VOCAB, file.pools.name]
        self.tokens = Stage(f"vocab dialogs {name}", "vocab", self._token_shards, needs)
        self.way_in = DialogStages(
            self.index.name, self.tokens.name, file.pools.name, self._find_images, [file.index.name]
        )

    def counted(self, results: Results) -> Counted:
        pools = [self.file.tokenized(results, name) for name in ("questions", "answers")]
        dialogs = blobs_named(results[self.index.name], "dialogs")
        return Counted(pools[0], pools[1], self._captions(results) * self._recipe.count_captions, dialogs)

    def _cuts(self, results: Results) -> dict[int, slice]:
        """Of each of the file's parts that `rows` touches, the rows within it."""
        (start, stop), cuts, first = self._split.rows or (0, 2**63), {}, 0
        for number, part in enumerate(self.file.parts(results, "dialogs")):
            if start < first + part.rows and first < stop:
                cuts[number] = slice(max(start - first, 0), min(stop - first, part.rows))
            first += part.rows
        if not cuts:
            rows = f", and `rows` starts at {start:,}" * bool(start)
            raise InputError(
                f"split `{self._name}` is empty: {self._split.dialogs} has {counted(first, 'dialog')}{rows}"
            )
        return cuts

    def _captions(self, results: Results) -> list[Tokenized]:
        return list(map(self.file.tokenized(results, "captions").__getitem__, self._cuts(results)))

    def _index_shards(self, results: Results) -> Iterator[Shard]:
        dialogs, options = (self.file.parts(results, name) for name in ("dialogs", "options"))
        cuts = self._cuts(results)
        select = partial(select_dialogs, option_count=first_option_count([(dialogs[n], cuts[n]) for n in cuts]))
        for number, cut in cuts.items():
            yield partial(select, dialogs=dialogs[number], options=options[number], start=cut.start, stop=cut.stop)

    def _check(self, results: Results) -> None:
        check_pieces(self._name, self._split, results[self.index.name], self._recipe.max_bad_rows)

    def _token_shards(self, results: Results) -> Iterator[Shard]:
        pools, vocab = results[self.file.pools.name][0].blobs, results[VOCAB][0].blobs[VOCAB_FILE]
        number = partial(tokenizing.number_dialogs, ques=pools["ques"], ans=pools["ans"], vocab=vocab)
        for piece, captions in zip(results[self.index.name], self._captions(results), strict=True):
            yield partial(number, dialogs=piece.blobs["dialogs"], captions=captions, width=self._recipe.max_cap_len)

    def _find_images(self, results: Results) -> Shard:
        facts = results[self.file.index.name][0].facts
        prefix = ""  # v1.0 train mixes two COCO folders
        if facts["version"] in ("0.5", "0.9"):
            prefix = "{0}/COCO_{0}_".format("val2014" if self._name == "test" else "train2014")
        elif facts["split"] in ("val2018", "test2018"):
            prefix = "VisualDialog_{0}/VisualDialog_{0}_".format(facts["split"])
        return partial(raw_images, name_prefix=prefix)
