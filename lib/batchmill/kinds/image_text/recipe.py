"""The keys of an image_text recipe. The task decides which apply, and their defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from batchmill.errors import quoted, suggest
from batchmill.recipe import Folder, InputPath, Name, Recipe, Settings, Share
from batchmill.recipe.file_keys import beside_recipe
from batchmill.tabular.options import Files, Reading, TableSplit, check_splits
from batchmill.tokenizing import piece_tokenizer
from batchmill.tokenizing.hub_tokenizer import folder_or_hub_name

Task = Literal[
    "nlvr2", "vqav2", "flickr30k", "coco_retrieval", "coco_captioning", "nocaps", "imagenet", "captioning", "retrieval"
]
TASKS = get_args(Task)
CAPTIONING, RETRIEVAL = ("coco_captioning", "nocaps", "captioning"), ("flickr30k", "coco_retrieval", "retrieval")
FROM_TABLES = ("captioning", "retrieval")
TRAIN, MAX_SIDE = "train", 4096
APPLIES_TO = {
    **dict.fromkeys(["tokenizer", "max_length"], tuple(task for task in TASKS if task != "imagenet")),
    **dict.fromkeys(["min_answer_count", "answer_vocab", "normalize_answers", "rest_val_images"], ("vqav2",)),
    **dict.fromkeys(["crop_pct", "erase_prob"], ("imagenet",)),
    "mask_prob": CAPTIONING,
}
_TABLE_KEYS = ("source", "fraction", "group_by", *Reading.model_fields)


def _defaults(task: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that differ from the fields' own: of the recipe, and of [augment]."""
    if task == "imagenet":
        colours = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
        return {"image_store": "jpeg", **colours}, {"crop_scale": [0.08, 1.0], "randaug": True, "erase_prob": 0.25}
    keys: dict[str, Any] = {"exif": task in FROM_TABLES}
    if task in CAPTIONING:
        return keys | {"input_size": 480, "max_length": 32}, {"randaug": True, "mask_prob": 0.7}
    if task == "vqav2":
        return keys | {"input_size": 480}, {"randaug": True}
    return keys | {"input_size": 384 if task in RETRIEVAL else 224}, {}


def _tokenizer(name: str, info: ValidationInfo) -> str:
    if not name.lower().endswith(piece_tokenizer.SUFFIXES) or (path := beside_recipe(name, info)).is_dir():
        return folder_or_hub_name(name, info)
    if info.context and not path.is_file():
        raise ValueError(f"names {path}, which does not exist")
    return str(path)


def _scale(shares: list[float]) -> list[float]:
    if len(shares) != 2 or not 0 < shares[0] <= shares[1] <= 1:
        raise ValueError("should be [least, most], two shares above 0 and up to 1")
    return shares


class Split(Reading):
    images: Folder | None = Field(None, description="The folder that image names start at.")
    annotations: Files | None = Field(None, description="The task's annotation file, or your own tables.")
    questions: InputPath | None = Field(None, description="vqav2: the questions.")
    source: str | None = Field(None, alias="from", description="With tables: take photos out of that split instead.")
    fraction: float | None = Field(None, gt=0, lt=1, description="The share of its photos to take.")
    group_by: str | None = Field(None, description="Rows that agree in this column stay together.")

    def table(self) -> TableSplit:
        return TableSplit.model_construct(files=self.annotations, **{key: getattr(self, key) for key in _TABLE_KEYS})


class Augment(Settings):
    crop_scale: Annotated[list[float], AfterValidator(_scale)] = Field([0.5, 1.0], description="The crop's area.")
    flip_prob: Share = Field(0.5, description="The chance of a horizontal flip.")
    randaug: bool = Field(False, description="RandAugment's colour and warp operations.")
    erase_prob: Share | None = Field(None, description="imagenet: the chance of random erasing.")
    mask_prob: Share | None = Field(None, description="Captioning: the share of tokens to predict.")


