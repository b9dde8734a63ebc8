import numpy as np
import pytest

from batchmill.kinds.image_text.vqa_answers import CONTRACTIONS, normalised
from tests.image_text import data
from tests.image_text.data import export

QUESTIONS = [
    (10, 1, "none", ["none"] * 8 + ["0"] * 2),
    (11, 1, "t-shirt", ["t-shirt"] * 10),
    (12, 2, "two", ["2", "two", "0", "2", "other"]),
]


def build(root, files, *splits, **keys):
    return data.build(root, files, "vqav2", data.vqa_splits(*splits), **{"min_answer_count": 1} | keys)


def scores(rows):
    return np.array(rows, np.float32).tolist()


def test_answers_are_normalised():
    expected = {
        **{"1,000-2": "10002", "t-shirt": "t shirt", "a - b-c": "bc", "3.5": "3.5", "U.S.A.": "usa", "a": ""},
        **{"The Two Dogs": "2 dogs", "dont": "don't", "Im": "im", "10:30": "10:30", "somebody'd": "somebodyd"},
        **{"couldnt've": "couldn't've", "couldntve": "couldntve", "x" + "." * 33: "x.", "x-/y": "x y"},
    }
    assert {answer: normalised(answer) for answer in expected} == expected
    assert len(set(CONTRACTIONS)) == 92


def test_votes_count_as_written_and_a_question_without_a_label_is_dropped(tmp_path):
    cache = build(tmp_path, data.vqa("train", *QUESTIONS), "train")
    batch = data.tensors(cache)
    assert cache.vocab["answer"] == ["0", "t shirt", "2"]
    assert (batch["labels"].tolist(), "qid" in batch) == (scores([[0.6, 0, 0], [0.3, 0, 0.6]]), False)
    assert "drops 1 question" in data.notes(cache)
    assert cache.decode(batch["labels"]) == ["0", "2"]
    assert export(cache, tmp_path / "export")["vqa.train.jsonl"].splitlines()[1] == (
        f'{{"image_path": "train2014/COCO_002.jpg", "text_segment": {data.ids("is the square red")}, '
        '"labels": [2, 0], "scores": [0.6, 0.3], "qid": 12}'
    )


def test_normalize_answers_keeps_the_numbering(tmp_path):
    cache = build(tmp_path, data.vqa("train", *QUESTIONS), "train", normalize_answers=True)
    assert data.whole(cache)["labels"] == scores([[1, 0, 0], [0, 1, 0], [0.3, 0, 0.9]])


def test_a_given_vocabulary_is_used_and_exported_as_it_is(tmp_path):
    vocab = data.jsonl(*({"answer": answer, "label": label} for label, answer in enumerate(["no", "", "café"])))
    files = data.vqa("val", (1, 1, "yes", ["yes"]), (2, 1, "café", ["no"] * 3 + ["café"] * 7)) | {"a2l.txt": vocab}
    cache = build(tmp_path, files, "val", answer_vocab="a2l.txt")
    assert data.whole(cache, "val")["labels"] == scores([[0.9, 0, 1]])
    assert "drops 1 question" in data.notes(cache) and "holds out all of `val`" in data.notes(cache)
    assert export(cache, tmp_path / "export")["answer2label.txt"] == vocab
    files["a2l.txt"] = vocab.replace("1", "5")
    message = data.refusal(tmp_path, files, "vqav2", data.vqa_splits("val"), answer_vocab="a2l.txt")
    assert "a2l.txt, line 2: `label` is 5, not 1" in message


def four_splits():
    def asked(*rows):
        return [(qid, image, answer, [answer]) for qid, image, answer in rows]

    files = data.vqa("train", *asked((1, 9, "b"), (2, 8, "rare"), (3, 8, "a1")))
    files |= data.vqa("val", *asked((4, 7, "a1"), (5, 3, "odd"), (7, 5, "b"), (6, 5, "a1"), (8, 6, "b")))
    return files | data.vqa("test", *asked((9, 2, ""), (10, 1, ""))) | {"val/README.jpg": b"", "val/COCO_004.jpg": b""}


def qids(files, name):
    return [int(line.rpartition(" ")[2][:-1]) for line in files[f"vqa.{name}.jsonl"].splitlines()]


def test_the_first_val_images_are_held_out_and_the_others_join_train(tmp_path):
    cache = build(tmp_path, four_splits(), "val", "train", "test", min_answer_count=2, rest_val_images=1)
    assert cache.info["labels"] == ["b", "a1"]
    assert cache.decode(data.tensors(cache)["labels"]) == ["a1", "b", "b", "a1"]
    assert [cache.trace("train", row)[1]["file"][-7:-4] for row in range(4)] == ["008", "009", "006", "007"]
    assert (len(data.whole(cache, "val")["labels"]), data.whole(cache, "test")["qid"]) == (2, [10, 9])
    files = export(cache, tmp_path / "export")
    expected = {"train": [3, 1], "val": [7, 6, 8, 4], "rest_val": [7, 6], "trainable_val": [8, 4], "test-dev": []}
    assert {name: qids(files, name) for name in expected} == expected
    assert '"labels": [], "scores": [], "qid": 10}' in files["vqa.test.jsonl"]


def test_without_train_the_other_val_questions_are_only_exported(tmp_path):
    cache = build(
        tmp_path, four_splits() | {"val/COCO_007.jpg": b"unread"}, "val", min_answer_count=2, rest_val_images=2
    )
    assert (cache.splits, len(data.whole(cache, "val")["labels"])) == (["val"], 3)
    assert "has no `train`" in data.notes(cache)
    assert qids(export(cache, tmp_path / "export"), "trainable_val") == [4]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda q, a, files: files.update({"train/COCO_002.jpg": None}), "(question 12, image 2)"),
        (lambda q, a, files: files.update({"train/COCO_002.jpg": None}), "train/*_2.jpg is missing"),
        (lambda q, a, files: files.update({"train/2.jpg": data.photo()}), "image 2 is both 2.jpg and COCO_002.jpg"),
        (lambda q, a, files: q.append(q[0]), "train-q.json, record 4 (question 10): repeats"),
        (lambda q, a, files: a.append(a[0]), "train-a.json, record 4: repeats the question id 10"),
        (lambda q, a, files: a.pop(1), "train-q.json, record 2 (question 11): has no sound annotation"),
        (lambda q, a, files: q.pop(1), "train-a.json, record 2 (question 11): has no question"),
        (lambda q, a, files: a[0].update(image_id=2), "no sound annotation with that question id and image 1"),
        (lambda q, a, files: a[0].update(answers=[{"answer": 2}]), "record 1: `answers` should be a list"),
        (lambda q, a, files: q[0].pop("question"), "`question` is missing"),
    ],
)
def test_wrong_files(tmp_path, change, phrase):
    files = data.vqa("train", *QUESTIONS)
    change(files["train-q.json"]["questions"], files["train-a.json"]["annotations"], files)
    assert phrase in data.refusal(tmp_path, files, "vqav2", data.vqa_splits("train"), min_answer_count=1)


def test_no_frequent_answer(tmp_path):
    assert "`min_answer_count`" in data.refusal(
        tmp_path, data.vqa("train", *QUESTIONS), "vqav2", data.vqa_splits("train")
    )
