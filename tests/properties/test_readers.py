"""Random files, written by the standard library, are read back as they were meant."""

import csv
import gzip
import io
import json
import random
import re
from pathlib import Path

import pyarrow
import pytest
from pyarrow import parquet

import batchmill
from batchmill.errors import BadRow
from batchmill.sources import csv_records, expansion, lines
from batchmill.sources.csv_records import csv_cells, records
from batchmill.sources.inputs import Inputs
from batchmill.sources.keyed_rows import Excerpt, list_rows
from batchmill.sources.parquet import ParquetColumns, open_parquet
from batchmill.sources.streams import unpacked, utf8_lines
from batchmill.storage import nesting
from batchmill.tabular.arrow_rows import arrow_rows, select
from batchmill.tabular.asked import Asked
from batchmill.tabular.dialects import Dialect
from batchmill.tabular.rows import Found, Row
from batchmill.tabular.text_records import Format, all_text_rows, text_rows

PATH, NAMES = Path("rows"), ["one", "two", "three"]
PIECES = [*"ab ,;|^-\t\"'\\[]{}é猫😀\x0b\x85\u2028\n\r", "\r\n", '""']


def random_text(rng, without=""):
    return "".join(rng.choices([piece for piece in PIECES if not set(piece) & set(without)], k=rng.randrange(6)))


def random_table(rng, count, without=""):
    return [[random_text(rng, without) for _ in NAMES] for _ in range(count)]


def csv_file(rng, rows, delimiter):
    """With its own ending, the csv module would leave a cell with the other kind unquoted."""
    written = []
    for row in rows:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        written.append(file.getvalue().removesuffix("\r\n") + rng.choice(["\n", "\r\n", "\r"]))
    return "".join(written).encode()


def in_dribs(rng, content):
    file = io.BytesIO(content)
    return lambda size: file.read(rng.randint(1, min(size, 9)))


@pytest.mark.parametrize(
    ("read", "line"), [(lines.raw_lines, rb"[^\r\n]*(?:\r\n|\r|\n|$)"), (lines.lf_lines, rb".*\n?")]
)
def test_lines_are_the_same_however_the_bytes_arrive_and_the_limit_is_exact(monkeypatch, read, line):
    rng = random.Random(0)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 12)
    for _ in range(1000):
        content = b"".join(rng.choices([b"a", b"bcd", b"\x0b\x85", b"\n", b"\r"], k=rng.randrange(30)))
        expected = list(filter(None, re.findall(line, content)))
        if long := [number for number, own in enumerate(expected, 1) if len(own) > 12]:
            with pytest.raises(batchmill.InputError, match=f"line {long[0]}: longer than the limit"):
                list(read(PATH, in_dribs(rng, content)))
        else:
            assert list(read(PATH, in_dribs(rng, content))) == expected


@pytest.mark.parametrize("delimiter", ",;\t|\\]^-")
def test_csv_rows_are_those_that_pythons_writer_was_given(delimiter):
    rng, form = random.Random(delimiter), Format("delimited", Dialect(delimiter, True), NAMES)
    table = random_table(rng, 700)
    content = csv_file(rng, table, delimiter)
    reader = csv.reader(io.StringIO(content.decode(), newline=""), delimiter=delimiter)
    firsts = [1, *(reader.line_num + 1 for _ in reader)]
    found = text_rows(PATH, lines.raw_lines(PATH, in_dribs(rng, content)), form, Asked(NAMES), Found())
    assert list(found) == [
        Row(line, row if "".join(row).strip() else ()) for line, row in zip(firsts, table, strict=False)
    ]


def test_any_bytes_give_records_that_cover_them_and_cells_or_a_fault():
    rng, faults = random.Random(0), 0
    for _ in range(1000):
        own = "".join(rng.choices(['"', '""', ",", " ", "a", "\n", "\r\n"], k=20)).encode().splitlines(keepends=True)
        found = list(records(own, ","))
        assert [line for record, _ in found for line in record.splitlines(keepends=True)] == own
        assert sum(count for _, count in found) == len(own)
        for record, count in found:
            try:
                assert csv_cells(record.decode().rstrip("\r\n"), ",")
            except BadRow:
                assert count == 1
                faults += 1
    assert faults > 100


