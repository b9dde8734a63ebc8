"""The sheets of an .xlsx file, as rows of values."""

import errno
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from batchmill.errors import InputError, cause_of, quoted
from batchmill.sources.expansion import check_expansion, limit_in_words, most_bytes
from batchmill.sources.sheet_survey import Package, Survey

CELL_BYTES = 32  # calamine holds every cell up to the last row and column, filled or not
OLD_EXCEL = b"\xd0\xcf\x11\xe0"  # a workbook with a password starts so too
SAVE_AGAIN = "Save it as .xlsx or CSV."
_DAMAGE = (
    BadZipFile,
    CalamineError,
    EOFError,
    ExpatError,
    LookupError,
    OSError,
    ParseError,
    RuntimeError,
    ValueError,
    zlib.error,
)


@dataclass(frozen=True)
class Unusable:
    """A cell without a value that is not empty either."""

    content: str  # such as "the error #N/A"


class SheetRow(NamedTuple):
    number: int  # as the spreadsheet shows it
    values: list[Any]  # from column A on; an empty cell is ""


class Workbook:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        if file.read(len(OLD_EXCEL)) == OLD_EXCEL:
            raise InputError(f"{path} is an .xls file, or has a password. Save it as .xlsx without one, or as CSV.")
        self._path = path
        archive = ZipFile(file)
        self._package = Package(archive)
        if not self._package.is_workbook:
            raise InputError(f"{path} is a zip, but no .xlsx workbook. {SAVE_AGAIN}")
        declared_bytes = sum(member.file_size for member in archive.infolist())
        check_expansion(path, [declared_bytes], "If the data is real, save it as CSV.")
        file.seek(0)
        self._book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.sheets = [sheet.name for sheet in sheets]  # without charts
        self.shown_sheets = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]

    def has_data(self, sheet: str) -> bool:
        return self._package.has_data(sheet)

    def rows(self, sheet: str) -> Iterator[SheetRow]:
        """Every row from the first to the last that is filled. All have one length."""
        survey = self._package.survey(sheet)
        self._check_size(sheet, survey)
        loaded = self._book.get_sheet_by_name(sheet)
        # calamine gives the empty rows above the first value, but not the empty columns before it.
        value_rows = loaded.iter_rows() if loaded.start else iter(())
        margin = [""] * loaded.start[1] if loaded.start else []
        for number in range(1, survey.last_row + 1):
            values: list[Any] = [*margin, *next(value_rows, ())][: survey.last_column]
            values += [""] * (survey.last_column - len(values))
            for column, content in survey.faults.get(number, {}).items():
                values[column - 1] = Unusable(content)
            yield SheetRow(number, values)

    def _check_size(self, sheet: str, survey: Survey) -> None:
        size = survey.last_row * survey.last_column * CELL_BYTES + survey.text_length
        if size > most_bytes(self._path):
            raise InputError(
                f"{self._path}: the sheet {quoted(sheet)} reaches to row {survey.last_row:,} and column "
                f"{survey.last_column:,}, and expands to {size:,} bytes; {limit_in_words(self._path)}. "
                "Delete any stray cell far from the table, or save it as CSV."
            )


@contextmanager
def open_workbook(path: Path, file: IO[bytes]) -> Iterator[Workbook]:
    """Damage that shows while it is read is an InputError too. `path` is the user's file."""
    try:
        yield Workbook(path, file)
    except _DAMAGE as error:
        # A damaged zip may point before its own start. Any other number is the system's error.
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        cause = "a part is missing" if isinstance(error, LookupError) else cause_of(error).splitlines()[0]
        raise InputError(f"{path} cannot be read as an .xlsx workbook: {cause}. {SAVE_AGAIN}") from None
