"""Excel workbooks."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from batchmill.sources import expansion
from tests.tables.arrow_files import LABELS, TEXTS, digest_of
from tests.text.data import build, notes, refusal

HEADER = ("text", "label")
ROWS = list(zip(TEXTS, LABELS, strict=True))
NAMES = {"columns": HEADER}
SHEET = "xl/worksheets/sheet1.xml"


def xlsx(*rows, hidden=(), **other_sheets):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, sheet_rows in ({"First": rows} | other_sheets).items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in sheet_rows:
            sheet.append(list(row))
    book.save(sink)
    return sink.getvalue()


def edited(content, old, new, part=SHEET):
    """For what openpyxl does not write."""
    sink = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as target:
        assert old.encode() in source.read(part)
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, data.replace(old.encode(), new.encode()) if name == part else data)
    return sink.getvalue()


def with_shared_text(text, count):
    """Excel stores each text once, and cells hold its number."""
    row = '<row><c t="s"><v>0</v></c><c><v>1</v></c></row>'
    sink = io.BytesIO(edited(xlsx(HEADER), "</sheetData>", row * count + "</sheetData>"))
    with zipfile.ZipFile(sink) as source:
        parts = {name: source.read(name) for name in source.namelist()}
    texts = f"<sst><si><t>{text}</t></si></sst>"
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as target:
        for name, data in (parts | {"xl/sharedStrings.xml": texts}).items():
            target.writestr(name, data)
    return sink.getvalue()


def indented(*rows):
    return [(None, None, *row) for row in rows]


PLAIN = xlsx(HEADER, *ROWS)
SAME = {
    "plain": (PLAIN, {}),
    "title, margins and case": (xlsx((), ["Films"], *indented(("Text ", "LABEL"), (), *ROWS)), {}),
    "repeated header": (xlsx(HEADER, ROWS[0], HEADER, *ROWS[1:]), {}),
    "an error elsewhere": (xlsx((*HEADER, "x"), *((*row, "#REF!") for row in ROWS)), {}),
    "no header": (xlsx(*ROWS), NAMES),
    "no header, a margin": (xlsx((), *indented(*ROWS)), NAMES),
    "columns and the same header": (PLAIN, NAMES),
    "columns over another header": (xlsx(("x", "y"), *ROWS), NAMES | {"header": True}),
    "columns, title and header": (xlsx(["Films"], HEADER, *ROWS), NAMES | {"header": True}),
    "skipped rows": (xlsx((), HEADER, ("a", "b"), HEADER, *ROWS), {"skip_rows": 3}),
    "named sheet": (xlsx(HEADER, ("a", "b"), Data=[HEADER, *ROWS]), {"sheet": "data"}),
    "hidden sheet": (xlsx(HEADER, ("a", "b"), Data=[HEADER, *ROWS], hidden=["First"]), {}),
    "a wrong declared size": (edited(PLAIN, '"A1:B4"', '"A1:XFD1048576"'), {}),
    "a far cell with only a style": (
        edited(PLAIN, "</sheetData>", '<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'),
        {},
    ),
}


@pytest.mark.parametrize(("content", "keys"), SAME.values(), ids=SAME)
def test_the_same_table_gives_the_same_cache(tmp_path, content, keys):
    assert build(tmp_path, {"train.xlsx": content}, **keys).digest == digest_of(tmp_path)


def test_numbers_and_dates_are_text(tmp_path):
    noon = datetime.datetime(2024, 2, 29, 12, 30)
    values = [1, 2.0, 0.1, 12345678901, True, "007", noon, noon.date(), noon.time()]
    texts = ["1", "2", "0.1", "12345678901", "true", "007", "2024-02-29T12:30:00", "2024-02-29", "12:30:00"]
    cache = build(tmp_path, {"train.xlsx": xlsx(HEADER, *(("a", value) for value in values))})
    assert cache.digest == digest_of(tmp_path, "a" * len(texts), texts)


def test_shared_texts_and_cells_that_do_not_say_where_they_are(tmp_path):
    assert build(tmp_path, {"train.xlsx": with_shared_text("a", 2)}).digest == digest_of(tmp_path, "aa", "11")


def test_errors_are_bad_rows_and_rows_have_the_sheets_numbers(tmp_path):
    rows = [HEADER, ("#N/A", "x"), (), ("good", 222), ("fine", "x"), ("=A1", "=A1")]
    content = edited(xlsx((), ["Films"], *indented(*rows)), "<v>222</v>", "<f>1+1</f><v>2</v>")
    cache = build(tmp_path, {"train.xlsx": content}, max_bad_rows=0.9)
    assert cache.rejects["line"].tolist() == [4, 8]
    assert cache.rejects["cause"][0] == "row 4: `text` holds the error #N/A"
    assert "never calculated" in cache.rejects["cause"][1]
    assert (cache.info["labels"], cache.trace("train", 1)[0]["row"]) == (["2", "x"], 7)
    assert "the header is row 3; passed over 1 row" in notes(cache)


def test_other_sheets_with_data_get_a_note(tmp_path):
    files = {"train.xlsx": xlsx(HEADER, *ROWS, Empty=[], More=[HEADER])}
    assert 'read only the sheet "First"; to read "More", set `sheet`' in notes(build(tmp_path, files))
    assert "sheet" not in notes(build(tmp_path / "named", files, sheet="First"))


FAR_CELL = '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
REFUSED = {
    "no column": (xlsx(["Films"], ("review", "stars")), {}, 'no column `text`; row 2 has "review", "stars"'),
    "twice the column": (xlsx((*HEADER, "text"), "abc"), {}, "2 columns named `text`"),
    "empty first sheet": (xlsx(Data=[HEADER]), {}, 'has no rows. To read "Data", set `sheet`'),
    "no such sheet": (PLAIN, {"sheet": "Last"}, 'no sheet "Last"; it has "First"'),
    "another order": (xlsx(HEADER[::-1], *ROWS), NAMES, "another order"),
    "title above other names": (xlsx(["Films"], "xy", *ROWS), NAMES | {"header": True}, "`skip_rows`"),
    "more cells than names": (xlsx("ab", "abc"), NAMES, "row 2: has cells outside the 2 columns"),
    "fewer cells than names": (xlsx("a"), NAMES, "has 1 column, but `columns` has 2"),
    "text": ("text,label\n", {}, "cannot be read as an .xlsx workbook"),
    "cut off": (PLAIN[:-30], {}, "cannot be read as an .xlsx workbook"),
    "broken XML": (edited(PLAIN, "</sheetData>", ""), {}, "cannot be read as an .xlsx workbook"),
    "password": (b"\xd0\xcf\x11\xe0", {}, "or has a password"),
    "a far cell": (edited(PLAIN, "</sheetData>", FAR_CELL), {}, "reaches to row 1,048,576 and column 16,384"),
    "a large part": (edited(PLAIN, "</sheetData>", " " * 10**7 + "</sheetData>"), {}, "expands to at least"),
    "a long text many times": (with_shared_text("a" * 30_000, 1000), {}, "expands to 30,"),
}


@pytest.mark.parametrize(("content", "keys", "message"), REFUSED.values(), ids=REFUSED)
def test_a_fault_is_named(tmp_path, monkeypatch, content, keys, message):
    monkeypatch.setattr(expansion, "ANY_FILE_BYTES", 10**6)
    said = refusal(tmp_path, {"train.xlsx": content}, **keys)
    assert "train.xlsx" in said
    assert message in said


@pytest.mark.parametrize("name", ["train.xls", "train.ods"])
def test_other_workbooks_are_to_be_saved_again(tmp_path, name):
    assert "Save it as .xlsx or CSV" in refusal(tmp_path, {name: PLAIN})
