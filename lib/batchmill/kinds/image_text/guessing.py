"""A recipe for photos that a user has brought: `batchmill init FOLDER`."""

import glob
from pathlib import Path

from batchmill.errors import quoted
from batchmill.guessing.columns import LABEL_NAMES, label_column, text_column
from batchmill.guessing.guess import Column, Guess, Look, Setting, table_splits
from batchmill.kind.images import still_suffixes
from batchmill.kinds.image_text.class_folders import SUFFIXES
from batchmill.recipe.settings import PREDICT, TRAIN
from batchmill.sources.folder_entries import entries, is_leftover
from batchmill.tabular.attachments import is_file_struct
from batchmill.tabular.cells import plain_path
from batchmill.tabular.readers.tar import IMAGE_SUFFIXES

TOKENIZER = "google-bert/bert-base-uncased"
SEARCHED_DEPTH = 3  # of the folders in which a table's photos are sought


def guess(look: Look) -> Guess | None:
    if look.photo_folders:
        return _of_folders(look)
    with_images = [column for column in look.columns if _holds_images(column)]
    if not with_images:
        return None
    named = look.named("image", "file_name")
    return _of_tables(look, named if named in with_images else with_images[0], with_images)


def _of_folders(look: Look) -> Guess:
    splits = {}
    for split, folder in look.photo_folders.items():
        has_classes = any(not name.startswith(".") and not is_leftover(name) for name in entries(folder).folders)
        name = PREDICT if split == TRAIN and not has_classes else split
        splits[name] = [Setting("images", folder)]
    why = "each folder of photos is a class" if TRAIN in splits else "there are no class folders, so no labels"
    return Guess([Setting("task", "classification", why)], splits)


def _holds_images(column: Column) -> bool:
    suffixes = (*SUFFIXES, *(f".{suffix}" for suffix in IMAGE_SUFFIXES))
    if column.holds(str):
        return 2 * len([name for name in column.filled if name.lower().endswith(suffixes)]) > len(column.filled)
    if column.holds(bytes):
        return not column.filled[0].isascii()
    if not column.holds(dict) or not all(map(is_file_struct, column.filled)):
        return False
    suffix = Path(column.filled[0].get("path") or "").suffix.lower()
    return not suffix or suffix in still_suffixes()


def _of_tables(look: Look, image: Column, with_images: list[Column]) -> Guess:
    splits = table_splits(look, "annotations")
    if image.holds(str):
        for split, tables in look.tables.items():
            if folder := _folder_of_photos(look.top, tables[0], plain_path(image.filled[0]), split):
                splits[split].append(Setting("images", folder, "the table's photos seem to lie here"))
    caption = text_column(look, besides=with_images)
    listed_captions = look.named("captions", "caption", "sentences")
    label = label_column(look, besides=with_images)
    has_sentences = listed_captions or (caption and caption.mean_words > 2)
    if label and (label is look.named(*LABEL_NAMES) or not has_sentences):
        settings = [
            Setting("task", "classification", f"{quoted(label.name)} has {label.distinct:,} different values"),
            Setting("inputs", {"image": image.name}),
            Setting("target", label.name),
        ]
        return Guess(settings, splits, [image, label])
    if caption := listed_captions or caption:
        settings = [
            Setting("task", "captioning", 'the photos have texts; to match the two, set "retrieval"'),
            Setting("inputs", {"image": image.name, "caption": caption.name}),
            Setting("tokenizer", TOKENIZER, "name your model's own, or set `model`"),
        ]
        return Guess(settings, splits, [image, caption])
    settings = [Setting("task", "classification", "there are no labels"), Setting("inputs", {"image": image.name})]
    return Guess(settings, {PREDICT: splits[TRAIN]}, [image])


def _folder_of_photos(top: Path, table: Path, name: str, split: str) -> Path | None:
    """Where the first split's first photo lies. None if that is beside its table, which needs no key, or nowhere."""
    if Path(name).is_absolute() or (table.parent / name).exists():
        return None
    starts = [top, top.parent] if top.name.lower() == "annotations" else [top]
    patterns = ["*/" * depth + glob.escape(name) for depth in range(SEARCHED_DEPTH)]
    found = next((path for start in starts for pattern in patterns for path in start.glob(pattern)), None)
    if found is None:
        return None
    folder = found.parents[name.count("/")]
    of_this_split = folder.with_name(folder.name.replace(TRAIN, split)) if folder.name else folder
    return of_this_split if of_this_split.is_dir() else folder
