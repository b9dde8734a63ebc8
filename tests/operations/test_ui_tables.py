"""What the artifacts hold, without a server."""

import re
from html import unescape

import pytest

from batchmill.cache.lineage_graph import lineage_graph
from batchmill.cache.manifest import InputRecord, Lineage, Manifest, StageRecord
from flows.lineage_artifacts import INPUT_COLUMNS, SHOWN_FOLDERS, SHOWN_INPUTS, input_rows
from flows.ui_tables import ROW_CHARS, Heading, Remark, as_html
from tests.prefect_api import table_rows


def lineage_of(paths):
    stage = StageRecord(
        name="index", step="index", version=1, needs=[], reads=paths, shard_keys=[], built=0, reused=0, seconds=0
    )
    inputs = [InputRecord(path=path, digest="", size=10) for path in paths]
    return Lineage(built_at="", prefect_run=None, inputs=inputs, stages=[stage], libraries={})


def inputs_table(paths):
    return table_rows(as_html(INPUT_COLUMNS, input_rows(lineage_of(paths))))


def label_of(paths):
    return lineage_graph(Manifest.model_construct(name="a", digest="", lineage=lineage_of(paths)))[0].lines


def test_users_text_stays_text():
    text = "</table><img src=x> **a** &amp; [b](c) | https://a.b\n\n# title \x1b[0m"
    shown = text.replace("\n", "").replace("\x1b", "\\x1b")
    rows = table_rows(as_html(("a", "b"), [Heading(text), (text, 1234), Remark(text)]))
    assert rows == [[shown], [shown, "1,234"], [shown]]


def test_the_longest_words_of_a_row_fit_side_by_side_and_lose_nothing():
    row = ["x" * 200, "/a-folder" * 30, "short", "y" * 20]
    page = as_html(("a", "b", "c", "d"), [row])
    cells = [unescape(cell).split("<br>") for cell in re.findall("<td>(.*?)</td>", page)]
    assert sum(max(map(len, lines)) for lines in cells) <= ROW_CHARS
    assert ["".join(lines) for lines in cells] == row
    assert all(line.endswith("/") for line in cells[1][:-1])


def test_each_input_is_named_under_its_folder():
    assert inputs_table(["/data/a/1.csv", "/data/b/1.csv", "/data/b/2.csv", "s3://lab/3.csv"]) == [
        ["/data/a/ (1 input, 10 bytes)"],
        ["1.csv", "10 bytes", "index"],
        ["/data/b/ (2 inputs, 20 bytes)"],
        ["1.csv", "10 bytes", "index"],
        ["2.csv", "10 bytes", "index"],
        ["s3://lab/ (1 input, 10 bytes)"],
        ["3.csv", "10 bytes", "index"],
    ]


@pytest.mark.parametrize("pattern", ["/data/train/{0}.csv", "/data/train/{0}/a.csv", "/data/train/{1}/{0}.csv"])
def test_of_100_000_inputs_all_are_counted_and_a_small_folder_is_still_whole(pattern):
    paths = [pattern.format(number, number % 150) for number in range(100_000)]
    rows = inputs_table([*paths, "/data/val/a.csv"])
    counts = re.findall(r"\(([\d,]+) input", str(rows))
    unnamed = re.findall(r"and ([\d,]+) more", str(rows))
    named = [row for row in rows if len(row) == len(INPUT_COLUMNS)]
    assert sum(int(count.replace(",", "")) for count in counts) == 100_001
    assert sum(int(count.replace(",", "")) for count in unnamed) + len(named) == 100_001
    assert len(counts) <= SHOWN_FOLDERS and SHOWN_INPUTS - SHOWN_FOLDERS < len(named) <= SHOWN_INPUTS
    assert rows[-2:] == [["/data/val/ (1 input, 10 bytes)"], ["a.csv", "10 bytes", "index"]]


@pytest.mark.parametrize(
    ("paths", "lines"),
    [
        (["/lab/films/train.csv"], ["films/train.csv"]),
        (["/train.csv"], ["/train.csv"]),
        (["/lab/ab/a.csv", "/lab/ac/a.csv"], ["lab/ab/a.csv", "lab/ac/a.csv"]),
        (["s3://one/a.csv", "s3://other/a.csv"], ["s3://one/a.csv", "s3://other/a.csv"]),
        (["/lab/a.csv", "s3://one/a.csv"], ["/lab/a.csv", "s3://one/a.csv"]),
        ([f"/x/lab/{n % 2}/{n}.csv" for n in range(5)], ["lab/0/ (3 inputs)", "lab/1/ (2 inputs)"]),
        ([f"/x/lab/{n}/a.csv" for n in range(5)], ["lab/ (5 inputs)"]),
    ],
)
def test_the_diagram_shows_inputs_with_their_folders(paths, lines):
    assert label_of(paths) == lines
