"""New rows to a batch, through the functions that a build uses."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from batchmill.columns.arrays import Ragged
from batchmill.columns.padding import Padded
from batchmill.errors import BadRow, InputError, quoted
from batchmill.kind import KindContents
from batchmill.kinds.text import lexicon, tokenized
from batchmill.kinds.text.collation import collate
from batchmill.kinds.text.frames import Framing
from batchmill.kinds.text.framing import UnknownLabel, frame
from batchmill.kinds.text.hub import Traits
from batchmill.kinds.text.packing import pack
from batchmill.kinds.text.reading import roles_of_new_rows
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.kinds.text.samples import Roles, Sample, sample_of
from batchmill.kinds.text.tokenizing import HubUse, by_hub, by_words
from batchmill.loading.device_tables import DeviceTables
from batchmill.loading.request import Batch, Request
from batchmill.ops.devices import to_device, to_host
from batchmill.tabular.cells import Cell, cells_of, listed, without_half_characters


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """Rows have the columns of the recipe. The batch has targets if any row has one."""
    recipe = contents.recipe
    assert isinstance(recipe, TextRecipe)
    roles, samples = _samples(recipe, contents.manifest.info, rows)
    traits = Traits.of(contents.tokenizer) if recipe.from_hub else None
    if traits:
        backend = contents.tokenizer_backend()
        outcome = by_hub(samples, roles, backend, HubUse.of(recipe, traits))
    else:
        outcome = by_words(samples, roles, lexicon.load(contents.read(lexicon.FILE)))
    found, faults = outcome.tokenized, outcome.faults
    if recipe.task == "lm":
        faults = dict.fromkeys(np.flatnonzero(found.columns["piece 0"].lengths == 0).tolist(), "has no token") | faults
    if faults:
        raise InputError(f"rows[{min(faults)}]: {faults[min(faults)]}")
    try:
        framed, _ = frame(tokenized.join([found]), Framing.of(recipe, traits), contents.vocab, device)
    except UnknownLabel as unknown:
        sample, _, label = unknown.args
        raise InputError(f"rows[{sample}]: the label {quoted(label)} is not among the labels") from None
    if recipe.pack:
        framed, _ = pack(framed, contents.manifest.info["max_length"])
    stored = {name: Padded.of(rows) if isinstance(rows, Ragged) else rows for name, rows in to_host(framed).items()}
    return collate(
        Request(DeviceTables(contents, device), "", np.arange(len(samples)), to_device(stored, device), None, 0, 0)
    )


def _samples(
    recipe: TextRecipe, info: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]
) -> tuple[Roles, list[Sample]]:
    needed = Roles.of(recipe, with_targets=False).columns
    wanted, index = [*needed, *recipe.targets], 0
    try:
        read: list[dict[str, Cell]] = []
        for index, row in enumerate(rows):  # noqa: B007 (a fault names it)
            mended = without_half_characters(row, list(recipe.inputs.values())) if recipe.fix_unicode else row
            cells = cells_of(mended, wanted)
            if missing := [column for column in needed if column not in cells]:
                raise BadRow(f"has no column `{missing[0]}`; it has {listed(list(map(str, row)))}")
            read.append(dict.fromkeys(wanted) | cells)
        roles = roles_of_new_rows(recipe, read, info["labels"] or (), info.get("class_names", ()))
        samples = []
        for index, cells in enumerate(read):  # noqa: B007
            samples.append(sample_of(cells, roles))
    except BadRow as error:
        raise InputError(f"rows[{index}]: {error}") from None
    return roles, samples
