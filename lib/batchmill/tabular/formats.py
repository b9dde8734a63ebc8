"""Which reader a file gets."""

from pathlib import Path

from batchmill.sources.streams import suffix_of
from batchmill.tabular.reader import Reader
from batchmill.tabular.readers.arrow import ARROW
from batchmill.tabular.readers.coco import COCO
from batchmill.tabular.readers.conll import CONLL
from batchmill.tabular.readers.json_files import JSON
from batchmill.tabular.readers.parquet import PARQUET
from batchmill.tabular.readers.squad import SQUAD
from batchmill.tabular.readers.tar import TAR
from batchmill.tabular.readers.text_files import CSV, TSV
from batchmill.tabular.readers.whole_files import FILES
from batchmill.tabular.readers.xlsx import XLSX

READERS = [
    CSV,
    TSV,
    JSON,
    SQUAD,
    COCO,
    CONLL,
    PARQUET,
    ARROW,
    XLSX,
    TAR,
    FILES,
]


def reader_for(path: Path) -> Reader:
    """A file with an unknown suffix is a TSV."""
    suffix = ".parquet" if path.name.lower().endswith(".parquet.gzip") else suffix_of(path)
    return next((reader for reader in READERS if suffix in reader.suffixes), TSV)
