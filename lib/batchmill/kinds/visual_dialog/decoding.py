"""Ids back to words."""

from typing import Any

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.errors import InputError
from batchmill.ops.outputs import as_tensor, named


def decode(contents: Contents, output: Any, _batch: object = None) -> Any:
    """A text for each row of ids, in lists nested like the leading dimensions. It ends at the first END."""
    ids, words = as_tensor(output), contents.vocab["word"]
    if ids.is_floating_point() and ids.ndim > 1 and ids.shape[-1] == len(words):
        ids = ids.argmax(-1)
    if ids.is_floating_point() or not ids.ndim:
        found = f"{ids.dtype} {list(ids.shape)}"
        raise InputError(f"`output` should be ids [..., W] or scores [..., W, {len(words)}], not {found}")
    start, end = len(words) - 2, len(words) - 1
    ids = ids.long()
    shown = ((ids == end).cumsum(-1) == 0) & (ids != 0) & (ids != start)
    texts = np.empty(ids.shape[:-1], object)
    for place in np.ndindex(texts.shape):
        texts[place] = " ".join(named(ids[place][shown[place]], words))
    return texts.tolist()
