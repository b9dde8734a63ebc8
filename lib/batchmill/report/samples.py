"""One sample of a cache, for the report and for `batchmill show`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from batchmill.kind import KindContents
from batchmill.kind.shown import Picture, Piece, Shown
from batchmill.loading.arguments import sample_positions

if TYPE_CHECKING:
    pass


def show_sample(contents: KindContents, split: str, position: int, augment: bool) -> Shown:
    from batchmill.loading.request import Collator

    collator = Collator(contents, split, augment, 0, "cpu")
    batch = collator(sample_positions([position], split, collator.samples), 0)
    return contents.kind.show(contents, batch)


def as_text(value: str | Sequence[Piece] | Picture) -> str:
    if isinstance(value, Picture):
        return "a picture of {1} x {0} pixels".format(*value.pixels.shape)
    if isinstance(value, str):
        return value
    return " ".join(piece.text if piece.target is None else f"{{{piece.text} -> {piece.target}}}" for piece in value)
