"""Building from raw JSON."""

import io
import json
import zipfile
from collections import Counter

import nltk
import pytest

from batchmill.kinds.visual_dialog import raw_file, upstream
from batchmill.tokenizing.words import punkt
from tests.text.data import nltk_data
from tests.visual_dialog import data
from tests.visual_dialog.data import PLAIN, dialog, dialogs_of, turn, without

BY_ID = {"features": [[0.0, 2], [3, 4]], "image_id": [12, 11]}


def plain_batch(tmp_path, files):
    return data.whole(data.build(tmp_path, files | {"params.json": data.params()}, max_ans_len=2))


@pytest.mark.parametrize("layout", [dict, data.spelled_out])
@pytest.mark.parametrize("features", [BY_ID, data.preprocessed()["img.h5"]])
def test_both_layouts_give_the_batch_of_the_hdf5(tmp_path, raw, layout, features):
    assert plain_batch(tmp_path, layout(raw) | {"img.h5": features}) == PLAIN


def test_json_as_other_tools_save_it(tmp_path, raw):
    for one in dialogs_of(raw):
        one.update(image_id=str(one["image_id"]), notes={"question": 5})
        one["dialog"][0].update(gt_index=float(one["dialog"][0]["gt_index"]), answer_options=[0.0, 1.0, "2"])
        one["dialog"][1].update(question="0", answer=str(one["dialog"][1]["answer"]), answer_options=list("012"))
    text = json.dumps(raw["dialogs.json"], indent=1).replace('"answer"', '"Answer "').replace('"data"', '"DATA"')
    files = {"dialogs.json": text.replace("\n", "\r\n").encode("utf-8-sig")}
    assert plain_batch(tmp_path, files) == without("img_feat")


def test_a_short_dialog_is_padded_and_its_padding_counts_no_word(tmp_path, raw):
    dialogs_of(raw)[0]["dialog"] = [{"question": 0, "answer": 0}, {"question": 0, "answer_options": [2, 1, 0]}]
    cache = data.build(tmp_path, raw)
    first = {key: rows[0] for key, rows in data.whole(cache).items()}
    assert (data.words(cache), data.notes(cache)) == ("is it red ? no UNK", "")
    assert (first["num_rounds"], first["ans_id"]) == (2, [-1] * 10)
    assert (first["ques_len"], first["ans_len"]) == ([5, 5] + [1] * 8, [2] + [1] * 9)
    assert first["opt_len"] == [[2, 2, 2], [3, 2, 2], *[[2, 2, 2]] * 8]
    assert first["ques"][2] == [7, 0, 0, 0, 0, 0]


def test_two_dialogs_about_one_image_are_both_kept(tmp_path, raw):
    dialogs_of(raw)[1]["image_id"] = 11
    cache = data.build(tmp_path, raw | {"img.h5": BY_ID})
    batch = data.whole(cache)
    assert (batch["image_id"], batch["ans_id"]) == ([11, 11], PLAIN["ans_id"])
    assert batch["img_feat"] == PLAIN["img_feat"][:1] * 2
    assert data.words(cache) == "is it red ? yes no UNK"


def test_a_split_without_options_lacks_their_keys(tmp_path):
    files = data.raw([dialog(1, "a cat", [{"question": 0, "answer": 0}])])
    assert data.whole(data.build(tmp_path, files)).keys() == without("opt", "opt_len", "ans_id", "img_feat").keys()


