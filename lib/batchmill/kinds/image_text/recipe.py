"""The keys of an image_text recipe. `task_rules` says which apply to each task, and their defaults there."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from batchmill.errors import InputError, quoted, suggest
from batchmill.kinds.image_text.task_rules import (
    CAPTIONING,
    OWN_PHOTOS,
    TASKS,
    WITH_CLASSES,
    Task,
    augment_defaults,
    misplaced,
    split_keys,
    split_names,
    task_defaults,
)
from batchmill.recipe import Folder, InputPath, Name, Recipe, Settings, Share
from batchmill.recipe.file_keys import beside_recipe
from batchmill.recipe.settings import TRAIN
from batchmill.storage.remote_path import path_of
from batchmill.tabular.cells import name_key
from batchmill.tabular.options import Files, Reading, TableSplit, check_splits
from batchmill.tokenizing import piece_tokenizer
from batchmill.tokenizing.hub_tokenizer import TokenizerName, folder_or_hub_name

MAX_SIDE = 4096
MODEL_LENGTH = 77  # the default `max_length` with `model`, which is CLIP's
SET_BY_MODEL = ("input_size", "crop_pct", "mean", "std")
_TABLE_KEYS = ("source", "fraction", "group_by", *Reading.model_fields)


def _tokenizer(name: str, info: ValidationInfo) -> str:
    """A sentencepiece model is known by its suffix. There is no context when a manifest is read back."""
    if not name.lower().endswith(piece_tokenizer.SUFFIXES):
        return folder_or_hub_name(name, info)
    path = beside_recipe(name, info)
    if path.is_dir():
        return folder_or_hub_name(name, info)
    if info.context and not path.is_file():
        raise ValueError(f"names {path}, which does not exist")
    return str(path)


def _crop_scale(shares: list[float]) -> list[float]:
    if len(shares) != 2 or not 0 < shares[0] <= shares[1] <= 1:
        raise ValueError("should be [least, most], two shares above 0 and up to 1")
    return shares


class Split(Reading):
    images: Folder | None = Field(None, description="The folder that image names start at.")
    annotations: Files | None = Field(None, description="The task's annotation file, or your own tables.")
    questions: InputPath | None = Field(None, description="vqav2: the questions.")
    source: str | None = Field(
        None, alias="from", description="With your own photos: take them out of that split instead."
    )
    fraction: float | None = Field(None, gt=0, lt=1, description="The share of its photos to take.")
    group_by: str | None = Field(None, description="Rows that agree in this column stay together.")

    _KEY_OF_FILES: ClassVar[str] = "annotations"

    def table(self) -> TableSplit:
        """A folder stands in for the files of a split without a table, so that all splits are checked alike."""
        files = [path_of(self.images)] if self.images and not self.annotations else self.annotations
        return TableSplit.model_construct(files=files, **{key: getattr(self, key) for key in _TABLE_KEYS})

    def annotation_file(self) -> Path | None:
        """For BEiT-3's tasks, in which a split has at most one."""
        return self.annotations[0] if self.annotations else None


