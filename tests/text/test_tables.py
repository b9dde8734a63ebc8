"""Files as people save them give the clean result, or a message that names the cause."""

import gzip
import io

import pandas
import pyarrow
import pytest
from pyarrow import parquet

import batchmill
from tests.support import build as summary_of
from tests.support import built_by_step
from tests.text.data import bad_lines, build, jsonl, notes, refusal, spelled, tsv, whole, write

ROWS = [("good, café film", "pos"), ('a "bad"; film', "neg"), ("NA", "1")]
CSV = 'text,label\n"good, café film",pos\n"a ""bad""; film",neg\nNA,1\n'
SEMICOLONS = 'text;label\ngood, café film;pos\n"a ""bad""; film";neg\nNA;1\n'
TSV = tsv(("text", "label"), *ROWS)
JSONL = jsonl(*({"text": text, "label": label} for text, label in ROWS))
NAMES = {"columns": ["text", "label"]}


def parquet_of(**columns):
    sink = io.BytesIO()
    parquet.write_table(pyarrow.table(columns), sink)
    return sink.getvalue()


def body(table):
    return table.partition("\n")[2]


def zstd(text):
    return pyarrow.compress(text.encode(), "zstd", asbytes=True)


SAME = {
    "csv": ("a.csv", CSV, {}),
    "upper-case suffix": ("a.CSV", CSV, {}),
    "BOM, CRLF, quoted header": ("a.csv", '\ufeff"text","label"\r\n' + body(CSV).replace("\n", "\r\n"), {}),
    "CR": ("a.csv", CSV.replace("\n", "\r"), {}),
    "no last newline": ("a.csv", CSV.rstrip(), {}),
    "semicolons": ("a.csv", SEMICOLONS, {}),
    "Excel's hint": ("a.csv", "sep=;\n" + SEMICOLONS, {}),
    "pipes": ("a.csv", 'text|label\ngood, café film|pos\na "bad"; film|neg\nNA|1\n', {}),
    "tabs in a csv": ("a.csv", TSV, {}),
    "given separator": ("a.csv", TSV.replace("\t", "^"), {"delimiter": "^"}),
    "header's case and spaces": ("a.csv", " Text , LABEL\n" + body(CSV), {}),
    "spaces around quotes": ("a.csv", 'label, text\npos, "good, café film" \nneg, "a ""bad""; film"\n1, NA', {}),
    "empty rows": ("a.csv", "\n,\n" + CSV.replace("pos\n", 'pos\n,\n \n"",""\n,,,\n') + "\n\n", {}),
    "title": ("a.csv", 'Text\n"Films, 2024",\n"open quote\n\n' + CSV, {}),
    "long title": ("a.csv", "title\n" * 300 + CSV, {"skip_rows": 300}),
    "joined files": ("a.csv", CSV.replace("neg\n", "neg\n\ufeffText,Label\n"), {}),
    "pandas' index": ("a.csv", pandas.DataFrame(ROWS, columns=["text", "label"]).to_csv(), {}),
    "no header": ("a.csv", body(CSV), NAMES),
    "no header, semicolons": ("a.csv", body(SEMICOLONS), NAMES),
    "columns and the same header": ("a.csv", CSV, NAMES),
    "columns over another header": ("a.csv", "x,y\n" + body(CSV), NAMES | {"header": True}),
    "columns, title and header": ("a.csv", "Films\n" + CSV, NAMES | {"header": True}),
    "cp1252": ("a.csv", CSV.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": ("a.txt", TSV.encode("utf-16"), {"encoding": "UTF-16"}),
    "gzip in two members": ("a.csv.gz", gzip.compress(CSV[:20].encode()) + gzip.compress(CSV[20:].encode()), {}),
    "zstd": ("a.jsonl.zst", zstd(JSONL), {}),
    "tabs at line ends": ("a.iob", TSV.replace("pos\n", "pos\t\n\t\n").replace("label", "label\t"), {}),
    "jsonl": ("a.jsonl", "\ufeff" + JSONL.replace('"text"', '"id": {}, "Text"').replace("\n", "\r\n\n"), {}),
    "parquet": (
        "a.parquet",
        parquet_of(Label=["pos", "neg", "1"], text=[row[0] for row in ROWS], id=[{"a": 1}] * 3),
        {},
    ),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    cache = build(tmp_path_factory.mktemp("clean"), {"train.tsv": TSV})
    assert spelled(cache) == ["^ good , café film $ _ _", "^ a `` bad '' ; film $", "^ NA $ _ _ _ _ _"]
    return cache


@pytest.mark.parametrize(("name", "content", "keys"), SAME.values(), ids=SAME)
def test_the_same_table_gives_the_same_cache(tmp_path, clean, name, content, keys):
    cache = build(tmp_path, {name: content}, splits={"train": name}, **keys)
    assert cache.digest == clean.digest
    assert cache.rejects.empty


REFUSED = {
    "missing column": ("a.csv", "Films\nreview;stars\na;1\n", {}, 'no column `text`; line 2 has "review", "stars"'),
    "missing target": ("a.csv", "text,stars\na,1\n", {}, 'no column `label`; it has "text", "stars". Set `target`'),
    "missing key": ("a.jsonl", '{"review": "a", "label": 1}', {}, 'no column `text`; it has "review", "label"'),
    "missing in parquet": ("a.parquet", parquet_of(review=["a"]), {}, 'no column `text`; it has "review"'),
    "no header": ("a.csv", body(CSV), {}, "set `columns`"),
    "other separator": ("a.csv", "text^label\na^b\n", {}, "`delimiter`"),
    "two separators": ("a.csv", "text,label,a;text;label\n", {}, "Set `delimiter`"),
    "two separators, no header": ("a.csv", "1,5;a\n2,5;b\n", NAMES, 'both "," and ";"'),
    "a csv named tsv": ("a.tsv", CSV, {"delimiter": ","}, "End its name in .csv"),
    "json": ("a.txt", JSONL, {}, ".jsonl"),
    "twice the column": ("a.csv", "text,label,Text,text\n", {}, "2 columns named `text`"),
    "title without header": ("a.csv", "Films\n" + body(CSV), NAMES, "`skip_rows`"),
    "title above other names": ("a.csv", "Films,\nx,y\na,b\n", NAMES | {"header": True}, "`skip_rows`"),
    "columns in another order": ("a.csv", "label,text\npos,a\n", NAMES, "another order"),
    "cp1252": ("a.csv", CSV.encode("cp1252"), {}, "line 2: is not UTF-8 text; set `encoding`"),
    "utf-16": ("a.csv", CSV.encode("utf-16"), {}, "set `encoding`"),
    "utf-16 jsonl": ("a.jsonl", JSONL.encode("utf-16"), {}, "set `encoding`"),
    "wrong encoding": ("a.csv", CSV, {"encoding": "ascii"}, "Correct `encoding`"),
    "unquoted comma": ("a.csv", "text,label\nHello, world,\n", {}, "line 2: has 3 cells, not 2; a cell that holds"),
    "empty": ("a.csv", "\n", {}, "has no rows"),
    "only a header": ("a.csv", "text,label\n", {}, "has no rows"),
    "cut-off gzip": ("a.csv.gz", gzip.compress((CSV * 999).encode())[:-20], {}, "not a whole gzip file"),
    "no gzip": ("a.csv.gz", CSV, {}, "not a whole gzip file"),
    "no parquet": ("a.parquet", CSV, {}, "cannot be read as Parquet"),
    "pointer": ("a.csv", "version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
    "null input": ("a.parquet", parquet_of(text=["a", None], label=[1, 2]), {}, "record 2: `text` is missing or null"),
    "nested": ("a.jsonl", '{"text": {"en": "a"}, "label": 1}', {}, "line 1: `text` holds a dict"),
    "several labels": ("a.jsonl", '{"text": "a", "label": [1, 2]}', {}, "`label` is a list, not one value"),
    "half a character": ("a.jsonl", '{"text": "\\ud83d", "label": 1}', {}, "not valid Unicode"),
    "broken json": ("a.jsonl", JSONL + '{"text": ', {}, "line 4: invalid JSON"),
}


@pytest.mark.parametrize(("name", "content", "keys", "message"), REFUSED.values(), ids=REFUSED)
def test_a_guess_or_a_fault_is_named(tmp_path, name, content, keys, message):
    said = refusal(tmp_path, {name: content}, splits={"train": name}, **keys)
    assert name in said
    assert message in said


def test_lines_above_the_header_and_quoted_tsv_cells_get_a_note(tmp_path):
    said = notes(build(tmp_path, {"train.tsv": 'Films\ntext\tlabel\n"a ""b"""\tx\n'}))
    assert "the header is line 2; passed over 1 line" in said
    assert "line 3: a TSV keeps its quotes" in said


def test_only_newlines_end_a_line(tmp_path):
    cache = build(tmp_path, {"train.tsv": "text\tlabel\na\u2028b\x85c\x0cd\tx\n"})
    assert spelled(cache) == ["^ a b c d $"]


def test_an_open_quote_spoils_only_its_own_row(tmp_path):
    table = 'text,label\n"open,a\nplain 5 inch,b\n"two\nlines",c\n"a" b,d\n5" nail,e\n"never closed,f\nlast,g\n'
    cache = build(tmp_path, {"train.csv": table}, max_bad_rows=0.5)
    assert (bad_lines(cache), cache.info["labels"]) == ([2, 6, 8], ["b", "c", "e", "g"])
    assert [cache.trace("train", at)[0]["line"] for at in range(4)] == [3, 4, 7, 9]


@pytest.mark.parametrize("packed", [False, True])
def test_shards_never_part_a_record_and_an_insertion_redoes_few(tmp_path, small_shards, packed):
    def table(rows):
        text = "Title\ntext,label\n" + "".join(f'"row {number},\nand more",x\n' for number in rows)
        return {"train.csv.gz": gzip.compress(text.encode())} if packed else {"train.csv": text}

    small_shards()
    first = summary_of(write(tmp_path / "data", table(range(300))), tmp_path / "out")
    again = summary_of(write(tmp_path / "data", table([*range(20), 999, *range(20, 300)])), tmp_path / "out")
    assert built_by_step(first)["tokenize"] > 10
    assert built_by_step(again)["tokenize"] <= 2
    cache = batchmill.open(again.path)
    assert [cache.trace("train", at)[0]["line"] for at in range(301)] == list(range(3, 605, 2))
    assert cache.source_rows("train").tolist() == list(range(301))


def test_patterns_are_sorted_and_each_file_has_its_own_form(tmp_path):
    files = {
        "p/b.csv": "label;text\nx;two\n",
        "p/a.csv": "text,label\none,x\n,\n",
        "[c].jsonl": jsonl({"text": "three", "label": "x"}),
    }
    cache = build(tmp_path / "a [folder]", files, splits={"train": ["p/*.csv", "[c].jsonl"]})
    assert spelled(cache) == ["^ one $", "^ two $", "^ three $"]
    assert cache.source_rows("train").tolist() == [0, 2, 3]
    assert "which no file matches" in refusal(tmp_path, files, splits={"train": "q/*.csv"})
    files["p/c.csv"] = "text\nfour\n"
    assert "c.csv has no column `label`" in refusal(tmp_path, files, splits={"train": "p/*"})


def test_a_link_is_read_by_its_own_name(tmp_path, clean):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.csv").symlink_to("blob")
    assert build(tmp_path, {"blob": CSV}, splits={"train": "a.csv"}).digest == clean.digest


def test_parquet_numbers_are_their_decimal_text(tmp_path):
    labels = pyarrow.array([0.1, 2, float("nan")], pyarrow.float32())
    table = parquet_of(text=pyarrow.array(["a", "b", "c"]).dictionary_encode(), label=labels)
    cache = build(tmp_path, {"train.parquet": table}, max_bad_rows=0.5)
    assert (cache.info["labels"], whole(cache)["label"], bad_lines(cache)) == (["0.1", "2"], [0, 1], [3])
    assert cache.trace("train", 1)[0]["record"] == 2


def test_a_row_of_totals_is_kept_with_a_note(tmp_path):
    cache = build(tmp_path, [("text", "label"), ("good", 2), ("bad", 1), ("", 3)], task="regression")
    assert "every input is empty in 1 sample" in notes(cache)