def test_tokens_are_nltks_with_a_question_mark_added_and_case_kept(tmp_path, monkeypatch):
    questions, answers = ["Is it red?", ""], ["i cannot tell", "it's red, i think", 'Dr. No said "hi". Bye']
    files = data.raw([dialog(1, "A cat.", [turn(0, 0), turn(1, 1), turn(1, 2)])], questions, answers)
    monkeypatch.setattr(nltk.data, "path", [])
    assert "python -m nltk.downloader punkt_tab" in data.refusal(tmp_path, files, tokenizer="nltk")
    monkeypatch.setattr(nltk.data, "path", [str(nltk_data(tmp_path / "nltk"))])
    cache = data.build(tmp_path, files, tokenizer="nltk", word_count_threshold=1, count_captions=True)
    batch = cache.batch("train", [0])
    assert cache.decode(batch["ques"])[0][:4] == ["Is it red ? ?", "?", "?", ""]
    assert cache.decode(batch["ans"][0, :3]) == ["i can not tell", "it 's red , i think", "Dr. No said `` hi '' . Bye"]
    assert cache.decode(batch["cap"][0]) == "A cat ."


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"word_count_threshold": 1}, "b ? UNK c a d"),
        ({"word_count_threshold": 2}, "b ? UNK c a"),
        ({"word_count_threshold": 3, "max_ques_len": 1, "max_ans_len": 1}, "? UNK c"),
        ({"word_count_threshold": 1, "vocab_splits": ["val"]}, "a d ? c UNK"),
        ({"word_count_threshold": 1, "vocab_splits": ["val", "train"], "count_captions": True}, "f a d ? c e b UNK"),
    ],
)
def test_words_are_counted_by_use_and_numbered_by_first_appearance(tmp_path, keys, words):
    dialogs = [dialog(1, "e", [turn(2, 2), turn(2, 1)]), dialog(2, "f", [turn(1, 0)])]
    files = data.raw(dialogs, ["unused", "a d", "b"], ["c c", "a", "UNK c", "an option"])
    cache = data.build(tmp_path, files, splits={"train": {"rows": [0, 1]}, "val": {"rows": [1, 99]}}, **keys)
    assert data.words(cache) == words


def test_texts_are_cut_and_other_words_are_unknown(tmp_path, raw):
    files = raw | {"params.json": data.params(["UNK", "is", "a", "cat", "<END>"])}
    cache = data.build(tmp_path, files, max_ques_len=2, max_cap_len=2, max_ans_len=1, word_count_threshold=1)
    batch = data.whole(cache)
    assert (batch["ques"][0][0], batch["cap"]) == ([6, 2, 1, 7], [[6, 3, 4, 7], [6, 3, 1, 7]])
    assert batch["opt"][0][0] == [[6, 1, 7], [6, 1, 7], [6, 3, 7]]
    assert "`word_count_threshold` has no effect" in data.notes(cache)


@pytest.mark.parametrize("part_bytes", [300, 1 << 20])
def test_random_dialogs_follow_the_rules_however_they_are_sharded(tmp_path, monkeypatch, part_bytes):
    monkeypatch.setattr(raw_file, "TEXT_PART_BYTES", part_bytes)
    monkeypatch.setattr(raw_file, "DIALOG_PART_BYTES", 10 * part_bytes)
    files = data.random_raw(90)
    dialogs_of(files)[3]["caption"], dialogs_of(files)[40]["dialog"] = None, None
    keys = {"word_count_threshold": 150, "count_captions": True, "max_ans_len": 3, "max_bad_rows": 0.1}
    cache = data.build(tmp_path, files, split={"rows": [17, 71]}, **keys)
    batch, pools = data.tensors(cache), files["dialogs.json"]["data"]
    numbers = [number for number in range(17, 71) if number != 40]
    assert cache.rejects["line"].tolist() == [40]
    assert [cache.trace("train", row)[0]["dialog"] for row in range(53)] == numbers

    sentences = punkt.sentence_splitter(punkt.UNTRAINED)

    def tokens(text):
        return [
            token for sentence in sentences.tokenize(text) for token in nltk.word_tokenize(sentence, preserve_line=True)
        ]

    def answer(one):
        return pools["answers"][one["answer"]] if "answer" in one else ""

    def shown(text, most):
        return " ".join(word if word in known else "UNK" for word in tokens(text)[:most])

    dialogs, counts = [pools["dialogs"][number] for number in numbers], Counter()
    for one in dialogs:
        counts.update(tokens(one["caption"]))
        for own in one["dialog"]:
            counts.update(tokens(pools["questions"][own["question"]] + "?") + tokens(answer(own)))
    known = [word for word, count in counts.items() if count >= 150 or word == "UNK"]
    assert data.words(cache).split() == known and 3 < len(known) < len(counts)
    features = dict(zip(files["img.h5"]["image_id"], files["img.h5"]["features"], strict=True))
    for row, one in enumerate(dialogs):
        rounds, texts = one["dialog"], {key: cache.decode(batch[key][row]) for key in ("cap", "ques", "ans", "opt")}
        assert texts["cap"] == shown(one["caption"], 40)
        assert texts["ques"][: len(rounds)] == [shown(pools["questions"][r["question"]] + "?", 20) for r in rounds]
        assert texts["ans"] == [shown(answer(own), 3) for own in rounds] + [""] * (10 - len(rounds))
        assert texts["opt"][: len(rounds)] == [
            [shown(pools["answers"][n], 3) for n in r["answer_options"]] for r in rounds
        ]
        own = features[one["image_id"]]
        assert batch["img_feat"][row].tolist() == pytest.approx(own / (own @ own) ** 0.5, abs=1e-6)


