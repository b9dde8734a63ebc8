"""Photos that a table holds in its own cells."""

import pytest

import batchmill
from tests import support
from tests.image_text import data
from tests.tables.arrow_files import class_label, parquet_of, with_features
from tests.tables.tar_files import tar_of

PHOTOS = {f"{n}.jpg": data.photo(n) for n in (2, 0, 1)}
TEXTS = ["a red square", "the hexagon", "the square is red"]
HUB = [{"bytes": content, "path": name} for name, content in PHOTOS.items()]


def build(root, files, task="retrieval", splits=None, **keys):
    return data.build(root, files, task, {"train": {"annotations": next(iter(files))}} | (splits or {}), **keys)


def test_the_same_photos_give_the_same_digest_wherever_they_lie(tmp_path):
    by_path = [{"bytes": None, "path": name} for name in PHOTOS]
    members = PHOTOS | {name.replace("jpg", "text"): text for name, text in zip(PHOTOS, TEXTS, strict=True)}
    forms = [
        {"t.parquet": parquet_of({"image": list(PHOTOS), "text": TEXTS})} | PHOTOS,
        {"t.parquet": parquet_of({"image": [name.encode() for name in PHOTOS], "text": TEXTS})} | PHOTOS,
        {"t.jsonl": data.jsonl(*({"image": i, "text": t} for i, t in zip(by_path, TEXTS, strict=True)))} | PHOTOS,
        {"t.parquet": parquet_of({"image": [HUB[0], by_path[1], HUB[2]], "text": TEXTS}), "0.jpg": PHOTOS["0.jpg"]},
        {"t.parquet": parquet_of({"image": HUB, "text": TEXTS})},
        {"t.tar": tar_of(members)},
    ]
    assert len({build(tmp_path / str(number), files).digest for number, files in enumerate(forms)}) == 1


@pytest.mark.parametrize("name", [None, "image.jpg", "no struct"])
def test_content_tells_photos_apart_whatever_their_names(tmp_path, name):
    contents = [data.photo(n % 20) for n in range(40)]
    cells = contents if name == "no struct" else [{"bytes": content, "path": name} for content in contents]
    table = parquet_of({"image": cells, "text": ["red"] * 40})
    cache = build(tmp_path, {"t.parquet": table}, splits={"val": {"from": "train", "fraction": 0.4}})
    seen = []
    for split in cache.splits:
        batch = data.tensors(cache, split)
        traces = [cache.trace(split, position) for position in range(len(batch["image"]))]
        for levels, (origin,) in zip(data.levels(batch["image"]), traces, strict=True):
            assert (levels == data.squeezed(data.opened(contents[origin["record"] - 1]))).all()
        seen.append({(origin["record"] - 1) % 20 for (origin,) in traces})
        assert len(set(batch["image_id"].tolist())) == len(seen[-1])
    assert seen[0].isdisjoint(seen[1])


def test_classes_and_bad_cells(tmp_path):
    cells = [*HUB, {"bytes": b"\0no photo", "path": "x.jpg"}, None, {"bytes": b"", "path": None}]
    table = with_features({"image": cells, "label": [1, 0, 1, 0, 0, 0]}, {"label": class_label("dog", "cat")})
    cache = build(tmp_path, {"t.parquet": parquet_of(table)}, "classification", max_bad_rows=0.5)
    assert cache.decode(data.tensors(cache)["label"]) == ["cat", "dog", "cat"]
    assert sorted(cache.rejects["line"]) == [4, 5, 6] and "x.jpg" in " ".join(cache.rejects["cause"])


def test_a_new_caption_decodes_nothing_again_and_damage_heals(tmp_path):
    def recipe(texts):
        files = {"t.parquet": parquet_of({"image": HUB, "text": texts})}
        return data.write(tmp_path / "data", files, "retrieval", {"train": {"annotations": "t.parquet"}})

    support.build(recipe(TEXTS), tmp_path / "out")
    second = support.build(recipe(TEXTS[::-1]), tmp_path / "out")
    assert "features" not in support.built_by_step(second)
    (stored,) = [
        path for path in (tmp_path / "out/.store/blobs").glob("*/*") if path.read_bytes().startswith(b"\xff\xd8")
    ]
    support.flip_bit(stored)
    assert support.build(recipe(TEXTS[::-1]), tmp_path / "out").digest == second.digest


def test_they_cannot_be_exported_as_files(tmp_path, cli):
    cache = build(tmp_path, {"t.parquet": parquet_of({"image": HUB, "text": TEXTS})})
    assert "lie inside its table" in cli(f"export {cache.path} exported", 1)


def test_a_photo_is_never_read_as_text(tmp_path):
    with pytest.raises(batchmill.InputError, match="`text` holds a dict"):
        build(tmp_path, {"t.parquet": parquet_of({"image": HUB, "text": HUB})})
