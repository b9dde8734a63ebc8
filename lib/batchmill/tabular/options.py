"""The recipe keys that say where a table is, and how to read and clean it."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationInfo, model_validator

from batchmill.errors import quoted, suggest
from batchmill.recipe import Name, Recipe, Settings
from batchmill.sources.streams import UTF8
from batchmill.tabular.cleaning.keys import Keep, Options, Transform, TransformFile
from batchmill.tabular.file_entries import paths_of
from batchmill.tabular.file_trees import WHOLE_FILES, file_tree
from batchmill.tabular.held_tables import HeldTable


def _files(value: object, info: ValidationInfo) -> list[Path]:
    if isinstance(value, HeldTable):
        return [value]
    entries = value if isinstance(value, list) else [value]
    if info.context and (info.data.get("format") or info.context.get("format")) == WHOLE_FILES:
        return [file_tree(entry, info) for entry in entries]
    return [path for entry in entries for path in paths_of(entry, info)]


def _delimiter(value: str) -> str:
    if len(value) != 1 or not value.isascii() or value.isalnum() or value in '"\r\n ':
        raise ValueError(f'should be one mark, such as ";" or "\\t" in double quotes, not {quoted(value)}')
    return value


def _encoding(value: str) -> str:
    try:
        "text".encode(value)
    except (LookupError, ValueError):
        raise ValueError(f'is {quoted(value)}; it should name a text encoding, such as "cp1252" or "utf-16"') from None
    name = codecs.lookup(value).name
    return UTF8 if name == "utf-8-sig" else name  # a byte-order mark is passed over anyway


Files = Annotated[list[Path], BeforeValidator(_files), Field(min_length=1)]


class Reading(Settings):
    """These stand above the splits for all of them, or in one split for that split."""

    format: str | None = Field(None, description="Such as csv, tsv or json, in place of what the suffix tells.")
    records: str | None = Field(None, min_length=1, description="json: the array that holds the rows, in an object.")
    columns: list[str] | None = Field(None, min_length=1, description="The names, for a file without a header.")
    header: bool | None = Field(None, description="With `columns`: skip a header line. Without, one is needed.")
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(None, description="What parts a CSV's cells.")
    quoting: bool | None = Field(None, description="Quotes enclose cells. True for a CSV, false for a TSV.")
    encoding: Annotated[str, AfterValidator(_encoding)] | None = Field(None, description="UTF-8 unless given.")
    skip_rows: int | None = Field(None, ge=0, lt=2**31, description="Lines to pass over at the start of each file.")
    sheet: str | None = Field(None, min_length=1, description="The name of a workbook's sheet; else the first.")
    carry: list[str] | None = Field(None, min_length=1, description="Columns that go into the batch as they are.")
    transform: Transform | None = Field(None, description="A function that cleans each row, as in `clean.py:tidy`.")
    transform_options: Options | None = Field(None, description="Its keyword arguments.")
    transform_files: list[TransformFile] | None = Field(None, description="Other files that it reads or imports.")
    keep: Keep | None = Field(None, description="By column: a value, a list of values, or `min` and `max`.")
    dedup: Literal["exact", "near"] | None = Field(None, description="Drop duplicates from `train`.")

    _folder: Path | None = PrivateAttr(None)
    _KEY_OF_FILES: ClassVar[str] = "files"

    @property
    def folder(self) -> Path | None:
        """The recipe's folder. None if the recipe was read back from a manifest."""
        return self._folder

    def model_post_init(self, context: Any) -> None:
        self._folder = context["folder"].resolve() if context else None

    @model_validator(mode="before")
    @classmethod
    def _tell_the_splits(cls, keys: Any, info: ValidationInfo) -> Any:
        """What a split's `files` mean depends on the format, which may stand above the splits."""
        if info.context and isinstance(keys, dict) and "splits" in keys:
            info.context["format"] = keys.get("format")
        return keys

    @model_validator(mode="before")
    @classmethod
    def _data_as_files(cls, keys: Any, info: ValidationInfo) -> Any:
        """In a recipe from Python, a split may hold its rows in `data`."""
        if not isinstance(keys, dict) or "data" not in keys or "splits" in keys:
            return keys
        if not isinstance(keys["data"], HeldTable):
            raise ValueError(f"has `data`, which is for a recipe from Python. Name a file in `{cls._KEY_OF_FILES}`")
        if cls._KEY_OF_FILES in keys:
            raise ValueError(f"has both `data` and `{cls._KEY_OF_FILES}`; keep one")
        return {cls._KEY_OF_FILES if key == "data" else key: value for key, value in keys.items()}

    def over(self, defaults: "Reading") -> "Reading":
        """These keys, with `defaults` for those that are not set."""
        keys = {}
        for key in Reading.model_fields:
            value = getattr(self, key)
            keys[key] = getattr(defaults, key) if value is None else value
        merged = Reading.model_construct(**keys)
        merged._folder = defaults.folder
        return merged


class TableSplit(Reading):
    files: Files | None = Field(None, description="A file, folder or pattern, or a list of them; read in order.")
    source: str | None = Field(None, alias="from", description="Take rows out of that split instead.")
    fraction: float | None = Field(None, gt=0, lt=1, description="The share of its rows to take.")
    group_by: str | None = Field(None, description="Rows that agree in this column stay together.")

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.files is None) == (self.source is None):
            raise ValueError("needs either `files`, or `from` with `fraction`")
        if self.source is None:
            if self.fraction or self.group_by:
                raise ValueError("has `files`, so `fraction` and `group_by` do not apply; they go with `from`")
        elif self.fraction is None:
            raise ValueError("has `from`, so it needs `fraction`, such as 0.1")
        elif any(getattr(self, key) is not None for key in Reading.model_fields):
            raise ValueError(f"reads no file of its own; say how to read the files in [splits.{self.source}]")
        return self


class TableRecipe(Reading, Recipe):
    splits: dict[Name, TableSplit] = Field(min_length=1)

    @model_validator(mode="after")
    def _splits_agree(self) -> Self:
        check_splits(self.splits, self)
        return self


def check_splits(splits: Mapping[str, TableSplit], defaults: Reading) -> None:
    """Check that the splits agree with each other. A recipe's validator calls this, so faults are ValueErrors."""
    with_files = [name for name, split in splits.items() if split.files]
    for name, split in splits.items():
        reading = split.over(defaults)
        if reading.header is False and not reading.columns:
            raise ValueError(f"split `{name}` has `header = false`, so it needs `columns`: the names, in order")
        for key in ("transform_options", "transform_files"):
            if getattr(split, key) is not None and not reading.transform:
                raise ValueError(f"split `{name}` has `{key}`, so it needs `transform`")
        if split.source is not None and split.source not in with_files:
            advice = suggest(split.source, with_files)
            raise ValueError(f"`from` of split `{name}` should name a split with `files`; {advice}")
    has_transform = any(split.over(defaults).transform for split in splits.values())
    if (defaults.transform_options is not None or defaults.transform_files is not None) and not has_transform:
        raise ValueError("`transform_options` and `transform_files` need `transform`")
    for name in with_files:
        held_out = [split for split in splits.values() if split.source == name]
        taken_share = sum(split.fraction or 0 for split in held_out)
        if round(taken_share, 9) >= 1:  # as floats, 0.7 + 0.2 + 0.1 is just under 1
            raise ValueError(f"the fractions taken from split `{name}` leave nothing of it")
        if len({split.group_by for split in held_out}) > 1:
            raise ValueError(f"the splits taken from `{name}` should all have the same `group_by`")
