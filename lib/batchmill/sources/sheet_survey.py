"""What calamine does not tell of an .xlsx file: which cells hold errors, and a sheet's size before it is loaded."""

import posixpath
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

from batchmill.sources.lines import BLOCK_BYTES

WORKBOOK, RELATIONS, SHARED_TEXTS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/sharedstrings.xml"
NO_RESULT = "a formula that was never calculated; open the file in a spreadsheet, and save it"
_CELL_NAME = re.compile(r"([A-Za-z]{1,7})([0-9]{1,10})")


@dataclass
class Survey:
    """Rows and columns count from 1. Cells that only have a style do not count."""

    last_row: int = 0
    last_column: int = 0
    text_length: int = 0  # of the shared texts, each as often as it is used
    faults: dict[int, dict[int, str]] = field(default_factory=dict)  # by row and column: what a cell holds instead


class Package:
    """The parts of a workbook's zip. Damage raises the errors of zipfile and expat, or a LookupError or ValueError."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

    @property
    def is_workbook(self) -> bool:
        return WORKBOOK in self._members

    def survey(self, sheet: str) -> Survey:
        cells = _Cells(self._text_lengths)
        for _ in self._parse(self._sheet_parts[sheet], cells.start, cells.end, cells.text):
            pass
        return cells.survey

    def has_data(self, sheet: str) -> bool:
        """It reads only as far as the first value."""
        cells = _Cells(self._text_lengths)
        steps = self._parse(self._sheet_parts[sheet], cells.start, cells.end, cells.text)
        return any(cells.survey.last_row for _ in steps)

    @cached_property
    def _sheet_parts(self) -> dict[str, str]:
        """By the sheet's name."""
        targets = {relation.get("Id"): relation.get("Target", "") for relation in self._tree(RELATIONS)}
        parts = {}
        for sheet in self._tree(WORKBOOK).iterfind("{*}sheets/{*}sheet"):
            attributes = {name.rpartition("}")[2]: value for name, value in sheet.attrib.items()}
            target = targets[attributes["id"]].lower()
            folder = "/" if target.startswith("xl/") else "/xl"
            parts[attributes["name"]] = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
        return parts

    @cached_property
    def _text_lengths(self) -> "array[int]":
        lengths = array("q", [0])

        def end(tag: str) -> None:
            if tag.rpartition(":")[2] == "si":
                lengths.append(0)

        def text(characters: str) -> None:
            lengths[-1] += len(characters)

        if SHARED_TEXTS in self._members:
            for _ in self._parse(SHARED_TEXTS, None, end, text):
                pass
        return lengths[:-1]

    def _tree(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._members[part]))

    def _parse(
        self,
        part: str,
        start: Callable[[str, dict[str, str]], None] | None,
        end: Callable[[str], None],
        text: Callable[[str], None],
    ) -> Iterator[None]:
        """Call the handlers, and pause after each block."""
        parser = expat.ParserCreate()
        parser.StartElementHandler = start
        parser.EndElementHandler = end
        parser.CharacterDataHandler = text
        with self._archive.open(self._members[part]) as stream:
            while block := stream.read(BLOCK_BYTES):
                parser.Parse(block)
                yield
        parser.Parse(b"", True)
        yield


class _Cells:
    """Fills a survey from the elements of a sheet. A row or cell that does not say where it is follows the last."""

    def __init__(self, text_lengths: "array[int]") -> None:
        self.survey = Survey()
        self._text_lengths = text_lengths
        self._row = 0
        self._column = 0
        self._type = ""
        self._has_formula = False
        self._is_in_value = False
        self._value = ""

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2]
        if name == "c":
            self._move_to(attributes.get("r"))
            self._type = attributes.get("t", "n")
            self._has_formula = False
            self._value = ""
        elif name == "row":
            self._row = int(attributes.get("r", self._row + 1))
            self._column = 0
        elif name == "f":
            self._has_formula = True
        self._is_in_value = name in ("v", "t")

    def text(self, characters: str) -> None:
        if self._is_in_value and len(self._value) < 100:  # enough for an index or an error
            self._value += characters

    def end(self, tag: str) -> None:
        self._is_in_value = False
        if tag.rpartition(":")[2] != "c":
            return
        survey = self.survey
        if fault := self._fault():
            survey.faults.setdefault(self._row, {})[self._column] = fault
        elif not self._value and self._type == "n":
            return
        if self._type == "s" and self._value:
            survey.text_length += self._text_lengths[int(self._value)]
        survey.last_row = max(survey.last_row, self._row)
        survey.last_column = max(survey.last_column, self._column)

    def _fault(self) -> str | None:
        if self._type == "e":
            return f"the error {self._value}".strip()
        is_text = self._type in ("str", "inlineStr")  # whose result may well be empty
        return NO_RESULT if self._has_formula and not self._value and not is_text else None

    def _move_to(self, cell_name: str | None) -> None:
        if cell_name is None:
            self._column += 1
            return
        match = _CELL_NAME.fullmatch(cell_name)
        if match is None:
            raise ValueError("a cell has a malformed name")
        self._row = int(match[2])
        self._column = 0
        for letter in match[1].upper():
            self._column = self._column * 26 + ord(letter) - ord("A") + 1
