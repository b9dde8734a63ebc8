"""The stages that read the dialogs of preprocessed HDF5."""

from functools import cached_property, partial
from pathlib import Path

from batchmill.errors import InputError
from batchmill.kinds.visual_dialog import images, preprocessed
from batchmill.kinds.visual_dialog.dialog_stages import DialogStages, Reading, given_vocab, piece_ledger
from batchmill.kinds.visual_dialog.recipe import RAW_KEYS, VisualDialogRecipe
from batchmill.kinds.visual_dialog.vocab import VocabFacts
from batchmill.pipeline import handles
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.stage import Results, Shard
from batchmill.sources.inputs import Inputs


def read_preprocessed(recipe: VisualDialogRecipe, inputs: Inputs) -> Reading:
    file = next(iter(recipe.splits.values())).dialogs
    if recipe.vocab is None:
        raise InputError(f"{file} is preprocessed HDF5, so the recipe needs `vocab`: the params JSON made with it")
    raw_keys = [key for key in RAW_KEYS if key in recipe.model_fields_set]
    if any(split.rows for split in recipe.splits.values()):
        raw_keys.append("rows")
    if raw_keys:
        listed = ", ".join(f"`{key}`" for key in raw_keys)
        raise InputError(f"{file} is preprocessed HDF5, and only raw JSON takes {listed}. Correct the recipe.")

    vocab = given_vocab(recipe.vocab, inputs, needs_unknown=False)
    by_split = {name: _PreprocessedSplit(name, recipe, inputs, recipe.vocab, vocab).stages for name in recipe.splits}
    split_stages = [stage for dialogs in by_split.values() for stage in (dialogs.index, dialogs.pool)]
    return Reading([vocab, *split_stages], vocab, by_split)


class _PreprocessedSplit:
    """The file holds word ids already, so one stage gives both the pieces and their tokens."""

    def __init__(
        self, name: str, recipe: VisualDialogRecipe, inputs: Inputs, params: Path, vocab: Handle[VocabFacts]
    ) -> None:
        self._name = name
        self._recipe = recipe
        self._split = recipe.splits[name]
        self._inputs = inputs
        self._params = params
        file = handles.later(lambda _: inputs.file(self._split.dialogs))
        words = vocab.only_fact(lambda facts: preprocessed.Words(facts.words, params.name))
        layout = handles.later(lambda _: self._layout)
        index = handles.each(
            f"index dialogs {name}",
            "index",
            preprocessed.read_dialogs,
            file=file,
            layout=layout,
            words=words,
            start=handles.for_each(lambda _: [piece.start for piece in self._layout.pieces()]),
            stop=handles.for_each(lambda _: [piece.stop for piece in self._layout.pieces()]),
            check=self._check,
        )
        pool = handles.each(
            f"index pool {name}", "index", preprocessed.read_pool, file=file, layout=layout, words=words
        )
        self.stages = DialogStages(index=index, tokens=index, pool=pool, image_shard=self._image_shard)

    @cached_property
    def _layout(self) -> preprocessed.Layout:
        return preprocessed.read_layout(self._inputs.file(self._split.dialogs), self._name)

    def _check(self, results: Results) -> None:
        piece_ledger(self._name, self._split, self.stages.index, results).check(self._recipe.max_bad_rows)

    def _image_shard(self, _: Results) -> Shard:
        file = self._inputs.file(self._split.dialogs)
        return partial(images.listed_images, file=file, params=self._inputs.file(self._params), name=self._params.name)
