"""Inputs on which NeuronBlocks fails or errs, with the right values."""

import pytest

from tests.text.data import FILMS, bad_lines, build, notes, refusal, spelled, tsv, whole

HEADER = ("text", "label")
TAGGED = [HEADER, ("rain in Oslo today", "O O B-LOC O"), ("Oslo sleeps", "B-LOC O")]
MRC = {"task": "mrc", "inputs": ["question", "passage"], "target": ["start", "end"]}
MRC_HEADER = ("question", "passage", "start", "end")


@pytest.mark.parametrize(
    "table",
    [
        "text\tlabel\ngood film\tpos\n\nbad film\tneg\nfine film\tpos\n",
        "text\tlabel\tnote\ngood film\tpos\tseen\nbad film\tneg\t\nfine film\tpos\t\n",
        "\ufefftext\tlabel\r\ngood film\tpos\r\nbad film\t neg\r\nfine film\tpos \r\n",
    ],
    ids=["blank line", "empty last column", "BOM and CRLF"],
)
def test_these_lose_no_row(tmp_path, table):
    cache = build(tmp_path, {"train.tsv": table}, label_order="frequency")
    words = [[1, 5, 4, 2], [1, 6, 4, 2], [1, 7, 4, 2]]
    assert whole(cache) == {"text.word": words, "text.length": [4, 4, 4], "label": [0, 1, 0]}
    assert cache.info["labels"] == ["pos", "neg"]
    assert cache.rejects.empty


def test_a_broken_first_row_is_one_bad_row_and_a_quote_is_text(tmp_path):
    rows = [HEADER, ("half a row",), *FILMS[1:3] * 4, ('"an open quote', "pos"), ("one", "tab too many", "neg")]
    cache = build(tmp_path, rows, max_bad_rows=0.33)
    assert spelled(cache)[8:] == ["^ `` an open quote $"]
    assert bad_lines(cache) == [2, 12]
    assert "line 2: has 1 cell, not 2" in notes(cache)
    assert "line 12: has 3 cells, not 2" in notes(cache)


def test_commas_in_a_tsv(tmp_path):
    message = refusal(tmp_path, {"train.tsv": "good film,pos\nbad film,neg\nfine film,pos\n"}, columns=list(HEADER))
    assert "3 bad rows among 3" in message
    assert "train.tsv, line 1: has 1 cell, not 2" in message


def test_a_line_that_is_not_utf8(tmp_path):
    message = refusal(tmp_path, {"train.tsv": b"text\tlabel\ngood film\tpos\ncaf\xe9 film\tneg\n"})
    assert "1 bad row among 2" in message
    assert "train.tsv, line 3: is not UTF-8 text; set `encoding`" in message


def test_a_label_that_was_not_counted(tmp_path):
    files = {"train.tsv": tsv(*FILMS), "dev.tsv": tsv(HEADER, ("good film", "pos"), ("odd film", "mixed"))}
    assert 'dev.tsv, line 3: the label "mixed"' in refusal(tmp_path, files, vocab_splits=["train"])


def test_only_finite_numbers_are_targets(tmp_path):
    rows = [HEADER, *zip("abcdefg", ["0.5", "1e-1", 2, 3, 4, "0,5", "nan"], strict=True)]
    cache = build(tmp_path, rows, task="regression", max_bad_rows=0.33)
    assert whole(cache)["label"] == pytest.approx([0.5, 0.1, 2, 3, 4])
    assert bad_lines(cache) == [7, 8]


def test_an_empty_text_is_a_row(tmp_path):
    cache = build(tmp_path, [HEADER, ("", "pos"), ("ok", "neg")], add_start_end=False, chars=True)
    chars = [[[0, 0]], [[4, 5]]]
    assert whole(cache) == {"text.word": [[0], [4]], "text.length": [0, 1], "text.char": chars, "label": [1, 0]}
    assert [tuple(value.shape) for value in cache.batch("train", [0]).values()] == [(1, 0), (1,), (1, 0, 0), (1,)]


def test_a_columns_name_means_nothing(tmp_path):
    rows = [("chart_title", "label"), ("sales rise", "up"), ("sales fall fast", "down")]
    batch = whole(build(tmp_path, rows, inputs="chart_title"))
    assert batch["chart_title.word"] == [[1, 4, 5, 2, 0], [1, 4, 6, 7, 2]]
    assert list(batch) == ["chart_title.word", "chart_title.length", "label"]


def test_features_are_counted_as_they_are_encoded_and_never_cleaned(tmp_path):
    rows = [("text", "tags", "label"), ("It isn't e-mail", "PRP VBZ NN", "a"), ("It works", "PRP VBZ", "b")]
    cache = build(tmp_path, rows, features={"pos": {"text": "tags"}}, lowercase=True, add_start_end=False)
    assert (whole(cache)["text.word"], whole(cache)["text.pos"]) == ([[4, 5, 6], [4, 7, 0]], [[4, 5, 6], [4, 5, 0]])
    assert spelled(cache) == ["it isn't e-mail", "it works _"]
    assert spelled(cache, "text.pos") == ["PRP VBZ NN", "PRP VBZ _"]