@pytest.mark.parametrize("key", ["gt_relevance", "relevance"])
def test_dense_annotations_join_by_image_id(tmp_path, raw, key):
    entries = [{"image_id": 99, "round_id": 0, key: [1]}, {"image_id": 12, "round_id": 3, key: [0, 1, 0.5]}]
    batch = data.whole(data.build(tmp_path, raw | {"dense.json": entries}))
    assert (batch["round_id"], batch["gt_relevance"]) == ([0, 3], [[0, 0, 0], [0, 1, 0.5]])
    assert "no entry for any" in data.notes(data.build(tmp_path, raw | {"dense.json": entries[:1]}))


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"gt_relevance": [1, 0]}, "has 2 values, not 3"),
        ({"gt_relevance": [1, 0, float("nan")]}, "finite numbers"),
        ({"round_id": 0}, "`round_id` is 0, outside 1..10"),
        ({"round_id": 4}, "differs from an earlier entry"),
    ],
)
def test_a_wrong_dense_entry(tmp_path, raw, change, phrase):
    entry = {"image_id": 12, "round_id": 3, "gt_relevance": [0, 1, 0.5]}
    message = data.refusal(tmp_path, raw | {"dense.json": [entry, entry | change]})
    assert "dense.json, entry 1 (image 12), for split `train`" in message and phrase in message


@pytest.mark.parametrize(
    ("header", "split", "prefix"),
    [
        ({"version": "0.9", "split": "val2014"}, "val", "train2014/COCO_train2014_"),
        ({"version": 0.9}, "test", "val2014/COCO_val2014_"),
        ({"split": "test2018"}, "train", "VisualDialog_test2018/VisualDialog_test2018_"),
        ({"split": "train"}, "train", ""),
    ],
)
def test_image_names(tmp_path, header, split, prefix):
    dataset = upstream.Dataset(data.build(tmp_path, data.raw(**header), splits={split: {}}))
    assert dataset.data[f"{split}_img_fnames"] == [f"{prefix}0000000000{image}.jpg" for image in (11, 12)]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"answer": 7}, "round 4 names answer 7, and there are 3"),
        ({"question": 2}, "round 4 names question 2, and there are 2"),
        ({"answer_options": [0, 1, -1]}, "round 4 names answer -1"),
        ({"answer_options": [0, 1, 2**40]}, f"round 4 names answer {2**40}"),
        ({"answer_options": [0, 1, 2.5]}, "2.5, not a whole number"),
        ({"answer_options": [0, 1, 2, 0]}, "round 4 has 4 options, not 3"),
        ({"answer_options": [0] * 1025}, "the limit is 1,024"),
        ({"gt_index": 3}, "round 4 has `gt_index` 3, and 3 options"),
        ({"answer": "no"}, '`answer` is "no", not a whole number'),
    ],
)
def test_a_bad_round(tmp_path, raw, change, phrase):
    dialogs_of(raw)[1]["dialog"][4].update(change)
    message = data.refusal(tmp_path, raw)
    assert "split `train`" in message and "dialogs.json, dialog 1 (image 12): " in message and phrase in message
    assert data.whole(data.build(tmp_path, raw, split={"rows": [0, 1]}))["image_id"] == [11]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"dialog": [turn()] * 11}, "has 11 rounds"),
        ({"dialog": [{"q": 0, "a": 0}]}, "round 0 should be an object with `question`"),
        ({"caption": None}, "`caption` is missing"),
        ({"caption": "\ud83d"}, "half of a surrogate pair"),
        ({"image_id": True}, "`image_id` is true"),
        ({"image_id": 13}, "image 13 is not in img.h5"),
    ],
)
def test_a_bad_dialog(tmp_path, raw, change, phrase):
    dialogs_of(raw)[1].update(change)
    message = data.refusal(tmp_path, raw | {"img.h5": BY_ID})
    assert "dialogs.json, dialog 1" in message and phrase in message


