"""The files of a table that is saved as a folder. A recipe's validator asks for them, so faults are ValueErrors."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchmill.errors import InputError
from batchmill.sources import ipc, parquet
from batchmill.sources.file_checks import starts_with
from batchmill.sources.folder_entries import entries
from batchmill.tabular.cells import listed
from batchmill.tabular.partitions import is_partition
from batchmill.tabular.saved_datasets import is_saved_dataset, saved_files

MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")
TABLE_LOGS = ("_delta_log", ".hoodie")  # beside these lie the files of older versions too
_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}.*")
_USUAL_SPLIT = re.compile(r"(?:.*[-_])?(train|test|validation|valid|val|dev)(?:[-_.].*)?")


def is_marker(path: Path) -> bool:
    """Whether Spark or Dask left this file beside the data."""
    return path.name in MARKERS or path.suffix == ".crc"


def is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and not is_partition(name))


def files_in(folder: Path) -> list[Path]:
    """In the order in which they are read, each starting at the folder."""
    try:
        return saved_files(folder) if is_saved_dataset(folder) else _tables_in(folder)
    except OSError as error:
        raise ValueError(f"names {folder}, in which {error.filename} cannot be read: {error.strerror}") from None
    except InputError as error:
        raise ValueError(f"names a folder that cannot be read: {error}") from None


def _tables_in(folder: Path) -> list[Path]:
    paths = sorted(_visible_files(folder, above=()), key=str)
    parquet_files = list(filter(_is_parquet, paths))
    arrow_files = [path for path in paths if path.suffix.lower() in ipc.SUFFIXES]
    if parquet_files and arrow_files:
        raise ValueError(f"names {folder}, which holds both Parquet and Arrow files. Choose with a pattern")
    tables = [path.relative_to(folder) for path in parquet_files or arrow_files]
    if not tables:
        raise ValueError(
            f"names {folder}; it is a folder without Parquet or Arrow files. "
            f'For other files, write a pattern such as "{folder.name}/*.csv"'
        )
    _refuse_several_splits(folder, tables)
    return tables


def _visible_files(folder: Path, above: Sequence[Path]) -> Iterator[Path]:
    real_folder = folder.resolve()
    if real_folder in above:  # a link leads back up
        return
    if is_saved_dataset(folder):
        yield from (folder / name for name in saved_files(folder))
        return
    listing = entries(folder)
    if set(TABLE_LOGS).intersection(listing.folders):
        raise ValueError(
            f"names {folder}, a Delta or Hudi table, whose files may hold deleted rows. Export it as plain Parquet"
        )
    yield from (folder / name for name in listing.files if not is_hidden(name))
    for name in listing.folders:
        if not is_hidden(name):
            yield from _visible_files(folder / name, [*above, real_folder])


def _is_parquet(path: Path) -> bool:
    """Hive gives its files no suffix."""
    return path.name.lower().endswith(parquet.SUFFIXES) or (path.is_file() and starts_with(path, parquet.MAGIC))


def _refuse_several_splits(folder: Path, files: Sequence[Path]) -> None:
    """A repository of the Hub keeps all its splits in one folder. Reading them as one would train on the test set."""
    splits = sorted({split for file in files if (split := _split_of(file))})
    if len(splits) > 1:
        raise ValueError(
            f"names {folder}, which holds several splits: {listed(splits)}. "
            f'Name the files of one, with a pattern such as "{folder.name}/**/train*{files[0].suffix}"'
        )


def _split_of(file: Path) -> str | None:
    for name in file.parts:
        match = _USUAL_SPLIT.fullmatch(name.lower()) or _HUB_SHARD.fullmatch(name)
        if match and not is_partition(name):
            return match[1]
    return None
