"""The stages of a visual_dialog build, and what the cache takes from them."""

from collections.abc import Sequence
from functools import partial

from batchmill.errors import InputError
from batchmill.kinds.visual_dialog.preprocessed_stages import preprocessed_stages
from batchmill.kinds.visual_dialog.raw_stages import raw_stages
from batchmill.kinds.visual_dialog.recipe import COUNTING_KEYS, VisualDialogRecipe
from batchmill.kinds.visual_dialog.split_stages import SplitStages
from batchmill.kinds.visual_dialog.tables import ROUNDS, SWITCHES
from batchmill.kinds.visual_dialog.vocab import VOCAB
from batchmill.pipeline.stage import CacheSpec, Plan, Results
from batchmill.sources.hdf5 import is_hdf5
from batchmill.sources.inputs import Inputs


def plan(recipe: VisualDialogRecipe, inputs: Inputs) -> Plan:
    by_format = {is_hdf5(split.dialogs): split.dialogs for split in recipe.splits.values()}
    if len(by_format) > 1:
        raise InputError(f"{by_format[True]} is HDF5, and {by_format[False]} is not. All splits need the same format.")
    stages, ways = (preprocessed_stages if True in by_format else raw_stages)(recipe, inputs)
    splits = [SplitStages(name, recipe, way, inputs) for name, way in ways.items()]
    return Plan([*stages, *(stage for split in splits for stage in split.stages())], partial(_draft, recipe, splits))


def _draft(recipe: VisualDialogRecipe, splits: Sequence[SplitStages], results: Results) -> CacheSpec:
    (vocab,) = results[VOCAB]
    words = vocab.facts["words"]
    info = {"vocab_size": words + 3, "start_token_id": words + 1, "end_token_id": words + 2, "num_rounds": ROUNDS}
    info["num_options"] = {split.name: split.option_count(results) for split in splits}
    info |= {switch: getattr(recipe, switch) for switch in SWITCHES.values()}
    notes = [note for split in splits for note in split.notes(results)]
    if recipe.vocab:
        unused = [key for key in COUNTING_KEYS if key in recipe.model_fields_set]
        notes += [f"`{key}` has no effect, since `vocab` gives the words" for key in unused]
    tables = {name: blobs for split in splits for name, blobs in split.tables(results).items()}
    return CacheSpec(info, {split.name: split.draft(results) for split in splits}, tables, vocab.blobs, notes)
