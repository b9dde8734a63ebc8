"""Class folders as people have them: with what tools leave behind, at the wrong level, and with odd labels."""

import pytest

from tests.image_text import data

LEFTOVERS = [
    *("__MACOSX", "__MACOSX 2", "PaxHeaders.1234", "@eaDir", "#recycle", "#snapshot", "@Recycle", ".@__thumb"),
    *("@Recently-Snapshot", "$RECYCLE.BIN", "$Recycle.Bin", "System Volume Information", "lost+found", "FOUND.000"),
    *(".ipynb_checkpoints", "__pycache__", "Network Trash Folder"),
]


def photos(*folders, each=1):
    names = [f"{folder}/{number}.jpg" for folder in folders for number in range(each)]
    return {name: data.photo(seed) for seed, name in enumerate(names)}


def notes_on(root, *folders):
    """They must also be there when the second build reuses every shard."""
    files = photos(*(f"train/{folder}" for folder in folders))
    first, again = (data.notes(data.build(root, files, "imagenet")) for _ in range(2))
    assert first == again
    return first


def test_leftover_folders_give_neither_classes_nor_samples(tmp_path):
    places = [f"{above}/{name}" for above in ("train", "train/cat", "train/dog/old", "val") for name in LEFTOVERS]
    files = photos("train/cat", "train/dog", "val/dog", *places, "train/cat/@eaDir/9.jpg")
    cache = data.build(tmp_path, files, "imagenet", ["train", "val"])
    assert cache.info["labels"] == ["cat", "dog"]
    assert (data.whole(cache)["label"], data.whole(cache, "val")["label"]) == ([0, 1], [1])
    assert "split `val` skips 15 folders that an archiver" in data.notes(cache)


def test_names_that_only_resemble_leftovers_stay_classes(tmp_path):
    names = sorted(["#", "#sunset", "$", "@", "@ana", "__background__", "recycle", "recycler", "lost", "found"])
    cache = data.build(tmp_path, photos(*(f"train/{name}" for name in names), each=2), "imagenet")
    assert (cache.info["labels"], data.notes(cache)) == (names, "")


def test_thumbnails_do_not_make_a_flat_folder_a_class(tmp_path):
    assert "has images but no class folders" in data.refusal(tmp_path, photos("train", "train/@eaDir"), "imagenet")


def test_a_class_without_an_image_keeps_its_id(tmp_path):
    files = photos("train/ant", "train/cat", "val/bee") | {"train/bee/notes.txt": "none yet"}
    cache = data.build(tmp_path, files, "imagenet", ["train", "val"])
    assert (data.whole(cache)["label"], data.whole(cache, "val")["label"]) == ([0, 2], [1])
    assert 'has 1 folder without an image, each still a class: "bee"' in data.notes(cache)


def test_a_class_whose_images_are_all_bad(tmp_path):
    files = photos("train/ant", "train/cat") | {"train/bee/1.jpg": "<html>"}
    cache = data.build(tmp_path, files, "imagenet", max_bad_rows=0.5)
    assert '`train` lacks samples for 1 of the 3 labels: "bee"' in data.notes(cache)


@pytest.mark.parametrize(
    ("folders", "phrase"),
    [
        (["train/cat", "train/dog", "val/cat"], 'the folders "train", "val" look like splits'),
        (["Training Set/cat", "seg_test", "a", "b", "c"], '"Training Set", "seg_test" look like splits'),
        (["train2017", "val2017", "test2017"], '"test2017", "train2017", "val2017" look like splits'),
        (["pets/cat", "pets/dog", "__MACOSX/pets"], 'the folders "cat", "dog" in "pets" count as one class'),
        (["pets/v1/train/cat", "pets/v1/valid/cat"], 'the folders "train", "valid" in "pets/v1" count as one class'),
        (["fold1/cat", "fold1/dog", "fold2/cat", "fold2/dog"], 'not the folders "cat", "dog"'),
        (["cat/train", "cat/val", "dog/train", "dog/val"], 'not the folders "train", "val"'),
        (["cat"], 'split `train` has only one class, "cat"'),
        (list("abcde"), "nearly as many classes as images: 5 classes for 5 images"),
        (["0", "1", "10", "2"], 'renumbered from 0 in the order of their names: "10" has the id 2'),
        (["1", "2", "3"], '"1" has the id 0'),
        (["-1", "0", "1"], '"-1" has the id 0'),
        (["0", "0.0", "1"], '"0" and "0.0" are two classes'),
        (["Cat", "cat ", "dog"], '"Cat" and "cat " are two classes'),
    ],
)
def test_a_note_says_what_looks_wrong(tmp_path, folders, phrase):
    assert phrase in notes_on(tmp_path, *folders)


@pytest.mark.parametrize(
    "folders",
    [
        ["bus", "train", "bullet train"],
        ["train", "test tube", "bus/red", "cat", "cat/old", "dog", "dog/old", "dog/new"],
        ["cat/images", "dog/images"],
        ["00", "01", "02"],
        ["747", "cessna", "glider"],
        ["A", "a", "b"],
    ],
)
def test_a_sound_layout_has_no_note(tmp_path, folders):
    assert notes_on(tmp_path, *folders) == ""
