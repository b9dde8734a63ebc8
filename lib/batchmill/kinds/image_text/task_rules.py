"""The tasks, and what each decides of a recipe: which keys apply, their defaults, and which splits it may have."""

from typing import Any, Literal, NamedTuple, get_args

from batchmill.recipe.settings import TRAIN
from batchmill.tabular.options import Reading

Task = Literal[
    "nlvr2",
    "vqav2",
    "flickr30k",
    "coco_retrieval",
    "coco_captioning",
    "nocaps",
    "imagenet",
    "captioning",
    "retrieval",
    "classification",
]
TASKS = get_args(Task)
CAPTIONING = ("coco_captioning", "nocaps", "captioning")
RETRIEVAL = ("flickr30k", "coco_retrieval", "retrieval")
WITH_CLASSES = ("imagenet", "classification")
OWN_PHOTOS = ("classification", "captioning", "retrieval")  # the others are BEiT-3's
WITH_TEXT = tuple(task for task in TASKS if task not in WITH_CLASSES)
APPLIES_TO = {  # the keys that only some tasks take
    "tokenizer": WITH_TEXT,
    "max_length": WITH_TEXT,
    "min_answer_count": ("vqav2",),
    "answer_vocab": ("vqav2",),
    "normalize_answers": ("vqav2",),
    "rest_val_images": ("vqav2",),
    "crop_pct": WITH_CLASSES,
    "erase_prob": WITH_CLASSES,
    "mask_prob": CAPTIONING,
    "target": ("classification", "captioning"),
    **dict.fromkeys(["model", "inputs", *Reading.model_fields], OWN_PHOTOS),
}
MASK_PROB = 0.7


def misplaced(key: str, task: str) -> str | None:
    tasks = APPLIES_TO.get(key, TASKS)
    return None if task in tasks else f"`{key}` does not apply to {task}, only to {', '.join(tasks)}"


def task_defaults(task: str) -> dict[str, Any]:
    """Those that differ from the fields' own."""
    defaults: dict[str, Any] = {"exif": task in OWN_PHOTOS}
    if task in WITH_CLASSES:
        return defaults | {"image_store": "jpeg", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    if task in CAPTIONING:
        return defaults | {"input_size": 480, "max_length": 32}
    if task == "vqav2":
        return defaults | {"input_size": 480}
    return defaults | {"input_size": 384 if task in RETRIEVAL else 224}


def augment_defaults(task: str) -> dict[str, Any]:
    if task in WITH_CLASSES:
        return {"crop_scale": [0.08, 1.0], "randaug": True, "erase_prob": 0.25}
    if task in CAPTIONING:
        return {"randaug": True, "mask_prob": MASK_PROB}
    if task == "vqav2":
        return {"randaug": True}
    return {}


def split_names(task: str) -> list[str]:
    if task == "imagenet":
        return [TRAIN, "val"]
    if task == "vqav2":
        return [TRAIN, "val", "test", "test-dev"]
    return [TRAIN, "val", "test"]


class SplitKeys(NamedTuple):
    needed: set[str]
    optional: set[str]


def split_keys(task: str, name: str, is_held_out: bool, has_table: bool) -> SplitKeys:
    if task in OWN_PHOTOS and is_held_out:
        return SplitKeys({"source", "fraction"}, {"group_by"} if has_table else set())
    if task == "imagenet" or (task == "classification" and not has_table):
        return SplitKeys({"images"}, set())
    if task in OWN_PHOTOS:
        return SplitKeys({"annotations"}, {"images", *Reading.model_fields})
    if task == "vqav2" and name in (TRAIN, "val"):
        return SplitKeys({"images", "questions", "annotations"}, set())
    if task == "vqav2":
        return SplitKeys({"images", "questions"}, set())
    return SplitKeys({"images", "annotations"}, set())
