"""The notes that a build prints about a split's labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import LISTED, counted, quoted
from batchmill.kinds.image_text import tables
from batchmill.pipeline.store import Blob
from batchmill.recipe.settings import TRAIN
from batchmill.tabular.cells import listed


def label_ids(parts: Sequence[Blob]) -> Array:
    """Each sample's class, or all the answers of each VQA sample."""
    views = (part.view() for part in parts)
    return np.concatenate([rows["label"] if "label" in rows else rows["labels"].values for rows in views])


def label_notes(task: str, split: str, labels: Array, names: Sequence[str]) -> Iterator[str]:
    """What is likely a mistake in the labels of the samples that a split keeps."""
    if unlabelled := int((labels == tables.NO_LABEL).sum()):
        yield f"split `{split}`: no label, so the label {tables.NO_LABEL}, for {counted(unlabelled, 'sample')}"
    counts = np.bincount(labels[labels != tables.NO_LABEL].astype(np.int64), minlength=len(names))
    used = np.flatnonzero(counts)
    if len(used) == 1 and (split == TRAIN or counts.sum() > 1):
        noun = "answer" if task == "vqav2" else "class"
        yield f"split `{split}` has only one {noun}, {quoted(names[used[0]])}"
    if split == TRAIN and not counts.all():
        lacking = sorted(names[label] for label in np.flatnonzero(counts == 0).tolist())
        yield f"`train` lacks samples for {len(lacking):,} of the {len(names):,} labels: {listed(lacking, LISTED)}"
