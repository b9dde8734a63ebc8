"""A folder that BEiT-3 takes as its `--data_path`: the index files, and links to the images under its fixed names."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from batchmill.columns.arrays import Ragged
from batchmill.errors import InputError
from batchmill.kind import Exported, KindContents
from batchmill.kinds.image_text.answers import SCORES
from batchmill.kinds.image_text.recipe import TRAIN, ImageTextRecipe
from batchmill.kinds.image_text.tables import INDEX_PREFIX
from batchmill.kinds.image_text.vqa import REST_VAL, TRAINABLE_VAL

SLICE_ROWS = 1 << 14
_VQA_FOLDERS = {TRAIN: "train2014", "val": "val2014", "test": "test2015", "test-dev": "test2015"}
_NLVR2 = {TRAIN: ("train", "images/train"), "val": ("dev", "dev"), "test": ("test-P", "test1")}
_UPSTREAM_TASKS = {"captioning": "coco_captioning", "retrieval": "coco_retrieval"}


def export_files(contents: KindContents) -> Exported:
    recipe, links = cast(ImageTextRecipe, contents.recipe), dict[str, Path]()
    exported: dict[str, Any] = {}
    for name, (split, portions) in _index_files(recipe).items():
        prefix = ""
        if split in recipe.splits:
            prefix, own = _links(contents, recipe, split)
            for link, target in own.items():
                if links.setdefault(link, target) != target:
                    raise InputError(f"BEiT-3 has one folder `{link}`, and the recipe has {links[link]} and {target}")
        exported[name] = partial(_write_lines, chain(*(_items(contents, portion, prefix) for portion in portions)))
    if recipe.task == "vqav2":
        answers = [{"answer": answer, "label": label} for label, answer in enumerate(contents.manifest.info["labels"])]
        exported["answer2label.txt"] = partial(_write_lines, answers)
    return exported | links


def _index_files(recipe: ImageTextRecipe) -> dict[str, tuple[str, list[str]]]:
    """Each with its split and its portions. VQA's are written even if empty, as upstream opens them all the same."""
    if recipe.task == "vqav2":
        files = {name: (name, [name]) for name in _VQA_FOLDERS} | {"val": ("val", [REST_VAL, TRAINABLE_VAL])}
        files |= {name: ("val", [name]) for name in (REST_VAL, TRAINABLE_VAL)}
        return {f"vqa.{name}.jsonl": own for name, own in files.items()}

    def stem(split: str) -> str:
        if recipe.task in ("nlvr2", "imagenet"):
            return f"{recipe.task}.{_NLVR2[split][0] if recipe.task == 'nlvr2' else split}.index"
        is_coco = recipe.task == "nocaps" and split == TRAIN
        return f"{'coco_captioning' if is_coco else _UPSTREAM_TASKS.get(recipe.task, recipe.task)}.{split}"

    return {f"{stem(split)}.jsonl": (split, [split]) for split in recipe.splits}


def _links(contents: KindContents, recipe: ImageTextRecipe, split: str) -> tuple[str, dict[str, Path]]:
    """What a split's image paths start with, and the links that make them open."""
    task, images = recipe.task, recipe.images_of(split)
    if task.startswith("coco_") or (task == "nocaps" and split == TRAIN):
        folders = {
            name[: name.find("/") + 1].rstrip("/") for name in contents.table(INDEX_PREFIX + split).read()["image"]
        }
        if not folders & {"", ".", ".."}:
            return "", {folder: images / folder for folder in sorted(folders)}
    fixed = _VQA_FOLDERS[split] if task == "vqav2" else _NLVR2[split][1] if task == "nlvr2" else split
    prefix = "flickr30k-images" if task == "flickr30k" else fixed
    return prefix, {prefix: images}


def _items(contents: KindContents, portion: str, prefix: str) -> Iterator[dict[str, Any]]:
    if (name := INDEX_PREFIX + portion) not in contents.manifest.tables:
        return
    table, task = contents.table(name), contents.manifest.info["task"]
    for start in range(0, len(table), SLICE_ROWS):
        columns = table.take(np.arange(start, min(start + SLICE_ROWS, len(table))))
        for values in zip(*map(_listed, columns.values()), strict=True):
            yield _item(task, dict(zip(columns, values, strict=True)), prefix)


def _listed(column: Any) -> list[Any]:
    if isinstance(column, Ragged):
        return [row.tolist() for row in np.split(column.values, column.offsets[1:-1])]
    return column if isinstance(column, list) else column.tolist()


def _item(task: str, row: dict[str, Any], prefix: str) -> dict[str, Any]:
    item = {f"{key}_path": posixpath.join(prefix, row[key]) for key in ("image", "image2") if key in row}
    text = {} if task == "imagenet" else {"text_segment": row.get("tokens")}
    if task == "vqav2":
        text |= {"labels": row.get("labels", []), "scores": [SCORES[votes] for votes in row.get("votes", [])]}
    return item | text | {key: row[key] for key in ("label", "identifier", "qid", "image_id") if key in row}


def _write_lines(items: Iterable[dict[str, Any]], path: Path) -> None:
    with path.open("w", encoding="ascii", newline="") as file:
        file.writelines(f"{json.dumps(item)}\n" for item in items)