@pytest.mark.parametrize(
    ("options", "phrase"),
    [([f"answer {n}" for n in range(104)], "has 104 options, not 100"), ([0] * 100, "should have a list of options")],
)
def test_bad_options_in_the_oldest_layout(tmp_path, options, phrase):
    files = data.raw([dialog(11, "a cat", [turn(options=range(100))] * 10)], answers=list(map(str, range(100))))
    (files := data.spelled_out(files))["dialogs.json"][0]["dialog"][3]["options"] = options
    assert f"dialog 0 (image 11): round 3 {phrase}" in data.refusal(tmp_path, files)


def test_features_in_dialog_order_count_the_splits_rows_and_its_bad_ones(tmp_path, raw):
    files = raw | {"img.h5": {"images_train": [[3.0, 4], [0, 2]]}}
    message = data.refusal(tmp_path, files, split={"rows": [1, 2]})
    assert "`images_train` has 2 rows, and split `train` has 1 dialog" in message
    dialogs_of(files)[:0] = [dialog(9, "", []), dialog(10, None, [])]
    cache = data.build(tmp_path, files, split={"rows": [1, 3]}, max_bad_rows=0.5)
    assert (data.whole(cache)["image_id"], data.whole(cache)["img_feat"]) == ([11], [[0, 1]])


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("dialogs.json"), "[]")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "dialogs.json is a Git LFS pointer"),
        (zipped(), "dialogs.json is a zip archive"),
        (b'{"data": {"questions": [', "not one valid JSON document"),
        ("[]".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        ({"dialogs": []}, "no known layout"),
        ({"data": {"dialogs": [], "questions": []}}, "needs a list `answers`"),
        (data.raw(answers=["yes", 2, "no"])["dialogs.json"], "`answers[1]` is 2, not text"),
        ([], "split `train` is empty"),
    ],
    ids=range(9),
)
def test_a_wrong_file(tmp_path, content, phrase):
    assert phrase in data.refusal(tmp_path, {"dialogs.json": content})


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"split": {"rows": [2, 5]}}, "has 2 dialogs, and `rows` starts at 2"),
        ({"split": {"rows": [1, 1]}}, "start before stop"),
        ({"vocab_splits": ["trian"]}, "did you mean `train`"),
        ({"vocab": "words.json"}, "no word `UNK`"),
        ({"augment": {"mask_prob": 0.1}}, "mask_prob"),
    ],
)
def test_a_wrong_recipe(tmp_path, raw, keys, phrase):
    assert phrase in data.refusal(tmp_path, raw | {"words.json": data.params(["a"])}, **keys)


def test_a_huge_caption_is_a_bad_row_and_a_huge_answer_is_refused(tmp_path):
    huge = "a " * 2**19 + "cat"
    dialogs = [data.dialog(11, huge, [data.turn()]), data.dialog(12, "a cat", [data.turn()])]
    cache = data.build(tmp_path, data.raw(dialogs), tokenizer="words", max_bad_rows=0.5)
    assert data.whole(cache)["image_id"] == [12]
    assert "`caption` has 1,048,579 bytes, and the limit is 1 MiB" in cache.rejects["cause"][0]
    files = data.raw(answers=("yes", "no", huge))
    for layout in (files, data.spelled_out(files)):
        assert 'limit is 1 MiB; shorten it. It starts "a a a' in data.refusal(tmp_path, layout, tokenizer="words")
