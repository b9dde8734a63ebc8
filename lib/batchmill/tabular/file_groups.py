"""From a split's files to its shards. A large file has its own, and many small ones share one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any

from batchmill.cache.manifest import Source
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.recipe.file_keys import ListedLater
from batchmill.sources.boundaries import LEAST_FILE_WEIGHT, MIN_TARGETS, cut_items
from batchmill.sources.file_checks import refuse_lfs_pointer
from batchmill.sources.folders import common_folder, small_files
from batchmill.sources.inputs import InputFile, KnownInputs
from batchmill.sources.scanners import in_threads
from batchmill.sources.streams import compression_of
from batchmill.tabular.asked import Asked
from batchmill.tabular.format_keys import KEYS_OF_READERS, chosen_reader
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.joining import Joiner
from batchmill.tabular.options import Reading
from batchmill.tabular.partitions import partitioned, partitions_of
from batchmill.tabular.reader import Needs, PlannedShard, TableFile

MANY_FILES = 16  # fewer gain little from sharing a shard
PACKING = 4  # how many times its size a compressed file weighs


@dataclass(frozen=True)
class SmallFile:
    name: str  # from the folder that holds all the files of its shard
    file: InputFile
    partitions: Sequence[str]


def planned_shards(tables: Sequence[TableFile]) -> list[PlannedShard]:
    """In the order of the files, which differ only in their paths."""
    first = tables[0]
    small = _small_ones(tables)
    others = [table for table, file in zip(tables, small, strict=True) if file is None]
    of_others = iter(in_threads([partial(_shards_of, table) for table in others], first.inputs.scanners.width))
    planned: list[PlannedShard] = []
    for are_small, run in groupby(small, bool):
        if are_small:
            planned += _groups(list(filter(None, run)), first)
        else:
            planned += chain.from_iterable(next(of_others) for _ in run)
    return planned


def _small_ones(tables: Sequence[TableFile]) -> Sequence[InputFile | None]:
    """For each table, its file if that shares a shard."""
    first = tables[0]
    paths = [table.path for table in tables]
    if len(paths) < MANY_FILES or not first.needs.joins_files or isinstance(first.path, ListedLater):
        return [None] * len(paths)
    files = small_files(first.inputs, paths, int(MIN_TARGETS * first.asked.chunk_bytes))
    mentions = Counter(paths)  # facts are gathered by a file's path, so one that is named twice stays alone
    return [file if mentions[path] == 1 else None for path, file in zip(paths, files, strict=True)]


def _shards_of(table: TableFile) -> list[PlannedShard]:
    if not isinstance(table.path, ListedLater):
        refuse_lfs_pointer(table.path)
    return list(chosen_reader(table.path, table.reading).shards(table))


def _groups(files: Sequence[InputFile], like: TableFile) -> Iterator[PlannedShard]:
    reading = {key: getattr(like.reading, key) for key in ("format", *KEYS_OF_READERS)}
    needs = replace(like.needs, folders={})  # no reader uses them, and a key holds no location
    for group in cut_items(((file, file.digest, _weight(file)) for file in files), like.asked.chunk_bytes):
        paths = [file.path for file in group]
        of_group = partial(
            index_group,
            files=list(map(SmallFile, common_folder(paths).names, group, map(partitions_of, paths))),
            reading=reading,
            needs=needs,
            required=like.required,
            asked=like.asked,
        )
        yield PlannedShard(of_group, Source(file=str(paths[0])), files=list(map(str, paths)))


def _weight(file: InputFile) -> int:
    return max(PACKING * file.size if compression_of(file.path) else file.size, LEAST_FILE_WEIGHT)


@shard("tabular.group")
def index_group(
    out: Output,
    *,
    files: Sequence[SmallFile],
    reading: Mapping[str, Any],
    needs: Needs,
    required: Sequence[str],
    asked: Asked,
) -> IndexFacts:
    """Each file goes to its own reader, which finds its header here. So an unchanged file is never opened."""
    keys = Reading.model_construct(**reading)
    joiner = Joiner(out, asked)
    for small in files:
        path = partitioned(small.file.path, small.partitions)
        table = TableFile(path, keys, needs, required, asked, KnownInputs(small.file), in_one_shard=True)
        (planned,) = _shards_of(table)
        joiner.read(planned)
    return joiner.finish()