@pytest.mark.parametrize("delimiter", [",", " ", "\t", "\u00a6"])
def test_the_quick_looks_at_a_line_agree_with_the_patterns(delimiter):
    rng, quick = random.Random(0), 0
    for _ in range(5000):
        text = "".join(rng.choices(['"', delimiter, " ", "a", "\ufeff"], [3, 3, 1, 2, 0.3], k=rng.randrange(8)))
        if cells := csv_records._around_one_quoted(text, delimiter):
            assert cells == csv_records._matched_cells(text, delimiter)
            quick += 1
        match = csv_records._line_pattern(delimiter).fullmatch(f"{text}\n".removeprefix("\ufeff").encode())
        _, line_count = next(records([f"{text}\n".encode(), b'a"\n'], delimiter))
        assert line_count == (2 if match and match["open"] else 1)
    assert quick > 20 or delimiter == " "


def with_listed_cells(row):
    return row._replace(cells=list(row.cells))


@pytest.mark.parametrize("dialect", [Dialect(",", True), Dialect("\t", False)])
@pytest.mark.parametrize("wanted", [NAMES, ["three", "absent", "one"], ["absent"]])
def test_rows_read_by_column_are_those_read_one_by_one(dialect, wanted):
    rng, form = random.Random(0), Format("delimited", dialect, NAMES)
    odd_lines = [b"\n", b" ,,\n", b" \t\t\n", b"\xff,a,b\n", b'"a,b,c\n', b"a,b\n", b"a\tb\tc\t\n"]
    odd_lines += [text.replace(",", dialect.delimiter).encode() for text in ("One,two, THREE\n", "\ufeffa,b,c\n")]
    for _ in range(500):
        table = random_table(rng, rng.randrange(4), without="" if dialect.quoting else "\t\r\n")
        own = csv_file(rng, table, dialect.delimiter).splitlines(keepends=True)
        if rng.random() < 0.5:
            own.insert(rng.randint(0, len(own)), rng.choice(odd_lines))
        found, expected = Found(), Found()
        by_column = all_text_rows(PATH, own, form, Asked(wanted), found)
        by_row = text_rows(PATH, own, form, Asked(wanted), expected)
        assert list(map(with_listed_cells, by_column)) == list(map(with_listed_cells, by_row))
        assert found == expected


def test_tsv_rows_keep_their_quotes():
    table = [row for row in random_table(random.Random(0), 1500, without="\t\r\n") if "".join(row).strip()]
    writer = csv.writer(file := io.StringIO(), delimiter="\t", quoting=csv.QUOTE_NONE, quotechar=None)
    writer.writerows(table)
    form = Format("delimited", Dialect("\t", False), NAMES)
    found = text_rows(
        PATH, lines.raw_lines(PATH, io.BytesIO(file.getvalue().encode()).read), form, Asked(NAMES[::-1]), Found()
    )
    assert list(found) == [Row(line, row[::-1]) for line, row in enumerate(table, 1)]


def random_cell(rng):
    """A value, and the cell that it should become."""
    text, tokens, number = random_text(rng), [random_text(rng) for _ in range(rng.randrange(3))], rng.randint(-99, 99)
    numbers = [(number, str(number)), (float(number), str(number)), (number + 0.5, str(number + 0.5))]
    return rng.choice([(text, text), (tokens, tokens), (None, None), (True, "true"), *numbers])


def test_json_lines_are_their_objects_and_a_cut_one_costs_only_itself():
    rng, written, expected = random.Random(0), [], []
    for number in range(1, 1500):
        values, cells = zip(*(random_cell(rng) for _ in NAMES), strict=True)
        line = json.dumps(dict(rng.sample(list(zip(NAMES, values, strict=True)), 3)), ensure_ascii=rng.random() < 0.5)
        fate = rng.choice(["whole", "whole", "cut", "blank"])
        written.append({"whole": line, "cut": line[: rng.randrange(1, len(line))], "blank": " "}[fate] + "\n")
        expected += {"whole": [(number, list(cells), False)], "cut": [(number, (), True)], "blank": []}[fate]
    found = text_rows(
        PATH, lines.raw_lines(PATH, in_dribs(rng, "".join(written).encode())), Format("jsonl"), Asked(NAMES), Found()
    )
    assert [(row.line, row.cells, bool(row.fault)) for row in found] == expected


def random_value(rng, levels):
    if not levels:
        return random_text(rng)
    items = [random_value(rng, own) for own in [levels - 1, *(rng.randrange(min(levels, 2)) for _ in range(2))]]
    rng.shuffle(items)
    return items if rng.random() < 0.5 else {f"{n}{random_text(rng)}": item for n, item in enumerate(items)}


