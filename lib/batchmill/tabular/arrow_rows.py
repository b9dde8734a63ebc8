"""From Arrow record batches to rows, for Parquet and Arrow files alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import types

from batchmill.errors import BadRow, InputError, cause_of
from batchmill.tabular.arrow_values import LISTS, plain_values
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import positions_of, without_nulls
from batchmill.tabular.class_labels import class_names
from batchmill.tabular.nested import MISSING, reach_of, value_at
from batchmill.tabular.records import packed
from batchmill.tabular.rows import Found, Row


@dataclass(frozen=True)
class Place:
    """Where the values of one wanted column are."""

    column: str | None = None  # as the file spells it
    rest: str = ""  # of a dotted name, to follow inside that column
    constant: str | None = None  # without a column: what a folder's name says
    class_names: Sequence[str] = ()


@dataclass(frozen=True)
class Selection:
    """What is read of a file."""

    asked: Asked
    names: Sequence[str]  # of all its columns, for messages
    places: Mapping[str, Place] = field(default_factory=dict)  # of the wanted columns that it has, or of all

    @property
    def columns(self) -> list[str]:
        return sorted({place.column for place in self.places.values() if place.column is not None})

    def found(self) -> Found:
        names_by_column = {name: list(place.class_names) for name, place in self.places.items()}
        return Found(self.names, set(self.places), names_by_column)


@contextmanager
def read_as(form: str, path: Path) -> Iterator[None]:
    """Turn Arrow's errors into the user's."""
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the system's error, not the format's
            raise
        raise InputError(f"{path} cannot be read as {form}: {cause_of(error).splitlines()[0]}") from None


def select(path: Path, schema: Any, asked: Asked, from_folders: Mapping[str, str | None]) -> Selection:
    """A column of the file wins over one that a folder's name gives."""
    names = [*schema.names, *(name for name in from_folders if name not in schema.names)]
    places = {}
    try:
        for name in list(names) if asked.whole else asked.columns:
            other_name = asked.other_names.get(name, name)
            if place := _in_schema(schema, name) or _in_folders(from_folders, name) or _in_schema(schema, other_name):
                places[name] = place
            elif reach := reach_of(name, schema.names):
                names += _inner_names(schema.field(reach.position))
    except BadRow as error:  # two columns of one name
        raise InputError(f"{path} {error}") from None
    return Selection(asked, list(dict.fromkeys(names)), places)


def _in_folders(from_folders: Mapping[str, str | None], name: str) -> Place | None:
    (position,) = positions_of([name], list(from_folders))
    return None if position is None else Place(constant=list(from_folders.values())[position])


def _in_schema(schema: Any, name: str) -> Place | None:
    """Follow a dotted name through the types, as `value_at` does through the values."""
    first = reach_of(name, schema.names)
    if first is None:
        return None
    column = schema.field(first.position)
    fields = [column.name]
    arrow_type = column.type
    rest = first.rest
    while rest and not types.is_map(arrow_type):  # a map may have any key
        if isinstance(arrow_type, LISTS):
            arrow_type = arrow_type.value_type
            step, _, after = rest.partition(".")
            rest = after if step.isascii() and step.isdecimal() else rest
        elif types.is_struct(arrow_type) and (reach := reach_of(rest, arrow_type.names)):
            fields.append(arrow_type.names[reach.position])
            arrow_type = arrow_type.field(reach.position).type
            rest = reach.rest
        else:
            return None
    # Arrow keeps the metadata when a column is replaced, so it may describe one that is gone.
    holds_ids = types.is_integer(getattr(arrow_type, "value_type", arrow_type))
    return Place(column.name, first.rest, class_names=class_names(schema, fields) if holds_ids else ())


def _inner_names(column: Any) -> list[str]:
    """The dotted names of a column's own fields."""
    item_type = column.type.value_type if isinstance(column.type, LISTS) else column.type
    return [f"{column.name}.{name}" for name in item_type.names] if types.is_struct(item_type) else []


def arrow_rows(batches: Iterable[Any], selection: Selection) -> Iterator[Row]:
    """A record's number stands for its line."""
    rows_before = 0
    for batch in batches:
        yield from _batch_rows(batch, selection, rows_before)
        rows_before += len(batch)


def _batch_rows(batch: Any, selection: Selection, rows_before: int) -> Iterator[Row]:
    asked = selection.asked
    names = list(selection.places) if asked.whole else asked.columns
    try:
        columns = [_values(batch, name, selection.places.get(name, Place())) for name in names]
        for position, name in enumerate(names):
            if name in asked.nested:  # Arrow cannot tell a null from an absent field anywhere
                columns[position] = without_nulls(columns[position])
    except BadRow as error:
        if len(batch) == 1:
            yield Row(rows_before + 1, fault=str(error))
            return
        for index in range(len(batch)):  # find the rows that are to blame
            yield from _batch_rows(batch.slice(index, 1), selection, rows_before + index)
        return
    for number, values in enumerate(zip(*columns, strict=True), rows_before + 1):
        try:
            if asked.whole:
                yield Row(number, record=packed(dict(zip(names, values, strict=True))))
            else:
                yield Row(number, list(map(asked.cell, values, names)))
        except BadRow as error:
            yield Row(number, fault=str(error))


def _values(batch: Any, name: str, place: Place) -> list[Any]:
    if place.column is None:
        return [place.constant] * len(batch)
    array = batch[place.column]
    rest = place.rest
    # Arrow steps into a struct at no cost, which spares converting its other fields.
    while rest and types.is_struct(array.type) and (reach := reach_of(rest, array.type.names)):
        array = array.flatten()[reach.position]
        rest = reach.rest
    try:
        values = plain_values(array)
    except (OverflowError, ValueError) as error:  # such as a date past the year 9999, or invalid UTF-8
        raise BadRow(f"`{name}` cannot be read: {error}") from None
    if not rest:
        return values
    reached = (value_at(value, rest) for value in values)
    return [None if value is MISSING else value for value in reached]
