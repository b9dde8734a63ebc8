"""What a report says and shows of a region_text cache."""

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Shown, masked_text
from batchmill.kinds.region_text.tables import FEATURE_TABLE, LABEL_TABLE, links_table
from batchmill.loading.request import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info, links = contents.manifest.info, contents.table(links_table(split)).take(positions)
    a = contents.table(split).take(positions, only="tokens")["tokens"]
    b = contents.table(LABEL_TABLE).take(links["b"].astype(np.int64))["tokens"]
    _, boxes = contents.table(FEATURE_TABLE).extents("boxes", links["features"].astype(np.int64))
    framed = a.lengths + 2 + b.lengths + (b.lengths > 0)
    sizes = {
        "tokens in a sample": Sizes(np.minimum(framed, info["max_length"]), info["max_length"]),
        "boxes in a picture": Sizes(boxes, info["max_img_seq_length"]),
    }
    tokens = np.concatenate([a.values, b.values], dtype=np.int64)
    return Measures([a, b, links["features"]], sizes, tokens=tokens, unknown_id=unknown_id(contents.tokenizer))


def show(contents: KindContents, batch: Batch) -> Shown:
    length = contents.manifest.info["max_length"]
    tokens, boxes = (int(side.sum()) for side in batch["input_mask"][0].tensor_split([length]))
    ids, targets = (batch[key][0, :tokens].tolist() for key in ("input_ids", "lm_label_ids"))
    pair = "a true pair" if not batch["is_next"][0] else "a text is replaced"
    return {
        "picture": f"{batch['img_id'][0]}: {batch['width'][0]} x {batch['height'][0]} pixels, {boxes} boxes",
        "text": masked_text(contents.tokenizer.decode, ids, targets),
        "pair": f"{pair} (is_next {batch['is_next'][0]}, is_img_match {batch['is_img_match'][0]})",
    }
