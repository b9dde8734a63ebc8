"""The stages that find the duplicates in `train`.

fingerprints (by group of chunks) -> matches (by bucket of keys) -> pairs (by group) -> duplicates (one shard)
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from batchmill.pipeline import handles
from batchmill.pipeline.facts import NoFacts
from batchmill.pipeline.stage import LocatedBlob, Results, Shard, Stage
from batchmill.sources.boundaries import cut_items
from batchmill.sources.folders import DIGESTS_ONLY, Scanned, scan_files
from batchmill.sources.inputs import Inputs
from batchmill.storage.remote_path import path_of
from batchmill.tabular.asked import Asked
from batchmill.tabular.attachments import Attachment
from batchmill.tabular.cells import plain_path
from batchmill.tabular.cleaning import fingerprints, matching
from batchmill.tabular.index import DROPPED, read_chunk
from batchmill.tabular.reader import Needs
from batchmill.tabular.steps import Chunk

GROUP_BYTES = 8 << 20
BUCKET_KEYS = 2 << 20  # at most, on average
MAX_BUCKETS = 1 << 16


@dataclass(frozen=True)
class Compared:
    """A split with files."""

    name: str
    wanted: Sequence[str]
    chunks: Callable[[Results], list[Chunk]]


@dataclass(frozen=True)
class _Group:
    split: Compared
    chunks: Sequence[Chunk]


class Dedup:
    def __init__(
        self,
        train: Compared,
        others: Sequence[Compared],
        needs: Needs,
        near: bool,
        inputs: Inputs,
        after: Sequence[Stage],
    ) -> None:
        self._train = train
        self._others = others
        self._needs = needs
        self._columns = list(needs.compared or needs.identity)
        self._near = near
        self._inputs = inputs
        self._keys = handles.listed(
            "dedup fingerprints", "index", self._fingerprint_shards, facts=fingerprints.KeyFacts, needs=after
        )
        self._matches = handles.listed(
            "dedup matches", "index", self._match_shards, facts=matching.PairFacts, needs=[*after, self._keys]
        )
        self._pairs = handles.listed(
            "dedup pairs", "index", self._pair_shards, facts=NoFacts, needs=[self._keys, self._matches]
        )
        self._chosen = handles.each(
            "dedup duplicates",
            "index",
            matching.choose_duplicates,
            groups=handles.later(self._chosen_groups, *after, self._keys, self._pairs),
            cause="a near duplicate of" if near else "a duplicate of",
        )
        self.stages: list[Stage] = [self._keys, self._matches, self._pairs, self._chosen]

    def dropping_shards(self, asked: Asked, results: Results, chunks: Sequence[Chunk]) -> Iterator[Shard]:
        done = self._chosen.only(results)
        by_group = zip(done.numbered(matching.POSITIONS), done.facts.by_chunk, strict=True)
        ranges = [extent.within(blob) for blob, extents in by_group for extent in extents]
        for chunk, positions in zip(chunks, ranges, strict=True):
            yield partial(matching.drop_duplicates, chunk=chunk.blob, positions=positions, asked=asked)

    def dropped(self, results: Results) -> list[LocatedBlob]:
        sources = [chunk.source for group in self._groups(results) for chunk in group.chunks]
        return [LocatedBlob(blob, sources) for blob in self._chosen.only(results).numbered(DROPPED)]

    def _groups(self, results: Results) -> list[_Group]:
        """Their content decides where they end, so an edit changes few."""
        groups = []
        for split in (*self._others, self._train):
            weighed = ((chunk, chunk.blob.digest, chunk.blob.size) for chunk in split.chunks(results))
            groups += [_Group(split, chunks) for chunks in cut_items(weighed, GROUP_BYTES)]
        return groups

    def _fingerprint_shards(self, results: Results) -> Iterator[Shard]:
        groups = self._groups(results)
        rows = sum(chunk.blob.rows for group in groups for chunk in group.chunks)
        keys = rows * (1 + fingerprints.BANDS) if self._near else rows
        buckets = min(1 << (keys // BUCKET_KEYS).bit_length(), MAX_BUCKETS)  # as a power of two, it seldom moves
        paths = [column for column in self._columns if column in self._needs.paths]
        digests = self._file_digests(groups, paths)
        for group in groups:
            wanted = group.split.wanted
            chunks = [
                fingerprints.ComparedChunk(chunk.blob, wanted, self._columns, paths, next(digests))
                for chunk in group.chunks
            ]
            yield partial(fingerprints.fingerprint, chunks=chunks, near=self._near, buckets=buckets)

    def _file_digests(self, groups: Sequence[_Group], paths: Sequence[str]) -> Iterator[dict[str, str]]:
        """For each chunk, those of the files that it names. Each folder is scanned once."""
        named = []
        names_in: dict[Path, set[str]] = {}
        for group in groups:
            for chunk in group.chunks:
                folder = self._needs.folders.get(group.split.name) or path_of(chunk.source.file).parent
                names = _file_names(chunk, group.split.wanted, paths)
                named.append((folder, names))
                names_in.setdefault(folder, set()).update(names)
        digests = {folder: _digests_in(self._inputs, folder, sorted(names)) for folder, names in names_in.items()}
        for folder, names in named:
            yield {name: digests[folder][name] for name in names if name in digests[folder]}

    def _match_shards(self, results: Results) -> Iterator[Shard]:
        first_of_train = len([group for group in self._groups(results) if group.split is not self._train])
        by_group = [
            [extent.within(done.blobs[fingerprints.KEYS]) for extent in done.facts.buckets]
            for done in self._keys.finished(results)
        ]
        for bucket in zip(*by_group, strict=True):
            yield partial(matching.match_keys, bucket=bucket, first_of_train=first_of_train)

    def _pair_shards(self, results: Results) -> Iterator[Shard]:
        shingles = [receipt.blobs.get(fingerprints.SHINGLES) for receipt in results[self._keys.name]]
        by_bucket = [
            [extent.within(done.blobs[matching.PAIRS]) for extent in done.facts.by_group]
            for done in self._matches.finished(results)
        ]
        of_train = list(zip(*by_bucket, strict=True))
        for number, pairs in enumerate(of_train, len(shingles) - len(of_train)):
            so_far = shingles[: number + 1]  # so that a later edit leaves this shard alone
            yield partial(matching.confirm_pairs, pairs=pairs, shingles=so_far, columns=len(self._columns))

    def _chosen_groups(self, results: Results) -> list[matching.Group]:
        pairs = iter(self._pairs.blobs(results, matching.PAIRS))
        groups = []
        first_chunk = 0
        for group, places in zip(self._groups(results), self._keys.blobs(results, fingerprints.PLACES), strict=True):
            own_pairs = next(pairs) if group.split is self._train else None
            groups.append(matching.Group(places, first_chunk, len(group.chunks), own_pairs))
            first_chunk += len(group.chunks)
        return groups


def _file_names(chunk: Chunk, wanted: Sequence[str], paths: Sequence[str]) -> set[str]:
    rows = read_chunk(chunk.blob, wanted).cells if paths else ()
    cells = (row[column] for row in rows for column in paths)
    return {plain_path(cell) for cell in cells if isinstance(cell, str) and not isinstance(cell, Attachment)}


def _digests_in(inputs: Inputs, folder: Path, names: Sequence[str]) -> dict[str, str]:
    scans = scan_files(inputs, folder, names, DIGESTS_ONLY, choice="compared") if names else []
    return {name: scan.digest for name, scan in zip(names, scans, strict=True) if isinstance(scan, Scanned)}
