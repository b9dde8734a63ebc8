"""Reading some rows of a user's data, with the readers that a build uses."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from batchmill.errors import InputError, bullets, quoted
from batchmill.guessing.formats import reading_of
from batchmill.guessing.guess import Column, Look, Setting
from batchmill.guessing.layout import layout_of
from batchmill.pipeline.store import INPUTS, Output, Store
from batchmill.recipe.explaining import explain
from batchmill.recipe.settings import TRAIN
from batchmill.sources.inputs import Inputs
from batchmill.sources.streams import suffix_of
from batchmill.storage.remote_path import as_written
from batchmill.storage.remote_view import reading_in_bulk
from batchmill.tabular.asked import Asked
from batchmill.tabular.attachments import is_file_struct
from batchmill.tabular.file_trees import WHOLE_FILES
from batchmill.tabular.first_lines import first_lines
from batchmill.tabular.format_keys import chosen_reader
from batchmill.tabular.index import part_name, read_records
from batchmill.tabular.options import Reading, TableSplit
from batchmill.tabular.reader import Needs, TableFile
from batchmill.tabular.records import unpacked_record
from batchmill.tabular.rows import Row

SAMPLED = 4  # files of a split, and shards of a file; they are spread out, since many tables are sorted by label
SHARD_CHUNKS = 8
LONGEST_NAME = 40


@reading_in_bulk()
def look_at(path: Path) -> Look:
    top = path if path.is_dir() else path.parent
    layout = layout_of(path)
    if layout.photo_folders:
        return Look(top, photo_folders=layout.photo_folders)
    tables = layout.tables or layout.text_files
    if layout.text_files:
        reading = [Setting("format", WHOLE_FILES, "each file seems to be one text")]
    else:
        reading = reading_of(_first_file(tables[TRAIN]))
    rows = list(_sampled_rows(_split(tables[TRAIN], reading)))
    columns = _columns(rows)
    if not reading and _has_no_header(_first_file(tables[TRAIN]), columns):
        names = [f"column_{number}" for number in range(1, len(columns) + 1)]
        reading = [Setting("columns", names, "the first line looks like a row, and not like a header")]
        rows = list(_sampled_rows(_split(tables[TRAIN], reading)))
        columns = _columns(rows)
    faults = [row.fault for row in rows if row.fault]
    if not columns:
        raise InputError(f"{_first_file(tables[TRAIN])} has no row that can be read.{bullets(faults)}".rstrip())
    _refuse_bare_photo_names(tables[TRAIN][0], columns, layout.photos)
    return Look(top, tables, reading, columns, unreadable=len(faults), left_out=layout.left_out)


def _refuse_bare_photo_names(table: Path, columns: Sequence[Column], photos: Sequence[Path]) -> None:
    """Or the names would pass for texts. Numbers may match by chance, and so may any column beside the real names."""
    names = {photo.name for photo in photos}
    if any(Path(str(value)).name in names for column in columns for value in column.filled[:1]):
        return
    by_stem = {photo.stem: photo for photo in photos}
    for column in columns:
        stems = list(map(str, column.filled))
        is_counter = all(map(str.isdigit, stems)) and any(other.mean_words > 2 for other in columns)
        if column.distinct > len(stems) / 2 and not is_counter and all(stem in by_stem for stem in stems):
            raise InputError(
                f"{table}: the column {quoted(column.name)} names photos without their suffix. "
                f"Write whole names there, such as {quoted(by_stem[stems[0]].name)}."
            )


def _split(entries: Sequence[Path], reading: Sequence[Setting]) -> TableSplit:
    keys = {setting.key: setting.value for setting in reading} | {"files": list(map(as_written, entries))}
    try:
        return TableSplit.model_validate(keys, context={"folder": Path()})
    except ValidationError as error:
        raise InputError(f"{entries[0]} cannot be read:{bullets(explain(error, TableSplit))}") from None


def _first_file(entries: Sequence[Path]) -> Path:
    return (_split(entries, []).files or entries)[0]


def _sampled_rows(split: TableSplit) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        for path in _spread(split.files or []):
            needs = Needs(["text"], optional=(), identity=(), txt_lines=_is_plain_text(path, split))
            asked = Asked((), whole=True, most_chunks=SHARD_CHUNKS)
            table = TableFile(path, split, needs, needs.columns, asked, Inputs(Path(folder, INPUTS)))
            for planned in _spread(list(chosen_reader(path, split).shards(table))):
                out = Output(store, "cpu")
                for number in range(len(planned.shard(out).chunks)):
                    yield from read_records(out.blobs[part_name(number, 0)])


def _is_plain_text(path: Path, reading: Reading) -> bool:
    if reading.format or suffix_of(path) != ".txt":
        return False
    return not all(b"\t" in line for line in first_lines(path, reading) if line.strip())


def _spread(items: Sequence[Any]) -> list[Any]:
    if len(items) <= SAMPLED:
        return list(items)
    return [items[(len(items) - 1) * step // (SAMPLED - 1)] for step in range(SAMPLED)]


def _columns(rows: Sequence[Row]) -> list[Column]:
    records = [dict(_flattened(unpacked_record(row.record))) for row in rows if row.record]
    names = dict.fromkeys(name for record in records for name in record)
    return [Column(name, [record.get(name) for record in records]) for name in names]


def _flattened(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = prefix + str(key).encode(errors="replace").decode()
        if isinstance(value, Mapping) and not is_file_struct(value):
            yield from _flattened(value, f"{name}.")
        else:
            yield name, value


def _has_no_header(path: Path, columns: Sequence[Column]) -> bool:
    """Whether a name is as long as a text, or occurs among its own column's values as a label would."""
    if "header" not in chosen_reader(path, Reading()).keys or _is_plain_text(path, Reading()):
        return False
    return any(len(column.name) > LONGEST_NAME or column.name in map(str, column.values) for column in columns)
