"""A folder that BEiT-3 takes as its `--data_path`: the index files, and links to the images under its fixed names."""

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Ragged
from batchmill.columns.parts import view_part
from batchmill.columns.table import Table
from batchmill.errors import InputError
from batchmill.kind import Exported, KindContents
from batchmill.kinds.image_text.recipe import ImageTextRecipe
from batchmill.kinds.image_text.tables import IMAGE_KEYS, REST_VAL, TRAINABLE_VAL, VQA_SCORES, export_table
from batchmill.kinds.image_text.task_rules import OWN_PHOTOS, WITH_CLASSES
from batchmill.recipe.settings import TRAIN

SLICE_ROWS = 1 << 14
_VQA_FOLDERS = {TRAIN: "train2014", "val": "val2014", "test": "test2015", "test-dev": "test2015"}
_NLVR2_FOLDERS = {TRAIN: "images/train", "val": "dev", "test": "test1"}
_NLVR2_SPLITS = {TRAIN: "train", "val": "dev", "test": "test-P"}
_UPSTREAM_TASKS = {"captioning": "coco_captioning", "retrieval": "coco_retrieval"}  # for a user's own photos

Item = dict[str, Any]  # a line of an index file


class _IndexFile(NamedTuple):
    name: str
    split: str  # of the recipe, whose folder has the images
    portions: Sequence[str]


class _ImageLayout(NamedTuple):
    prefix: str  # what a split's image paths start with
    links: dict[str, Path]  # by name: the folders that make those paths open


def export_files(contents: KindContents) -> Exported:
    recipe = contents.recipe
    assert isinstance(recipe, ImageTextRecipe)
    if recipe.task in OWN_PHOTOS:
        _refuse_attached(contents, recipe)
    writers: dict[str, Callable[[Path], None]] = {}
    links: dict[str, Path] = {}
    for file in _index_files(recipe):
        layout = _image_layout(contents, recipe, file.split)
        for link, target in layout.links.items():
            if links.setdefault(link, target) != target:
                raise InputError(f"BEiT-3 has one folder `{link}`, and the recipe has {links[link]} and {target}")
        writers[file.name] = partial(_write_lines, _items(contents, file.portions, layout.prefix))
    if recipe.task == "vqav2":
        answers = [{"answer": answer, "label": label} for label, answer in enumerate(contents.manifest.info["labels"])]
        writers["answer2label.txt"] = partial(_write_lines, answers)
    return {**writers, **links}


def _refuse_attached(contents: KindContents, recipe: ImageTextRecipe) -> None:
    """A sample of a table has two origins, unless its record holds the photo too."""
    for name, split in recipe.splits.items():
        if not recipe.splits[split.source or name].annotations:
            continue
        for located in contents.split(name).origins:
            if view_part(contents.data_of(located.part))["source"].lengths.min() < 2:
                raise InputError(f"BEiT-3 reads photos from files, and those of split `{name}` lie inside its table")


def _index_files(recipe: ImageTextRecipe) -> list[_IndexFile]:
    if recipe.task != "vqav2":
        return [_IndexFile(_file_name(recipe.task, split), split, [split]) for split in recipe.splits]
    # These are written even if they are empty, as BEiT-3 opens them all the same.
    return [
        _IndexFile("vqa.train.jsonl", TRAIN, [TRAIN]),
        _IndexFile("vqa.val.jsonl", "val", [REST_VAL, TRAINABLE_VAL]),
        _IndexFile("vqa.test.jsonl", "test", ["test"]),
        _IndexFile("vqa.test-dev.jsonl", "test-dev", ["test-dev"]),
        _IndexFile("vqa.rest_val.jsonl", "val", [REST_VAL]),
        _IndexFile("vqa.trainable_val.jsonl", "val", [TRAINABLE_VAL]),
    ]


def _file_name(task: str, split: str) -> str:
    if task == "nlvr2":
        return f"nlvr2.{_NLVR2_SPLITS[split]}.index.jsonl"
    if task in WITH_CLASSES:
        return f"imagenet.{split}.index.jsonl"
    if task == "nocaps" and split == TRAIN:  # nocaps trains on COCO
        return "coco_captioning.train.jsonl"
    return f"{_UPSTREAM_TASKS.get(task, task)}.{split}.jsonl"


def _image_layout(contents: KindContents, recipe: ImageTextRecipe, split: str) -> _ImageLayout:
    if split not in recipe.splits:
        return _ImageLayout("", {})
    images = recipe.images_of(split)
    is_coco = recipe.task.startswith("coco_") or (recipe.task == "nocaps" and split == TRAIN)
    if is_coco:
        # COCO's paths start with a folder such as `train2014`. If all of them do, each such folder gets a link.
        folders = set(map(_top_folder, contents.table(export_table(split)).read()["image"]))
        if folders.isdisjoint({"", ".", ".."}):
            return _ImageLayout("", {folder: images / folder for folder in sorted(folders)})
    folder = _upstream_folder(recipe.task, split)
    return _ImageLayout(folder, {folder: images})


def _top_folder(path: str) -> str:
    folder, slash, _ = path.partition("/")
    return folder if slash else ""


def _upstream_folder(task: str, split: str) -> str:
    if task == "vqav2":
        return _VQA_FOLDERS[split]
    if task == "nlvr2":
        return _NLVR2_FOLDERS[split]
    if task == "flickr30k":
        return "flickr30k-images"
    return split


def _items(contents: KindContents, portions: Sequence[str], prefix: str) -> Iterator[Item]:
    task = contents.manifest.info["task"]
    for name in map(export_table, portions):
        if name in contents.manifest.tables:  # an empty portion has no table
            for row in _rows(contents.table(name)):
                yield _item(task, row, prefix)


def _rows(table: Table) -> Iterator[dict[str, Any]]:
    for start in range(0, len(table), SLICE_ROWS):
        columns = table.take(np.arange(start, min(start + SLICE_ROWS, len(table))))
        for values in zip(*map(_as_list, columns.values()), strict=True):
            yield dict(zip(columns, values, strict=True))


def _as_list(column: Ragged | Array | list[str]) -> list[Any]:
    if isinstance(column, Ragged):
        return [row.tolist() for row in np.split(column.values, column.offsets[1:-1])]
    return column if isinstance(column, list) else column.tolist()


def _item(task: str, row: dict[str, Any], prefix: str) -> Item:
    """Its keys are in BEiT-3's order, so that the files agree byte for byte."""
    item: Item = {f"{key}_path": posixpath.join(prefix, row[key]) for key in IMAGE_KEYS if key in row}
    if task not in WITH_CLASSES:
        item["text_segment"] = row.get("tokens")
    if task == "vqav2":
        item["labels"] = row.get("labels", [])
        item["scores"] = [VQA_SCORES[votes] for votes in row.get("votes", [])]
    return item | {key: row[key] for key in ("label", "identifier", "qid", "image_id") if key in row}


def _write_lines(items: Iterable[Item], path: Path) -> None:
    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines(f"{json.dumps(item)}\n" for item in items)
