"""CoNLL-2003 and CoNLL-U."""

import pytest

from batchmill import InputError
from batchmill.tabular import conll_lines
from tests.tables.stored import stored_rows
from tests.text.data import build, jsonl

NAMES = ["text", "label"]
TAGGED = "-DOCSTART- O\n\n# O\n3-4 SCORE\n\n\n# sent_id = 2\n#rain O\n\u00a0 O\n8.1 NUM"
SENTENCES = {3: [["#", "3-4"], ["O", "SCORE"]], 8: [["#rain", "\u00a0", "8.1"], ["O", "O", "NUM"]]}


def conllu(*words):
    return "".join("\t".join([*word, *"_" * 8]) + "\n" for word in words)


@pytest.mark.parametrize(
    "content",
    [TAGGED, TAGGED.replace(" ", "\t").replace("#\tsent_id\t=\t2", "# two"), "\ufeff" + TAGGED.replace("\n", " \r\n")],
)
def test_words_that_look_like_comments_and_ranges(tmp_path, content):
    assert stored_rows(tmp_path, "a.conll", content, NAMES, columns=NAMES) == SENTENCES


@pytest.mark.parametrize("keys", [{}, {"columns": ["n", "form", *"_" * 8]}])
def test_conllu(tmp_path, keys):
    content = "# text = del\n" + conllu(("1-2", "del"), ("1", "de"), ("2", "#"), ("2.1", "x"), ("3", "10 000"))
    assert stored_rows(tmp_path, "a.conllu", content, ["form"], **keys) == {3: [["de", "#", "10 000"]]}


def test_a_file_that_names_its_columns(tmp_path):
    assert stored_rows(tmp_path, "a.conllu", "# global.columns = ID FORM\n1\ta\n", ["form"]) == {2: [["a"]]}
    assert stored_rows(tmp_path, "a.conll", "Text Label\na O\n", ["text"], columns=NAMES) == {2: [["a"]]}


def test_a_fault_spoils_its_sentence(tmp_path):
    rows = stored_rows(tmp_path, "a.conll", b"a O\nb\n\n\xe9 O\n\n\tO\n\nc O\n", NAMES, columns=NAMES)
    assert rows.pop(4).startswith("is not UTF-8")
    assert rows == {1: "word 2 has 1 cell, not 2", 6: "word 1 has an empty cell", 8: [["c"], ["O"]]}
    joined = conllu(("1", "a"), ("2", "b"), ("1", "c"))
    assert "a blank line" in stored_rows(tmp_path, "a.conllu", joined, ["form"])[1]


def test_faults_of_the_whole_file(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="its lines have 2 cells, and CoNLL-U has 10"):
        stored_rows(tmp_path, "a.conll", TAGGED, NAMES)
    monkeypatch.setattr(conll_lines, "MAX_SENTENCE_BYTES", 100)
    with pytest.raises(InputError, match="Put a blank line"):
        stored_rows(tmp_path, "a.conll", "a O\n" * 99, NAMES, columns=NAMES)


def test_the_cache_is_that_of_the_same_lists(tmp_path):
    cache = build(tmp_path, {"train.conll": TAGGED}, task="tagging", columns=NAMES)
    assert cache.trace("train", 1)[0]["line"] == 8
    lists = jsonl(*(dict(zip(NAMES, cells, strict=True)) for cells in SENTENCES.values()))
    assert cache.digest == build(tmp_path, {"train.jsonl": lists}, task="tagging").digest
