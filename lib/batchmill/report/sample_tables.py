"""A few samples of each split, laid out for the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from batchmill.errors import InputError
from batchmill.kind import KindContents
from batchmill.kind.shown import Picture, Piece, Shown, Verbatim
from batchmill.report import drawing
from batchmill.report.places import in_short
from batchmill.report.samples import show_sample

FIRST_SPLIT_SAMPLES = 4
LATER_SPLIT_SAMPLES = 1

SampleColumn = dict[str, str | Sequence[Piece]]  # by a title: the address of a picture, or a text in pieces


@dataclass(frozen=True)
class SampleTable:
    split: str
    position: int
    origin: str
    titles: list[str]
    columns: list[SampleColumn]  # the plain sample, and the augmented one if that differs

    @property
    def marked(self) -> list[Piece]:
        texts = [value for column in self.columns for value in column.values() if not isinstance(value, str)]
        return [piece for piece in chain(*texts) if piece.target is not None]


def sample_tables(contents: KindContents, folder: str) -> Iterator[SampleTable]:
    """The samples are evenly spaced."""
    for number, name in enumerate(contents.manifest.splits):
        samples = contents.samples(name)
        wanted = FIRST_SPLIT_SAMPLES if number == 0 else LATER_SPLIT_SAMPLES
        count = min(wanted, samples)
        for turn in range(count):
            yield _sample_table(contents, name, turn * samples // count, folder)


def is_verbatim(piece: Piece) -> bool:
    return isinstance(piece, Verbatim)


def _sample_table(contents: KindContents, split: str, position: int, folder: str) -> SampleTable:
    is_window = contents.windows(split) is not None
    plain = _sample_column(show_sample(contents, split, position, augment=False, separate_documents=is_window))
    augmented = plain
    if dict(contents.recipe.augment):  # a kind without augmentation has a model without fields
        try:
            augmented = _sample_column(show_sample(contents, split, position, augment=True))
        except InputError as error:  # a split may be too small for its augmentation
            augmented = {"not possible": [Piece(str(error))]}
    columns = [plain] if augmented == plain else [plain, augmented]
    titles = list(dict.fromkeys(chain.from_iterable(columns)))
    return SampleTable(split, position, in_short(contents.trace(split, position), folder), titles, columns)


def _sample_column(shown: Shown) -> SampleColumn:
    column: SampleColumn = {}
    for title, value in shown.items():
        if isinstance(value, Picture):
            column[title] = drawing.picture(value)
        elif isinstance(value, str):
            column[title] = [Piece(value)]
        else:
            column[title] = value
    return column