class Augment(Settings):
    crop_scale: Annotated[list[float], AfterValidator(_crop_scale)] = Field([0.5, 1.0], description="The crop's area.")
    flip_prob: Share = Field(0.5, description="The chance of a horizontal flip.")
    randaug: bool = Field(False, description="RandAugment's colour and warp operations.")
    auto_contrast: Literal["stretch", "beit3"] = Field(
        "stretch", description="`beit3` washes images out, as BEiT-3 does."
    )
    erase_prob: Share | None = Field(None, description="With classes: the chance of random erasing.")
    mask_prob: Share | None = Field(None, description="Captioning: the share of tokens to predict.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Released pickles lack `auto_contrast`."""
        super().__setstate__(state | {"__dict__": {"auto_contrast": "stretch"} | state["__dict__"]})


class ImageTextRecipe(Reading, Recipe):
    task: Task = Field(description="What the model predicts, and how the annotations are read.")
    tokenizer: Annotated[str, AfterValidator(_tokenizer)] | None = Field(None, description="A file, folder or name.")
    model: TokenizerName | None = Field(None, description="A Hugging Face model, whose processor shapes the batches.")
    inputs: dict[str, str] | None = Field(None, description="With tables: the columns of `image` and `caption`.")
    target: str | None = Field(None, description="With tables: the column of labels, or of captions to predict.")
    input_size: int = Field(224, ge=1, le=MAX_SIDE, description="The side of the square image.")
    max_length: int = Field(64, ge=3, le=4096, description="Tokens, with BOS and EOS.")
    crop_pct: float = Field(1.0, gt=0, le=1, description="With classes: the crop's share of the short side.")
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

    def images_of(self, name: str) -> Path:
        """A held-out split has the folder of the split that it comes from. The default is the tables' folder."""
        split = self.splits[self.splits[name].source or name]
        if split.images:
            return path_of(split.images)
        assert split.annotations
        return split.annotations[0].parent

    @property
    def image_column(self) -> str | None:
        """None if the recipe leaves it to the table, which may have `image` or `file_name`."""
        return (self.inputs or {}).get("image")

    @property
    def paired_column(self) -> str:
        """The column that goes with an image: its label or its caption."""
        formats = {split.format or self.format for split in self.splits.values() if split.annotations}
        captions = "caption" if formats == {"coco"} else "text"
        usual = "label" if self.task == "classification" else captions
        return self.target or (self.inputs or {}).get("caption", usual)

    @model_validator(mode="before")
    @classmethod
    def _with_the_tasks_defaults(cls, keys: Any, info: ValidationInfo) -> Any:
        if not info.context:  # read back from a manifest, which has every key
            return keys
        task = keys.get("task")
        augment = keys.get("augment", {})
        if task not in TASKS or not isinstance(augment, dict):  # the fields will say what is wrong
            return keys
        for key in [*keys, *augment]:
            if fault := misplaced(key, task):
                raise ValueError(fault)
        defaults = task_defaults(task)
        if keys.get("model") is not None:
            _check_beside_model([*keys, *augment])
            defaults["max_length"] = MODEL_LENGTH
        return defaults | keys | {"augment": augment_defaults(task) | augment}

    @model_validator(mode="after")
    def _fits_the_task(self) -> Self:
        if self.task == "imagenet" and not 32 < self.input_size <= MAX_SIDE * self.crop_pct:
            raise ValueError(f"imagenet needs an `input_size` above 32, and at most {MAX_SIDE} times `crop_pct`")
        if self.input_size > MAX_SIDE * self.crop_pct:
            raise ValueError(f"`input_size` should be at most {MAX_SIDE} times `crop_pct`")
        known_splits = split_names(self.task)
        for name, split in self.splits.items():
            if name not in known_splits and self.task != "classification":
                raise ValueError(f"{self.task} has no split {quoted(name)}; {suggest(name, known_splits)}")
            self._check_source(name, split)
            self._check_keys(name, split)
            self._check_annotation_files(name, split)
        if self.task in OWN_PHOTOS:
            check_splits({name: split.table() for name, split in self.splits.items()}, self)
            self._check_columns()
        may_lack_text = self.task in WITH_CLASSES or (self.task in CAPTIONING and TRAIN not in self.splits)
        if not self.tokenizer and not self.model and not may_lack_text:
            raise ValueError(f"{self.task} has text, so it needs `tokenizer`: a .spm file, a folder or a Hub name")
        return self

    def _check_columns(self) -> None:
        table_keys = _given(self) & {"inputs", "target", *Reading.model_fields}
        if table_keys and not any(split.annotations for split in self.splits.values()):
            raise ValueError(f"`{min(table_keys)}` applies to tables, and no split has one in `annotations`")
        inputs = self.inputs or {}
        roles = ["image"] if self.task == "classification" else ["image", "caption"]
        if unknown := inputs.keys() - roles:
            raise ValueError(f"`inputs` of {self.task} has no {quoted(min(unknown))}; {suggest(min(unknown), roles)}")
        if any(column is not None and not column.strip() for column in (*inputs.values(), self.target)):
            raise ValueError("a column's name in `inputs` or `target` is empty")
        if inputs.get("caption", self.paired_column) != self.paired_column:
            raise ValueError("`target` and `caption` in `inputs` both name the column of captions; keep one")
        if name_key(self.paired_column) == name_key(self.image_column or "image"):
            raise ValueError(f"the column `{self.paired_column}` cannot hold both the images and what goes with them")

    def _check_source(self, name: str, split: Split) -> None:
        if self.task not in OWN_PHOTOS or split.source is None:
            return
        if self.task == "classification":
            sources = [other for other, keys in self.splits.items() if keys.source is None]
            wanted = "photos of its own"
        else:
            sources = [other for other, keys in self.splits.items() if keys.annotations]
            wanted = "a table"
        if split.source not in sources:
            raise ValueError(
                f"`from` of split `{name}` should name one with {wanted}; {suggest(split.source, sources)}"
            )

    def _check_keys(self, name: str, split: Split) -> None:
        has_table = bool(self.splits.get(split.source or name, split).annotations)
        needed, optional = split_keys(self.task, name, is_held_out=split.source is not None, has_table=has_table)
        given = _given(split)
        if missing := needed - given:
            raise ValueError(f"split `{name}` of {self.task} needs `{_as_written(min(missing))}`")
        if unwanted := given - needed - optional:
            raise ValueError(f"split `{name}` of {self.task} does not take `{_as_written(min(unwanted))}`")

    def _check_annotation_files(self, name: str, split: Split) -> None:
        files = split.annotations or []
        if not split.images and len({file.parent for file in files}) > 1:
            raise ValueError(f"the tables of split `{name}` lie in several folders, so it needs `images`")
        if self.task not in OWN_PHOTOS and len(files) > 1:
            raise ValueError(f"`annotations` of split `{name}` should be one file")


def check_augment_fits(augment: Augment, task: str) -> None:
    """For settings that are given to a loader. A key has a value exactly if it applies to the task."""
    for key, value in augment:
        fault = misplaced(key, task)
        if fault and value is not None:
            raise InputError(f"in `augment`: {fault}")
        if not fault and value is None:
            raise InputError(f"in `augment`: `{key}` should be a number from 0 to 1")


def _check_beside_model(keys: list[str]) -> None:
    for key in keys:
        if key in SET_BY_MODEL:
            raise ValueError(f"`{key}` does not apply with `model`, whose processor decides it")
        if key == "mask_prob":
            raise ValueError("`mask_prob` does not apply with `model`, whose captions are not masked")


def _given(settings: Settings) -> set[str]:
    """A recipe that is read back from a manifest has every key, so only the values tell."""
    fields = type(settings).model_fields
    return {key for key, value in settings if value != fields[key].get_default(call_default_factory=True)}


def _as_written(field: str) -> str:
    return "from" if field == "source" else field
