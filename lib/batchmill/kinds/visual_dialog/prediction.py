"""`cache.decode`: a model's output as texts."""

from typing import Any

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.errors import InputError
from batchmill.ops.outputs import as_tensor, named


def decode(contents: Contents, output: object) -> Any:
    """A text for each row of ids, up to its first END, in lists nested like the leading dimensions."""
    ids = as_tensor(output)
    words = contents.vocab["word"]
    if ids.is_floating_point() and ids.ndim > 1 and ids.shape[-1] == len(words):
        ids = ids.argmax(-1)
    if ids.is_floating_point() or not ids.ndim:
        given = f"{ids.dtype} {list(ids.shape)}"
        raise InputError(f"`output` should be ids [..., W] or scores [..., W, {len(words)}], not {given}")
    ids = ids.long()
    info = contents.manifest.info
    is_before_end = (ids == info["end_token_id"]).cumsum(-1) == 0
    is_word = is_before_end & (ids != 0) & (ids != info["start_token_id"])
    texts = np.empty(ids.shape[:-1], object)
    for place in np.ndindex(texts.shape):
        texts[place] = " ".join(named(ids[place][is_word[place]], words))
    return texts.tolist()
