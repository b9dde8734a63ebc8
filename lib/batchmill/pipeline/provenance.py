"""Which input files a shard reads, itself or through the results of earlier shards."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from batchmill.pipeline.keys import Read
from batchmill.pipeline.store import Blob
from batchmill.sources.inputs import Span


def files_read(reads: Iterable[Read]) -> list[Path]:
    return list(dict.fromkeys(read.path for read in reads if not isinstance(read, Blob)))


def as_recorded(files: Iterable[Path], recorded: Collection[Path]) -> list[str]:
    """The lineage's inputs that these files are, or lie in."""
    # Many images share a folder, so the search goes up from each folder only once.
    starts = {file if file in recorded else file.parent for file in files}
    inputs = {_nearest_recorded(path, recorded) for path in starts}
    return sorted(str(path) for path in inputs if path)


def _nearest_recorded(path: Path, recorded: Collection[Path]) -> Path | None:
    return next((place for place in (path, *path.parents) if place in recorded), None)


def places(reads: Sequence[Read], reads_by_blob: Mapping[int, Sequence[Read]]) -> list[str]:
    """Files and lines, in words. `reads_by_blob` has what was read to make each blob, by its `id`."""
    seen: set[int] = set()

    def walk(reads: Sequence[Read]) -> Iterator[str]:
        for read in reads:
            if isinstance(read, Span):
                yield f"{read.path}, the {read.size:,} bytes from line {read.lines_before + 1}"
            elif not isinstance(read, Blob):
                yield str(read.path)
            elif id(read) not in seen:
                seen.add(id(read))
                yield from walk(reads_by_blob.get(id(read), ()))

    return list(dict.fromkeys(walk(reads)))
