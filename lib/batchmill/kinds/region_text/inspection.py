"""What a report says and shows of a region_text cache."""

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.kind import KindContents
from batchmill.kind.measures import Measures, Sizes, unknown_id
from batchmill.kind.shown import Shown, masked_text
from batchmill.kinds.region_text.tables import FEATURE_TABLE, LABEL_TABLE, Info, links_table
from batchmill.loading.served import Batch


def measure(contents: KindContents, split: str, positions: Array) -> Measures:
    info = Info.of(contents)
    links = contents.table(links_table(split)).take(positions)
    a = contents.table(split).take(positions, only="tokens")["tokens"]
    b = contents.table(LABEL_TABLE).take(links["b"].astype(np.int64))["tokens"]
    box_counts = contents.table(FEATURE_TABLE).lengths("boxes", links["features"].astype(np.int64))
    special_tokens = np.where(b.lengths > 0, 3, 2)  # [CLS], and a [SEP] after each text
    lengths = np.minimum(a.lengths + b.lengths + special_tokens, info.max_length)
    sizes = {
        "tokens in a sample": Sizes(lengths, info.max_length),
        "boxes in a picture": Sizes(box_counts, info.max_img_seq_length),
    }
    tokens = np.concatenate([a.values, b.values], dtype=np.int64)
    return Measures([a, b, links["features"]], sizes, tokens=tokens, unknown_id=unknown_id(contents.tokenizer))


def show(contents: KindContents, batch: Batch) -> Shown:
    sample = {key: values[0] for key, values in batch.items()}
    max_length = Info.of(contents).max_length
    tokens = int(sample["input_mask"][:max_length].sum())
    boxes = int(sample["input_mask"][max_length:].sum())
    ids = sample["input_ids"][:tokens].tolist()
    targets = sample["lm_label_ids"][:tokens].tolist()
    pair = "a text is replaced" if sample["is_next"] else "a true pair"
    return {
        "picture": f"{sample['img_id']}: {sample['width']} x {sample['height']} pixels, {boxes} boxes",
        "text": masked_text(contents.tokenizer.decode, ids, targets),
        "pair": f"{pair} (is_next {sample['is_next']}, is_img_match {sample['is_img_match']})",
    }
