"""The tasks that read a table of `image` and `text`."""

import io
import json

import numpy as np
import pandas
import pytest
from PIL import Image

from tests.image_text import data
from tests.image_text.data import export, turned

ROWS = [("b.jpg", "a red square"), ("sub/a.jpg", "the hexagon"), ("b.jpg", "the square is red")]
PHOTOS = {"b.jpg": data.photo(1), "sub/a.jpg": turned()}


def tables():
    frame = pandas.DataFrame(ROWS, columns=["image", "text"])
    frame.to_parquet(parquet := io.BytesIO())
    return {
        "t.csv": "\ufeffMy photos\r\n\r\nText;Image\r\n"
        + "".join(f"{t};{i.replace('/', chr(92))} \r\n" for i, t in ROWS),
        "t.tsv": frame.to_csv(sep="\t", index=False).replace("sub/", "./sub/"),
        "t.jsonl": frame.to_json(orient="records", lines=True),
        "t.parquet": parquet.getvalue(),
    }


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.parquet"])
def test_any_table_gives_upright_photos_with_their_captions(tmp_path, name):
    cache = data.build(tmp_path, PHOTOS | {name: tables()[name]}, "retrieval", {"train": {"annotations": name}})
    batch = data.tensors(cache)
    assert (batch["image_id"].tolist(), cache.decode(batch["language_tokens"])) == ([0, 1, 0], [t for _, t in ROWS])
    assert (data.levels(batch["image"])[1] == data.squeezed(data.opened(turned()).transpose(Image.ROTATE_270))).all()
    assert '"train/sub/a.jpg"' in export(cache, tmp_path / "export")["coco_retrieval.train.jsonl"]


def test_a_photos_captions_stay_on_one_side(tmp_path):
    files = {f"images/{n}.jpg": data.photo(n) for n in range(40)}
    files["t.jsonl"] = data.jsonl(
        *({"image": ".\\" * (n > 39) + f"{n % 40}.jpg", "text": ["red", "green"]} for n in range(80))
    )
    splits = {"val": {"from": "train", "fraction": 0.3}, "train": {"annotations": "t.jsonl", "images": "images"}}
    cache = data.build(tmp_path, files, "captioning", splits)
    batches = [data.whole(cache, split) for split in splits]
    val, train = (
        {cache.trace(s, n)[1]["file"] for n in range(len(b["image_id"]))} for s, b in zip(splits, batches, strict=True)
    )
    assert not val & train and len(val | train) == 40 and 5 < len(val) < 20
    assert len(batches[0]["masked_tokens"]) == 4 * len(val)


@pytest.mark.parametrize("printed", [str, json.dumps, lambda items: str(np.array(items))])
def test_a_printed_list_is_the_list_that_json_lines_give(tmp_path, printed):
    frame = pandas.DataFrame(
        {"image": list(PHOTOS), "text": [["a red square", "it's red, [a] square"], ["the hexagon"]]}
    )
    files = PHOTOS | {"t.jsonl": frame.to_json(orient="records", lines=True)}
    files["t.csv"] = frame.assign(text=frame["text"].map(printed)).to_csv(index=False)
    lists, cells = (
        data.build(tmp_path, files, "retrieval", {"train": {"annotations": n}}) for n in ("t.jsonl", "t.csv")
    )
    assert data.whole(cells)["image_id"] == [0, 0, 1]
    assert (cells.digest, data.notes(cells)) == (lists.digest, "")


def test_brackets_alone_make_no_list_and_a_list_of_words_is_noted(tmp_path):
    texts = ["[2019]", "[...]", "[red] 'square'", ["a", "red", "square"]]
    files = PHOTOS | {"t.jsonl": data.jsonl(*({"image": "b.jpg", "text": text} for text in texts))}
    cache = data.build(tmp_path, files, "retrieval", {"train": {"annotations": "t.jsonl"}})
    rows = [row[1 : row.index(2)] for row in data.whole(cache)["language_tokens"]]
    assert rows == list(map(data.ids, [*texts[:3], *texts[3]]))
    assert '`text` is a list of single words in 1 row, such as ["a", "red", "square"]' in data.notes(cache)


def test_tables_in_several_folders_need_images(tmp_path):
    files = {f"{folder}/t.csv": "image,text\nb.jpg,red\n" for folder in "ab"}
    assert "so it needs `images`" in data.refusal(tmp_path, files, "retrieval", {"train": {"annotations": "*/t.csv"}})


def test_only_train_needs_captions(tmp_path):
    files = PHOTOS | {"new.csv": "image,caption\nb.jpg,a red square\n"}
    cache = data.build(tmp_path, files, "captioning", {"test": {"annotations": "new.csv"}}, tokenizer=None)
    assert list(data.whole(cache, "test")) == ["image", "image_id"] and "no column `text`" in data.notes(cache)
    message = data.refusal(tmp_path, files, "captioning", {"train": {"annotations": "new.csv"}})
    assert 'new.csv has no column `text`; it has "image", "caption"' in message


@pytest.mark.parametrize(
    ("row", "phrase"),
    [
        ("b.jpg,", "`text` is empty"),
        (",red", "`image` is empty"),
        ("sub,red", "sub is not a file"),
        ("b.jpg,a,b", "3"),
        ("b.jpg,[]", "an empty list"),
        ("b.jpg,['a' ... 'b']", "shortened"),
        pytest.param("b.jpg," + "é" * (2**19 + 1), "`text` has 1,048,578 bytes, and the limit is 1 MiB", id="huge"),
    ],
)
def test_a_bad_row(tmp_path, row, phrase):
    files = PHOTOS | {"t.csv": f"image,text\nb.jpg,red\n{row}\n"}
    message = data.refusal(tmp_path, files, "retrieval", {"train": {"annotations": "t.csv"}})
    assert phrase in message.partition("t.csv, line 3")[2].splitlines()[0]