class ImageTextRecipe(Recipe):
    task: Task = Field(description="What the model predicts, and how the annotations are read.")
    tokenizer: Annotated[str, AfterValidator(_tokenizer)] | None = Field(None, description="A file, folder or name.")
    input_size: int = Field(224, ge=1, le=MAX_SIDE, description="The side of the square image.")
    max_length: int = Field(64, ge=3, le=4096, description="Tokens, with BOS and EOS.")
    crop_pct: float = Field(1.0, gt=0, le=1, description="imagenet: the centre crop's share of the short side.")
    min_answer_count: int = Field(9, ge=1, lt=2**63, description="vqav2: the least count of an answer.")
    answer_vocab: InputPath | None = Field(None, description="vqav2: an answer2label.txt, in place of counting.")
    normalize_answers: bool = Field(False, description="vqav2: normalise the annotators' answers too.")
    rest_val_images: int = Field(1000, ge=1, lt=2**63, description="vqav2: images held out as `val`.")
    allow_truncated: bool = Field(False, description="Decode files that are cut short, as far as they go.")
    image_store: Literal["pixels", "jpeg"] = Field("pixels", description="Fast, or small.")
    mean: list[Share] = Field([0.5] * 3, min_length=3, max_length=3, description="Of red, green and blue, from 0 to 1.")
    std: list[Annotated[float, Field(ge=1e-3, le=1)]] = Field(
        [0.5] * 3, min_length=3, max_length=3, description="Likewise."
    )
    exif: bool = Field(False, description="Turn photos upright by their EXIF orientation.")
    max_side: int | None = Field(None, ge=1, lt=2**31, description="Shrink larger photos to this before storing them.")
    splits: dict[Name, Split] = Field(min_length=1)
    augment: Augment = Augment()

    @model_validator(mode="before")
    @classmethod
    def _with_the_tasks_defaults(cls, keys: Any, info: ValidationInfo) -> Any:
        if (
            not info.context
            or keys.get("task") not in TASKS
            or not isinstance(augment := keys.get("augment", {}), dict)
        ):
            return keys
        for key in [*keys, *augment]:
            if fault := misplaced(key, keys["task"]):
                raise ValueError(fault)
        defaults, augment_defaults = _defaults(keys["task"])
        return defaults | keys | {"augment": augment_defaults | augment}

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        if self.task == "imagenet" and not 32 < self.input_size <= MAX_SIDE * self.crop_pct:
            raise ValueError(f"imagenet needs an `input_size` above 32, and at most {MAX_SIDE} times `crop_pct`")
        names = [TRAIN, "val", *["test"] * (self.task != "imagenet"), *["test-dev"] * (self.task == "vqav2")]
        for name, split in self.splits.items():
            if name not in names:
                raise ValueError(f"{self.task} has no split {quoted(name)}; {suggest(name, names)}")
            self._check_keys(name, split)
        if self.task in FROM_TABLES:
            check_splits({name: split.table() for name, split in self.splits.items()}, Reading())
        if not self.tokenizer and self.task != "imagenet" and (self.task not in CAPTIONING or TRAIN in self.splits):
            raise ValueError(f"{self.task} has text, so it needs `tokenizer`: a .spm file, a folder or a Hub name")
        return self

    def _check_keys(self, name: str, split: Split) -> None:
        needed, optional = {"images", "annotations"}, set[str]()
        if self.task in FROM_TABLES and split.source is not None:
            needed, optional = {"source", "fraction"}, {"group_by"}
            if split.source not in (tables := [other for other, own in self.splits.items() if own.annotations]):
                raise ValueError(
                    f"`from` of split `{name}` should name one with a table; {suggest(split.source, tables)}"
                )
        elif self.task in FROM_TABLES:
            needed, optional = {"annotations"}, {"images", *Reading.model_fields}
        elif self.task == "imagenet":
            needed = {"images"}
        elif self.task == "vqav2":
            needed = {"images", "questions", *["annotations"] * (name in (TRAIN, "val"))}
        given = {key for key, value in split if value is not None}
        for keys, fault in ((needed - given, "needs"), (given - needed - optional, "does not take")):
            if keys:
                raise ValueError(f"split `{name}` of {self.task} {fault} `{min(keys).replace('source', 'from')}`")
        if not split.images and len({table.parent for table in split.annotations or ()}) > 1:
            raise ValueError(f"the tables of split `{name}` lie in several folders, so it needs `images`")
        if self.task not in FROM_TABLES and len(split.annotations or ()) > 1:
            raise ValueError(f"`annotations` of split `{name}` should be one file")

    def images_of(self, name: str) -> Path:
        split = self.splits[self.splits[name].source or name]
        return Path(split.images) if split.images else (split.annotations or [])[0].parent


def misplaced(key: str, task: str) -> str | None:
    tasks = APPLIES_TO.get(key, TASKS)
    return None if task in tasks else f"`{key}` does not apply to {task}, only to {', '.join(tasks)}"
