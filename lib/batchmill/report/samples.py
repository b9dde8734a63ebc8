"""One sample of a cache, for the report and for `batchmill show`."""

from collections.abc import Sequence

from batchmill.kind import KindContents
from batchmill.kind.shown import Picture, Piece, Shown, Verbatim
from batchmill.loading.arguments import sample_positions


def show_sample(
    contents: KindContents,
    split: str,
    position: int,
    augment: bool,
    length: int | None = None,
    separate_documents: bool = False,
) -> Shown:
    from batchmill.loading.request import Collator  # imports torch

    collator = Collator(
        contents, split, augment, seed=0, device="cpu", length=length, separate_documents=separate_documents
    )
    batch = collator(sample_positions([position], split, collator.samples), epoch=0)
    return contents.kind.show(contents, batch)


def as_text(value: str | Sequence[Piece] | Picture) -> str:
    if isinstance(value, Picture):
        height, width = value.pixels.shape[:2]
        return f"a picture of {width} x {height} pixels"
    if isinstance(value, str):
        return value
    return " ".join(map(_piece_as_text, value))


def _piece_as_text(piece: Piece) -> str:
    text = piece.text.replace("\n", "\\n") if isinstance(piece, Verbatim) else piece.text
    if piece.target is None:
        return text
    return "{" + f"{text} -> {piece.target}" + "}"
