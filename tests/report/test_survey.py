"""What the report counts and shows, without a browser."""

import json
import math
import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import batchmill
from batchmill.api.opening import open_version
from batchmill.columns.arrays import Ragged
from batchmill.kind.fingerprints import SLICE_CHARS, fingerprints, text_hashes
from batchmill.kind.shown import masked_text
from batchmill.registry import find_kind
from batchmill.report.overlap import MOST_TWINS
from batchmill.report.samples import as_text
from batchmill.report.spread import MOST_BINS, Spread
from batchmill.report.survey import survey
from tests.text import data


def test_fingerprints_follow_values_and_their_order_and_not_their_type():
    rows = [[1, 2], [2, 1], [1, 2, 0], [], [0], [1, 2]]
    narrow, wide = (fingerprints([Ragged.from_rows(rows, dtype)], 6).tolist() for dtype in (np.uint8, np.int64))
    assert narrow == wide
    assert (len(set(narrow)), narrow[0]) == (5, narrow[5])
    assert len(set(fingerprints([np.array([1, 2]), np.array([2, 1])], 2).tolist())) == 2


def test_small_blocks_and_piles_count_the_same_in_little_memory(tmp_path, monkeypatch):
    rng = random.Random(0)
    texts = {
        split: [f"a {rng.randrange(300)} {rng.randrange(300)}" for _ in range(30_000)] for split in ("train", "dev")
    }
    files = {f"{split}.tsv": data.tsv(("text", "label"), *((text, 0) for text in own)) for split, own in texts.items()}
    contents = open_version(data.build(tmp_path, files, tokenizer="space").path, None)

    def surveyed():
        tracemalloc.start()
        try:
            return survey(contents), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    survey(contents)  # the imports
    (tallies, (overlap,)), usual_peak = surveyed()
    monkeypatch.setattr("batchmill.report.survey.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("batchmill.report.overlap.PILE_SAMPLES", 2_000)
    again, peak = surveyed()
    assert again == (tallies, [overlap])
    assert peak < usual_peak / 10
    known = set(texts["train"])
    shared = [row for row, text in enumerate(texts["dev"]) if text in known]
    assert overlap.shared.count == len(shared) > MOST_TWINS
    expected = [(row, texts["train"].index(texts["dev"][row])) for row in shared[:MOST_TWINS]]
    assert [(second.row, first.row) for second, first in overlap.shared.twins] == expected


def test_a_texts_hash_covers_all_of_it_but_its_letter_case():
    long = "a" * SLICE_CHARS
    hashes = text_hashes(["Émile", "éMILE", "emile", long + "B", long + "b", long + "c"]).tolist()
    assert [hashes.index(own) for own in hashes] == [0, 0, 2, 3, 3, 5]


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (2000, 5), (-3e-30, 1e-31), (0, 3e37), (7, 0), (0, 0)])
def test_a_targets_bins_are_exact_however_its_values_arrive(centre, scale):
    values = np.random.default_rng(0).normal(centre, scale, 500).astype(np.float32)
    whole, in_blocks = Spread(), Spread()
    whole.add(values)
    for block in np.array_split(np.sort(values), 50):
        in_blocks.add(block)
    assert in_blocks.bins == whole.bins == Counter(math.floor(v / 2.0**whole.exponent) for v in values.tolist())
    assert (MOST_BINS / 2 if scale else 0) <= max(whole.bins) - min(whole.bins) + 1 <= MOST_BINS + 1


@pytest.mark.parametrize(
    ("files", "keys", "fields"),
    [
        ([("text", "label"), ("a b", 0.5)], {"task": "regression"}, {"text": "<start> a b <eos>", "label": "0.5"}),
        ([("text", "label"), ("a b", "X O")], {"task": "tagging"}, {"text": "{a -> X} {b -> O}"}),
        (
            [("text", "label"), ("a goat", "X O")],
            {"task": "tagging", "tokenizer": data.TINY_BERT},
            {"text": "[CLS] {a -> X} {goat -> O} [SEP]"},
        ),
        ([("text",), ("goat",)], {"task": "lm", "tokenizer": data.TINY_BERT}, {"text": "[CLS] {[MASK] -> goat} [SEP]"}),
    ],
)
def test_show_decodes_a_sample(cli, tmp_path, files, keys, fields):
    data.build(tmp_path, files, **keys)
    assert json.loads(cli("show out/data --sample 0 --json"))["fields"] == fields
    assert cli("show out/data --sample 0").endswith("train.tsv, line 2\n")
    assert cli("report out/data") == "Wrote data.html\n"


@pytest.mark.parametrize(("target", "shown"), [(" goat", "goat"), (" ", "' '"), ("\n", r"'\n'"), ("", "''")])
def test_a_target_of_white_space_is_visible(target, shown):
    tokens = [" a", "<mask>", target]
    pieces = masked_text(lambda ids: "".join(tokens[token] for token in ids), [0, 1], [-100, 2])
    assert as_text(pieces) == "a {<mask> -> " + shown + "}"


def test_a_report_replaces_only_a_report(cli, tmp_path):
    batchmill.build(find_kind("text").example, tmp_path)
    assert cli("report text") == cli("report text")
    (tmp_path / "text.html").write_text("mine")
    assert "is no report" in cli("report text", 1)
    assert (tmp_path / "text.html").read_text() == "mine"


def test_stored_padding_is_neither_a_token_nor_a_tag(tmp_path):
    rows = [("text", "first", "second"), ("a b", "X O", "X X"), ("c", "O", "X")]
    cache = data.build(tmp_path, rows, task="tagging", target=["first", "second"], fixed_length=9)
    tally = survey(open_version(cache.path, None))[0]["train"]
    assert tally.sizes == {"tokens in text": {1: 1, 2: 1}}
    assert {tally.label_names[label]: count for label, count in tally.labels.items()} == {"X": 4, "O": 2}


def test_gpt2s_end_of_text_is_no_unknown_token_and_packing_shows_no_padding(cli, tmp_path):
    keys = {"task": "lm", "tokenizer": "openai-community/gpt2", "pack": True, "max_length": 9}
    cache = data.build(tmp_path, [("text",), ("a goat",)], **keys)
    assert survey(open_version(cache.path, None))[0]["train"].unknown == 0
    assert json.loads(cli("show out/data --sample 0 --json"))["fields"] == {"text": "a goat"}
