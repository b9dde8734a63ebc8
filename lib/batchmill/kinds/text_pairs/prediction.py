"""`cache.encode` and `cache.decode`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from batchmill.columns.arrays import Ragged
from batchmill.columns.padding import Padded
from batchmill.errors import BadRow, InputError
from batchmill.kind import KindContents
from batchmill.kinds.text_pairs.collation import collate
from batchmill.kinds.text_pairs.recipe import TextPairsRecipe
from batchmill.kinds.text_pairs.tokenizer import FRAMES_FILE, Frames
from batchmill.kinds.text_pairs.tokenizing import Layout, encode_samples, sample_of
from batchmill.loading.served import Batch
from batchmill.ops.devices import to_device
from batchmill.ops.outputs import as_tensor, chosen_ids
from batchmill.tabular.asked import Asked, field_names
from batchmill.tabular.cells import is_empty, listed


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """Through the functions that a build uses. The batch has labels if any row has a target."""
    recipe, info = contents.recipe, contents.manifest.info
    assert isinstance(recipe, TextPairsRecipe)
    targets = [recipe.target_column] if recipe.target_column else []
    asked = Asked([*recipe.inputs.values(), *targets])
    all_cells = []
    for index, row in enumerate(rows):
        with _blaming(index):
            cells = asked.cells_of(row)
            if missing := [column for column in recipe.inputs.values() if column not in cells]:
                raise BadRow(f"has no column `{missing[0]}`; it has {listed(list(field_names(row, asked.columns)))}")
        all_cells.append({column: cells.get(column) for column in asked.columns})

    has_target = any(not is_empty(cells[column]) for cells in all_cells for column in targets)
    layout = Layout.of(recipe, info, Frames.read(contents.read(FRAMES_FILE)), has_target)
    backend = contents.tokenizer_backend()
    samples = []
    for index, cells in enumerate(all_cells):
        with _blaming(index):
            samples.append(sample_of(cells, layout, backend))
    columns = encode_samples(samples, layout, backend).columns
    padded = {name: Padded.of(column) if isinstance(column, Ragged) else column for name, column in columns.items()}
    return collate(to_device(padded, device), info)


@contextmanager
def _blaming(index: int) -> Iterator[None]:
    try:
        yield
    except BadRow as error:
        raise InputError(f"rows[{index}]: {error}") from None


def decode(contents: KindContents, output: Any) -> list[str]:
    """Generated ids, labels, logits or a batch's `input_ids`, as texts."""
    values = getattr(output, "sequences", output)
    if contents.manifest.info["task"] == "embedding" and as_tensor(values).is_floating_point():
        raise InputError("embeddings cannot be turned back into text. Decode ids, such as an input's `input_ids`.")
    ids = chosen_ids(values, "[B, L]", None)
    return [contents.tokenizer.decode(row[row >= 0], skip_special_tokens=True) for row in ids]
