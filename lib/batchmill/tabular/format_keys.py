"""The key `format`, and whether the other keys of `Reading` can take effect on the files that they stand for."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from batchmill.errors import InputError, quoted, suggest
from batchmill.sources.streams import compression_of, suffix_of
from batchmill.tabular.formats import READERS, reader_for
from batchmill.tabular.held_tables import HeldTable
from batchmill.tabular.options import Reading, TableSplit
from batchmill.tabular.reader import Reader
from batchmill.tabular.readers.held import HELD

# Released recipes may have these keys with files of these suffixes. They still build, and get a note.
_TOLERATED_KEYS = ("columns", "header", "delimiter", "quoting", "encoding", "skip_rows")
_TOLERATED_SUFFIXES = (".jsonl", ".parquet")
KEYS_OF_READERS = {key for reader in READERS for key in reader.keys}  # the others serve every format


class _File(NamedTuple):
    path: Path
    reading: Reading


def chosen_reader(path: Path, reading: Reading) -> Reader:
    """`format` overrides the suffix."""
    if isinstance(path, HeldTable):
        return HELD
    if reading.format is None:
        return reader_for(path)
    by_name = {reader.name: reader for reader in READERS}
    if reading.format not in by_name:
        as_suffix = [reader.name for reader in READERS if f".{reading.format.lstrip('.')}" in reader.suffixes]
        advice = f"did you mean `{as_suffix[0]}`?" if as_suffix else suggest(reading.format, by_name)
        raise InputError(f"`format` is {quoted(reading.format)}; {advice}")
    return by_name[reading.format]


def check_keys(name: str, splits: Mapping[str, TableSplit], defaults: Reading) -> list[str]:
    """Refuse a key, in this split or above all, that serves none of its files. Gives notes on the tolerated ones."""
    all_files = [file for split in splits.values() for file in _files_of(split, defaults)]
    return [
        *_check(splits[name], f"of split `{name}`", _files_of(splits[name], defaults)),
        *_check(defaults, "above the splits", all_files),
    ]


def _files_of(split: TableSplit, defaults: Reading) -> list[_File]:
    reading = split.over(defaults)
    return [_File(path, reading) for path in split.files or ()]


def _check(given: Reading, where: str, files: Sequence[_File]) -> Iterator[str]:
    for key in Reading.model_fields:
        if key not in KEYS_OF_READERS or getattr(given, key) is None:
            continue
        if key == "header" and not given.header:  # it only repeats what `columns` says, as NeuronBlocks' confs do
            continue
        if any(key in chosen_reader(*file).keys for file in files):
            continue
        takers = ", ".join(reader.name for reader in READERS if key in reader.keys)
        cause = (
            f"`{key}` {where} cannot take effect: {files[0].path} has the format {chosen_reader(*files[0]).name}, "
            f"and the key is for {takers}"
        )
        if key not in _TOLERATED_KEYS or not all(map(_is_tolerated, files)):
            raise InputError(f"{cause}. Remove it, or set `format`.")
        yield f"{cause}; it is ignored"


def _is_tolerated(file: _File) -> bool:
    if (
        file.reading.format
        or isinstance(file.path, HeldTable)
        or compression_of(file.path) not in (None, "gzip", "zstd")
    ):
        return False
    return suffix_of(file.path) in _TOLERATED_SUFFIXES