def test_tagging_lengths_include_start_and_end(tmp_path):
    cache = build(tmp_path, TAGGED, task="tagging", label_order="frequency", add_start_end=True)
    assert spelled(cache) == ["^ rain in Oslo today $", "^ Oslo sleeps $ _ _"]
    assert whole(cache)["text.length"] == [6, 4]
    assert whole(cache)["label"] == [[1, 1, 1, 2, 1, 1], [1, 2, 1, 1, 0, 0]]
    assert cache.vocab["labels"] == ["<pad>", "O", "B-LOC", "<start>", "<eos>"]


def test_tagging_lengths_are_taken_after_cutting(tmp_path):
    cache = build(tmp_path, TAGGED, task="tagging", label_order="frequency", max_length=3)
    assert spelled(cache) == ["rain in Oslo", "Oslo sleeps _"]
    assert (whole(cache)["text.length"], whole(cache)["label"]) == ([3, 2], [[1, 1, 2], [2, 1, 0]])


def test_tags_and_tokens_must_agree_in_number(tmp_path):
    rows = [*TAGGED, ("rain today", "O O"), ("rain in Oslo", "O B-LOC")]
    cache = build(tmp_path, rows, task="tagging", max_bad_rows=0.33)
    assert len(spelled(cache)) == 3
    assert cache.rejects["cause"].tolist() == ["line 5: has 3 tokens, but 2 items in `label`"]


def test_bpe_gives_pieces_for_a_repeated_word_too(tmp_path):
    files = {"train.tsv": tsv(HEADER, ("low low a", "x"), ("lower low", "y")), "m": "#v\nl o\nlo w</w>\ne r</w>\n"}
    cache = build(tmp_path, files, bpe="m", add_start_end=False)
    assert spelled(cache, "text.bpe") == ["low</w> low</w> a</w> _", "lo w er</w> low</w>"]
    assert whole(cache)["text.bpe"] == [[4, 4, 5, 0], [6, 7, 8, 4]]


def test_mrc_keeps_quotes_as_written(tmp_path):
    rows = [MRC_HEADER, ("What", 'They sang "Blue Hill" twice.', 11, 20), ("What", "''Tall pines\" grow here", 7, 12)]
    cache = build(tmp_path, rows, **MRC)
    assert spelled(cache, "passage.word") == ['They sang " Blue Hill " twice .', "'' Tall pines \" grow here _ _"]
    assert (whole(cache)["start"], whole(cache)["end"]) == ([3, 2], [4, 2])


def test_mrc_offsets_move_with_stripping_and_cleaning(tmp_path):
    passages = [
        ("      red fox ran far away", 10, 13),
        ("salt &amp; oil &amp; rice on a big plate", 21, 25),
        ("one two three", 3, 7),
    ]
    batch = whole(build(tmp_path, [MRC_HEADER, *(("What", *row) for row in passages)], **MRC, fix_unicode=True))
    assert batch["start"] == batch["end"] == [1, 4, 1]
    spans = zip(batch["passage.text"], batch["passage.offsets"], batch["start"], strict=True)
    assert [text[slice(*offsets[at])] for text, offsets, at in spans] == ["fox", "rice", "two"]


def test_an_answer_that_is_cut_off_or_outside(tmp_path):
    long, short = "one two three four five", "one two three"
    rows = [("What", long, 4, 7), ("What", long, 19, 23), ("What", short, 8, 13), ("What", short, 40, 45)]
    cache = build(tmp_path, [MRC_HEADER, *rows], **MRC, max_length={"passage": 3}, max_bad_rows=0.33)
    assert whole(cache)["start"] == whole(cache)["end"] == [1, -100, 2]
    assert bad_lines(cache) == [5]
    assert "-100, in 1 sample" in notes(cache)


def test_missing_punkt_data_is_not_downloaded(tmp_path, no_nltk_data, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it called out"))
    rows = [HEADER, ("Dr. Low left. We stayed.", "a")]
    message = refusal(tmp_path, rows, tokenizer="nltk")
    assert "python -m nltk.downloader punkt_tab" in message
    assert 'tokenizer = "words"' in message
    assert "python -m nltk.downloader stopwords" in refusal(tmp_path, rows, stopwords=True)
    assert spelled(build(tmp_path, rows)) == ["^ Dr. Low left . We stayed . $"]


def test_punkt_data_is_used_and_kept_in_the_cache(tmp_path, with_nltk_data, no_nltk_data):
    cache = build(tmp_path, [HEADER, ("Dr. Low left. We stayed.", "a"), ("fig. Low", "a")], tokenizer="nltk")
    assert spelled(cache)[0] == "^ Dr. Low left . We stayed . $"
    no_nltk_data.clear()
    assert cache.encode([{"text": "fig. Low"}])["text.length"].tolist() == [4]


def test_predictions_can_be_matched_to_their_rows(tmp_path):
    rows = [("id", "text"), (1, "good film"), (2, "bad film"), (3, "good good"), (4, "stray", "tab"), (5, "new film")]
    cache = build(tmp_path, {"train.tsv": tsv(*FILMS), "predict.tsv": tsv(*rows)}, max_bad_rows=0.33)
    assert list(whole(cache, "predict")) == ["text.word", "text.length"]
    assert cache.source_rows("predict").tolist() == [0, 1, 2, 4]
    assert spelled(cache, split="predict")[-1] == "^ <unk> film $"
