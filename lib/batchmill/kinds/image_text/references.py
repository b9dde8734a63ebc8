"""For scoring written captions: a split's distinct photos, and its own captions in COCO's format."""

import json
from pathlib import Path

import numpy as np

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.errors import InputError
from batchmill.kind import KindContents


def first_of_each_photo(contents: Contents, split: str) -> Array:
    """The position of each photo's first sample, in the split's order."""
    _, positions = np.unique(contents.table(split).column("image_id"), return_index=True)
    return np.sort(positions)


def write(contents: KindContents, split: str, path: Path) -> None:
    """The captions are decoded from their uncut tokens, since a cache keeps no text."""
    from batchmill.kinds.image_text.tables import export_table  # it needs Pillow, which importing the kind must not

    if "language_tokens" not in contents.split(split).batch_keys:
        raise InputError(f"BEiT-3 scores its captions against those of split `{split}`, which has none")
    table = contents.table(export_table(split))
    image_ids = table.column("image_id").tolist()
    rows = table.views("tokens", np.arange(len(table)))
    captions = contents.tokenizer.batch_decode([row.tolist() for row in rows], skip_special_tokens=True)
    annotations = [
        {"id": number, "image_id": image_id, "caption": caption}
        for number, (image_id, caption) in enumerate(zip(image_ids, captions, strict=True))
    ]
    images = [{"id": image_id} for image_id in dict.fromkeys(image_ids)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations}), "ascii")
