"""`cache.encode` and `cache.decode`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from batchmill.errors import InputError
from batchmill.kind import KindContents
from batchmill.kind.prediction import blaming, cells_of_rows, decoded_texts, padded_rows
from batchmill.kinds.text_pairs.collation import collate
from batchmill.kinds.text_pairs.recipe import TextPairsRecipe
from batchmill.kinds.text_pairs.tokenizer import FRAMES_FILE, Frames
from batchmill.kinds.text_pairs.tokenizing import Layout, encode_samples, sample_of
from batchmill.loading.served import Batch
from batchmill.ops.outputs import as_tensor
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import Cell, is_empty


def encode(contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    """Through the functions that a build uses. The batch has labels if any row has a target."""
    recipe, info = contents.recipe, contents.manifest.info
    assert isinstance(recipe, TextPairsRecipe)
    targets = [recipe.target_column] if recipe.target_column else []
    needed = list(recipe.inputs.values())
    all_cells = cells_of_rows(rows, Asked([*needed, *targets]), needed)

    has_target = any(not is_empty(cells.get(column)) for cells in all_cells for column in targets)
    layout = Layout.of(recipe, info, Frames.read(contents.read(FRAMES_FILE)), has_target)
    backend = contents.tokenizer_backend()
    no_targets: dict[str, Cell] = dict.fromkeys(targets)
    samples = []
    for index, cells in enumerate(all_cells):
        with blaming(index):
            samples.append(sample_of(no_targets | cells, layout, backend))
    columns = encode_samples(samples, layout, backend).columns
    return collate(padded_rows(columns, device), info)


def decode(contents: KindContents, output: Any) -> list[str]:
    """Generated ids, labels, logits or a batch's `input_ids`, as texts."""
    values = getattr(output, "sequences", output)
    if contents.manifest.info["task"] == "embedding" and as_tensor(values).is_floating_point():
        raise InputError("embeddings cannot be turned back into text. Decode ids, such as an input's `input_ids`.")
    return decoded_texts(contents.tokenizer, values)