def test_json_is_refused_exactly_when_it_is_too_deep(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(nesting, "BLOCK_MARKS", 50)
    for levels in [0, 5, 60, *range(98, 104)] * 8:
        text = json.dumps(value := random_value(rng, levels), ensure_ascii=rng.random() < 0.5)
        if levels <= 100:
            assert lines.json_value(text) == value
        else:
            with pytest.raises(BadRow, match="nested too deeply"):
                lines.json_value(text)


@pytest.mark.parametrize("usual_ratio", [0, 1000], ids=["measured first", "read once"])
@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_compression_and_encoding_change_no_line(tmp_path, monkeypatch, compression, usual_ratio):
    rng, path = random.Random(0), tmp_path / "rows"
    pack = {None: bytes, "gzip": gzip.compress, "zstd": lambda data: pyarrow.compress(data, "zstd", True)}[compression]
    monkeypatch.setattr(expansion, "USUAL_RATIO", usual_ratio)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 50)

    def read(content):
        path.write_bytes(content)
        with path.open("rb") as file, unpacked(path, file, compression) as stream:
            return list(utf8_lines(path, stream, encoding))

    for encoding in ["utf-8", "utf-16", "gb18030"] * 5:
        text = "".join(rng.choices(PIECES, k=rng.choice([0, 3, 5000])))
        cut = rng.randint(0, len(data := text.encode(encoding)))
        assert read(pack(data[:cut]) + pack(data[cut:])) == text.encode().splitlines(keepends=True)
        if compression:
            with pytest.raises(batchmill.InputError, match=f"is not a whole {compression} file"):
                read(pack(data)[: rng.randrange(1, len(pack(data)))])


@pytest.mark.parametrize("seed", range(12))
def test_parquet_rows_are_the_same_however_they_are_stored(tmp_path, monkeypatch, seed):
    rng, path = random.Random(seed), tmp_path / "rows.parquet"
    monkeypatch.setattr("batchmill.sources.parquet.BATCH_BYTES", rng.choice([1, 300, 1 << 20]))
    monkeypatch.setattr("batchmill.sources.parquet.SMALL_CHUNK_BYTES", 0)
    monkeypatch.setattr(expansion, "USUAL_RATIO", rng.choice([0, 16]))
    rows = [[rng.choice([text, None]), tokens[: rng.randrange(3)], "x"] for text, *tokens in random_table(rng, 60)]
    texts = [pyarrow.string(), pyarrow.large_string(), pyarrow.dictionary(pyarrow.int32(), pyarrow.string())]
    types = [texts[seed % 3], rng.choice([pyarrow.list_, pyarrow.large_list])(texts[seed % 2]), pyarrow.binary(1)]
    table = pyarrow.table(list(map(pyarrow.array, zip(*rows, strict=True), types)), names=["a.b", "a", "c"])
    options = {"use_dictionary": seed < 8, "dictionary_pagesize_limit": rng.choice([9, 9999]), "write_batch_size": 5}
    with parquet.ParquetWriter(path, table.schema, store_schema=rng.random() < 0.5, **options) as writer:
        for piece in (table[:0], table[:25], table[25:]):
            writer.write_table(piece, rng.choice([7, 100]))
    with path.open("rb") as file:
        columns = ParquetColumns(path, file, open_parquet(file), table.column_names)
        selection = select(path, columns.table.schema_arrow, Asked(table.column_names), {})
        found = list(arrow_rows(columns.batches(columns.all_groups, share=1), selection))
    assert found == [Row(number, row) for number, row in enumerate(rows, 1)]


@pytest.mark.parametrize("seed", range(10))
def test_listed_rows_are_the_lines_that_are_not_blank(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2)
    content = b"".join(random.Random(seed).choices([b"a", b"bc", b" ", b"\t", b"\n", b"\r\n", b"\r"], k=600))
    (path := tmp_path / "rows").write_bytes(content)
    rows = list_rows(Inputs(tmp_path / "memory"), path).view()
    read = [row.removesuffix(b"\n") for row in Excerpt.of(path, rows, slice(None))]
    expected = [(number, line) for number, line in enumerate(content.split(b"\n"), 1) if line.strip()]
    assert list(zip(rows["line"].tolist(), read, strict=True)) == expected
    assert rows["id"].to_pylist() == [line.partition(b"\t")[0].strip().decode() for _, line in expected]
