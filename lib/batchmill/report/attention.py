"""What the page starts with: leaks between splits, rows that were left out, cut samples, and the build's notes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from batchmill.cache.manifest import Located, Manifest
from batchmill.cache.windows import STREAM_COLUMN
from batchmill.kind import KindContents
from batchmill.pipeline.rejects import cleaning_note, reject_heading
from batchmill.report.overlap import Matches, Overlap, Spot
from batchmill.report.places import in_short, without_folder
from batchmill.report.survey import Survey, Tally

MOST_LEFT_OUT = 100  # that are listed of a split's bad rows, and of its dropped ones


class Row(NamedTuple):
    """Of a table with two columns of text."""

    left: str
    right: str


@dataclass(frozen=True)
class Leak:
    """`count` of the `total` samples of split `second` are in split `first`."""

    first: str
    second: str
    count: int
    total: int
    rows: list[Row]  # the origins in both splits, of the first of them


@dataclass(frozen=True)
class LeftOut:
    split: str
    count: int
    rows: list[Row]  # the place and the cause, of the first of them
    causes: str = ""  # how many there are of each


@dataclass(frozen=True)
class Cut:
    split: str
    count: int
    total: int
    title: str = ""  # of the sizes that reach their limit, where the build has not counted what it cut
    limit: int | None = None


@dataclass(frozen=True)
class Attention:
    leaks: list[Leak]
    bad: list[LeftOut]
    dropped: list[LeftOut]
    cuts: list[Cut]
    notes: list[str]
    lookalikes: list[Leak]  # with the same ids, but other texts
    by_ids_only: bool  # the cache has no hashes of its texts
    cuts_are_unknown: bool  # it has tokens, but neither a count of cuts nor a limit
    unit: str  # what leaks and cuts count

    @property
    def is_needed(self) -> bool:
        return any([self.leaks, self.bad, self.dropped, self.cuts, self.notes, self.lookalikes])


def attention(contents: KindContents, surveyed: Survey, folder: str) -> Attention:
    manifest, (tallies, overlaps) = contents.manifest, surveyed
    has_documents = STREAM_COLUMN in manifest.info or any(tally.documents for tally in tallies.values())

    def leak(overlap: Overlap, matches: Matches) -> Leak:
        def place(split: str, spot: Spot) -> str:
            origins = contents.trace_row(split, spot.row)
            return in_short([origins[spot.slot]] if tallies[split].documents else origins, folder)

        first, second = overlap.first, overlap.second
        rows = [Row(place(second, twins.in_second), place(first, twins.in_first)) for twins in matches.twins]
        return Leak(first, second, matches.count, _total(manifest, second, tallies[second]), rows)

    return Attention(
        leaks=[leak(overlap, overlap.shared) for overlap in overlaps if overlap.shared.count],
        bad=list(_bad_rows(contents, folder)),
        dropped=list(_dropped_rows(contents, folder)),
        cuts=[cut for name, tally in tallies.items() for cut in _cuts(manifest, name, tally)],
        notes=[without_folder(note, folder) for note in _other_notes(manifest)],
        lookalikes=[leak(overlap, overlap.alike) for overlap in overlaps if overlap.alike.count],
        by_ids_only=any(tally.lacks_text_hashes for tally in tallies.values()),
        cuts_are_unknown=any(_hides_cuts(manifest, name, tally) for name, tally in tallies.items()),
        unit="document" if has_documents else "sample",
    )


def _total(manifest: Manifest, split: str, tally: Tally) -> int:
    return tally.documents or manifest.splits[split].samples


def _bad_rows(contents: KindContents, folder: str) -> Iterator[LeftOut]:
    for name, split in contents.manifest.splits.items():
        if split.rejected:
            heading = reject_heading(name, split.rejected)
            note = next((note for note in contents.manifest.notes if note.startswith(heading)), "")
            causes = without_folder(note.removeprefix(heading), folder).strip("\n")
            yield LeftOut(name, split.rejected, _listed(contents, name, split.rejects, folder), causes)


def _dropped_rows(contents: KindContents, folder: str) -> Iterator[LeftOut]:
    for name, split in contents.manifest.splits.items():
        if count := sum(located.part.rows for located in split.dropped):
            yield LeftOut(name, count, _listed(contents, name, split.dropped, folder))


def _listed(contents: KindContents, split: str, parts: Sequence[Located], folder: str) -> list[Row]:
    rows = []
    for _, reject in islice(contents.left_out(split, parts), MOST_LEFT_OUT):
        place = f"{reject.file.removeprefix(folder)}, {reject.unit} {reject.number}"
        rows.append(Row(f"{place} ({reject.row_id})" if reject.row_id else place, without_folder(reject.cause, folder)))
    return rows


def _cuts(manifest: Manifest, split: str, tally: Tally) -> Iterator[Cut]:
    counted = manifest.splits[split].cut
    if counted:
        yield Cut(split, counted, _total(manifest, split, tally))
    if counted is None:
        for title, sizes in tally.sizes.items():
            if count := tally.at_limit(title):
                yield Cut(split, count, sizes.total(), title, tally.limits[title])


def _hides_cuts(manifest: Manifest, split: str, tally: Tally) -> bool:
    return manifest.splits[split].cut is None and tally.tokens > 0 and not any(tally.limits.values())


def _other_notes(manifest: Manifest) -> list[str]:
    """Without those on bad rows and on cleaning, which the page shows in its own way."""
    splits = manifest.splits.items()
    of_cleaning = [cleaning_note(name, split.counts) for name, split in splits if split.counts]
    of_bad_rows = [reject_heading(name, split.rejected) for name, split in splits]
    return [note for note in manifest.notes if not note.startswith((*of_cleaning, *of_bad_rows))]
