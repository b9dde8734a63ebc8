"""A validation split from one file."""

import pytest

from tests.text.data import bad_lines, build, refusal

HEADER = ("text", "label", "author")


def rows(count):
    return [(f"text {number}", number % 2, f"author {number % 50}") for number in range(count)]


def splits(**keys):
    return {"splits": {"val": {"from": "train", "fraction": 0.1} | keys, "train": "train.tsv"}}


def taken(cache, split="val"):
    return cache.source_rows(split).tolist()


def test_it_moves_about_that_share_and_new_rows_move_no_old_one(tmp_path, small_shards):
    cache = build(tmp_path, [HEADER, *rows(2000)], **splits())
    assert cache.splits == ["val", "train"]
    assert 160 < len(taken(cache)) < 240
    assert sorted(taken(cache) + taken(cache, "train")) == list(range(2000))
    assert cache.trace("val", 5)[0]["line"] == taken(cache)[5] + 2
    small_shards()
    grown = build(tmp_path, [HEADER, *rows(2500)[::-1]], **splits())
    assert {2499 - row for row in taken(grown) if row >= 500} == set(taken(cache))


def test_duplicates_stay_on_one_side_whatever_their_label_case_or_spacing(tmp_path):
    twins = [(f" {text.upper()}".replace(" ", "  "), "other", "") for text, _, _ in rows(300)]
    found = taken(build(tmp_path, [HEADER, *rows(300), *twins], **splits()))
    assert [row + 300 for row in found if row < 300] == [row for row in found if row >= 300] != []


def test_a_group_stays_together_and_a_row_without_one_is_bad(tmp_path):
    cache = build(tmp_path, [HEADER, *rows(500), ("a", 1, "")], **splits(group_by="author"), max_bad_rows=0.01)
    assert {row % 50 for row in taken(cache)}.isdisjoint(row % 50 for row in taken(cache, "train"))
    assert bad_lines(cache) == [502]


def test_a_later_split_leaves_an_earlier_one_as_it_was(tmp_path):
    alone, keys = taken(build(tmp_path, [HEADER, *rows(500)], **splits())), splits()
    keys["splits"]["test"] = {"from": "train", "fraction": 0.2}
    cache = build(tmp_path, [HEADER, *rows(500)], **keys)
    assert taken(cache) == alone
    assert 70 < len(taken(cache, "test")) < 130
    assert sorted(row for split in cache.splits for row in taken(cache, split)) == list(range(500))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"from": "trian"}, "did you mean `train`?"),
        ({"from": "val"}, "should name a split with `files`"),
        ({"fraction": 10}, "`splits.val.fraction` should be less than 1"),
        ({"fraction": 1e-9}, "split `val` gets no row"),
        ({"files": "train.tsv"}, "either `files`, or `from`"),
        ({"header": True}, "reads no file of its own"),
        ({"group_by": "writer"}, "no column `writer`"),
        ({"fromm": "train"}, "did you mean `from`?"),
    ],
)
def test_a_wrong_holdout(tmp_path, keys, message):
    assert message in refusal(tmp_path, [HEADER, *rows(20)], **splits(**keys))
