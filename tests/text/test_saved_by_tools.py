"""Tables as pandas, NumPy, R and scrapers write them."""

import csv

import numpy as np
import pandas
import pytest

from batchmill.errors import BadRow
from batchmill.tabular.printed_lists import printed_list
from tests.text.data import bad_lines, build, jsonl, notes, refusal, spelled, tsv, whole

WORDS = [["Ana's", "dog", '"Rex"', "a\\b", "\u200b", "🙂"] * 4, ["]", ","], ["1"]]
TAGS = [[3, 0, 10, 0, 0, 0] * 4, [0, 0], [3]]
PRINTERS = {
    "python": str,
    "json": lambda items: jsonl(items).strip(),
    "numpy": lambda items: str(np.array(items)),
    "numpy scalars": lambda items: str(list(np.array(items))),
}


@pytest.mark.parametrize("task", ["tagging", "classification"])
@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
def test_printed_lists_give_the_cache_of_real_lists(tmp_path, printer, task):
    tags = TAGS if task == "tagging" else [row[:1] for row in TAGS]
    real = jsonl(*({"text": words, "label": own} for words, own in zip(WORDS, tags, strict=True)))
    printed = pandas.DataFrame({"text": map(printer, WORDS), "label": map(printer, tags)})
    expected = build(tmp_path, {"train.jsonl": real}, task=task)
    cache = build(tmp_path, {"train.csv": printed.to_csv()}, task=task)
    assert cache.digest == expected.digest
    assert cache.encode(printed)["text.word"].tolist() == whole(cache)["text.word"]


@pytest.mark.parametrize("cell", ["[sic]", "[1] and [2]", "[['a']]", "['a''b']", "['a'", "a"])
def test_other_brackets_are_no_list(cell):
    assert printed_list(cell) is None


@pytest.mark.parametrize("cell", [str(np.arange(2000)), "['a', None]", "['\\ud83d']"])
def test_a_list_that_lost_items_is_refused(cell):
    with pytest.raises(BadRow, match="has a list"):
        printed_list(cell)


def test_the_column_decides_whether_a_cell_is_a_list(tmp_path):
    texts = [("text", "label"), ("['a', 'b']", "x"), ("plain", "x"), ("words", "y")]
    assert spelled(build(tmp_path, texts, tokenizer="space"))[0] == "^ ['a', 'b'] $"
    lists = [("text", "label"), ("['a', 'b']", "x"), ("['c']", "x"), ("['cut', 'sho", "y")]
    assert "line 4: `text` holds printed lists, and this one is not a whole" in refusal(tmp_path, lists)
    tags = [("text", "label"), ("a b", "O O"), ("c", "O"), ("['a', 'b']", "['O', 'O']")]
    assert "line 4: `label` looks like a printed list" in refusal(tmp_path, tags, task="tagging")


QUOTED = pandas.DataFrame({"text": ["plain", "two\nlines", "a\ttab", 'a "word"'], "label": list("abab")})


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quoting_reads_a_tsv_as_pandas_wrote_it(tmp_path, quoting):
    files = {"train.tsv": QUOTED.to_csv(sep="\t", index=False, quoting=quoting)}
    assert "set `quoting = true`" in refusal(tmp_path, files)
    cache = build(tmp_path, files, quoting=True)
    assert (cache.digest, notes(cache)) == (build(tmp_path, {"train.csv": QUOTED.to_csv()}).digest, "")


@pytest.mark.parametrize("last", ['"two\nlines"\tb', '"a ""word"""\tb', '"all"\t"b"', '"a\ttab"\tb'])
def test_a_quoted_cell_anywhere_in_a_tsv_gets_a_note(tmp_path, small_shards, last):
    small_shards()
    files = {"train.tsv": "text\tlabel\n" + '"Raw" quotes\ta\n"stay\tb\n' * 150 + last}
    assert "train.tsv, line 302: a TSV keeps its quotes" in notes(build(tmp_path, files, max_bad_rows=0.1))


def test_quoting_false_says_that_the_quotes_are_text(tmp_path):
    cache = build(tmp_path, {"train.csv": 'text,label\n"a""b",x\n"open,y\n'}, quoting=False, tokenizer="space")
    assert (spelled(cache), notes(cache)) == (['^ "a""b" $', '^ "open $'], "")


def test_fix_unicode_mends_half_a_character_in_the_inputs_only(tmp_path):
    rows = [{"Text": "cut \ud83d", "label": "a"}, {"Text": ["\ude00x"], "label": "b"}, {"Text": "c", "label": "\ud83d"}]
    cache = build(tmp_path, {"train.jsonl": jsonl(*rows)}, fix_unicode=True, tokenizer="space", max_bad_rows=0.5)
    assert (spelled(cache), bad_lines(cache)) == (["^ cut \ufffd $", "^ \ufffdx $ _"], [3])
    assert cache.encode(rows[:2])["text.word"].tolist() == whole(cache)["text.word"]


def test_a_word_a_line_is_named_as_conll(tmp_path):
    keys = {"task": "tagging", "columns": ["text", "label"]}
    conll = tsv(("Ana", "PER"), ("runs", "O"), (), ("Rain", "O"))
    assert "CoNLL" in notes(build(tmp_path, {"train.tsv": conll}, **keys))
    assert "CoNLL" in refusal(tmp_path, {"train.txt": conll.replace("\t", " ")}, **keys)
    assert "CoNLL" in refusal(tmp_path, {"train.tsv": "-DOCSTART-\n" + conll}, **keys)
    assert "CoNLL" in refusal(tmp_path, {"train.tsv": conll}, task="tagging")
    assert notes(build(tmp_path, [("Ana runs", "PER O"), ("Rain", "O")], **keys)) == ""


@pytest.mark.parametrize("passage", ["小猫在河边看鱼", "小猫在河边看鱼而小狗在家里睡觉 OK", "แมวกำลังดูปลาอยู่ริมแม่น้ำ"])
def test_text_without_spaces_gets_a_note(tmp_path, passage):
    rows = [("question", "passage", "start", "end"), ("who", passage, 0, 2)]
    keys = {"task": "mrc", "inputs": ["question", "passage"], "target": ["start", "end"]}
    assert 'in 1 sample; set `tokenizer` to "jieba" or to a Hugging Face' in notes(build(tmp_path, rows, **keys))


def test_parted_chinese_gets_no_note(tmp_path):
    assert notes(build(tmp_path, [("text", "label"), ("小猫 在 河边 一心一意 看 鱼", 0), ("好", 1)])) == ""


def test_a_token_too_long_for_chars_is_a_bad_row(tmp_path):
    rows = [("text", "label"), ("see " + "x" * 4097, 0), ("y" * 4096, 1)]
    assert "line 2: `text` has a token of 4,097 characters" in refusal(tmp_path, rows, chars=True)
    assert whole(build(tmp_path, rows, chars=True, word_length=3))["text.length"] == [4, 3]
    assert bad_lines(build(tmp_path, rows, chars=True, max_bad_rows=0.5)) == [2]
