"""Sources that stand for many files, while the part that lists those is still in the store."""

from collections.abc import Iterator, Sequence
from functools import cache

from pydantic import Field

from batchmill.cache.manifest import PARTS, Source, Stored
from batchmill.cache.origins import DataOf, Place, Reject, place_in, read_rejects
from batchmill.columns.arrays import Array, Columns
from batchmill.columns.parts import map_file
from batchmill.pipeline.store import Blob


class ListedSource(Source):
    blob: Blob = Field(exclude=True)


def with_listing(source: Source, listing: Blob) -> ListedSource:
    stored = Stored(path=part_path(listing), digest=listing.digest, size=listing.size, rows=listing.rows)
    return ListedSource(**{**dict(source), "listing": stored, "blob": listing})


def part_path(blob: Blob) -> str:
    """Where a part lies in a cache."""
    return f"{PARTS}/{blob.digest}.safetensors"


def listings_of(sources: Sequence[Source]) -> dict[str, Blob]:
    """By digest."""
    return {source.blob.digest: source.blob for source in sources if isinstance(source, ListedSource)}


def stored_place(source: Source, number: int) -> Place:
    return place_in(source, number, _data_of([source]))


def stored_rejects(columns: Columns, sources: Sequence[Source]) -> Iterator[Reject]:
    return read_rejects(columns, sources, _data_of(sources))


def _data_of(sources: Sequence[Source]) -> DataOf:
    listings = listings_of(sources)

    @cache
    def data_of(part: Stored) -> Array:
        return map_file(listings[part.digest].checked_path())

    return data_of
