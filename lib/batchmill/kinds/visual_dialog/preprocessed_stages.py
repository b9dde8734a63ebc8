"""The way in from preprocessed HDF5."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from batchmill.errors import InputError
from batchmill.kinds.visual_dialog.images import listed_images
from batchmill.kinds.visual_dialog.pieces import DialogStages, check_pieces
from batchmill.kinds.visual_dialog.preprocessed import Words, read_dialogs, read_layout, read_pool
from batchmill.kinds.visual_dialog.recipe import RAW_KEYS, VisualDialogRecipe
from batchmill.kinds.visual_dialog.vocab import VOCAB, given_words
from batchmill.pipeline.stage import Facts, Results, Shard, Stage
from batchmill.sources.inputs import Inputs

PIECE_BYTES = 16 << 20


def preprocessed_stages(recipe: VisualDialogRecipe, inputs: Inputs) -> tuple[list[Stage], dict[str, DialogStages]]:
    file = next(iter(recipe.splits.values())).dialogs
    if (params := recipe.vocab) is None:
        raise InputError(f"{file} is preprocessed HDF5, so the recipe needs `vocab`: the params JSON made with it")
    keys = [key for key in RAW_KEYS if key in recipe.model_fields_set]
    if keys := keys + ["rows"] * any(split.rows for split in recipe.splits.values()):
        listed = ", ".join(f"`{key}`" for key in keys)
        raise InputError(f"{file} is preprocessed HDF5, and only raw JSON takes {listed}. Correct the recipe.")

    stages = [Stage(VOCAB, "vocab", lambda _: [partial(given_words, params=inputs.file(params), needs_unknown=False)])]
    ways = {}
    for name in recipe.splits:
        own, ways[name] = _split_stages(name, recipe, params, inputs)
        stages += own
    return stages, ways


def _split_stages(
    name: str, recipe: VisualDialogRecipe, params: Path, inputs: Inputs
) -> tuple[list[Stage], DialogStages]:
    split, index = recipe.splits[name], f"index dialogs {name}"

    def reading(function: Callable[..., Facts], results: Results) -> Shard:
        file, words = inputs.file(split.dialogs), Words(results[VOCAB][0].facts["words"], params.name)
        return partial(function, file=file, layout=read_layout(file, name), words=words)

    def pieces(results: Results) -> Iterator[Shard]:
        layout = (read := reading(read_dialogs, results)).keywords["layout"]
        for start in range(0, layout.dialogs, size := PIECE_BYTES // layout.dialog_bytes + 1):
            yield partial(read, start=start, stop=min(start + size, layout.dialogs))

    def check(results: Results) -> None:
        check_pieces(name, split, results[index], recipe.max_bad_rows)

    def find_images(_: Results) -> Shard:
        return partial(listed_images, file=inputs.file(split.dialogs), params=inputs.file(params), name=params.name)

    pool = Stage(f"index pool {name}", "index", lambda results: [reading(read_pool, results)], [VOCAB])
    return [Stage(index, "index", pieces, [VOCAB], check=check), pool], DialogStages(
        index, index, pool.name, find_images
    )
