"""Which files of a folder are the data, and which split each belongs to."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from batchmill.errors import InputError
from batchmill.recipe.settings import TRAIN
from batchmill.sources.streams import COMPRESSIONS
from batchmill.tabular.file_trees import names_below
from batchmill.tabular.formats import READERS
from batchmill.tabular.readers.tar import IMAGE_SUFFIXES
from batchmill.tabular.saved_datasets import is_saved_dataset, saved_files
from batchmill.tabular.table_folders import TABLE_LOGS, is_hidden

LISTED_FILES = 5  # a split with more gets a pattern
FEW_TEXT_FILES = 3  # no more than these, or one for each split, are tables and not rows
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test[ab]?)(?:ing|id|idation|[ab])?(?![a-z])")
_ANSWER_KEY = re.compile(r"(?<![a-z])(label|answer|solution|submission)s?(?![a-z])")
_UNLABELLED = re.compile(r"unsup(ervised)?|unlabell?ed")
_TABLE_SUFFIXES = {suffix for reader in READERS for suffix in reader.suffixes}
_DOCUMENT_SUFFIXES = {  # of code and markup, whose first line is no header
    *(".py", ".js", ".ts", ".java", ".c", ".h", ".cpp", ".go", ".rs", ".rb", ".php", ".sh", ".sql"),
    *(".md", ".rst", ".tex", ".html"),
}
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|state|dataset_(info|infos|dict)|sample_submission)(\..*)?|.*\.toml")


@dataclass(frozen=True)
class Layout:
    """One of its three mappings is filled. Each is by split, starting with `train`."""

    tables: dict[str, list[Path]] = field(default_factory=dict)  # entries of `files`
    text_files: dict[str, list[Path]] = field(default_factory=dict)  # likewise, where each file is a row
    photo_folders: dict[str, Path] = field(default_factory=dict)
    photos: Sequence[Path] = ()  # that lie with the tables
    left_out: Sequence[Path] = ()  # other files that lie with the tables


def layout_of(path: Path) -> Layout:
    if not path.is_dir():
        return Layout(text_files={TRAIN: [path]}) if _is_document(path) else Layout(tables={TRAIN: [path]})
    names = [Path(name) for name in names_below(path) if not _ABOUT_THE_DATA.fullmatch(Path(name).name.lower())]
    photos = list(filter(_is_photo, names))
    tables = [name for name in names if _suffix(name) in _TABLE_SUFFIXES and not any(map(is_hidden, name.parts))]
    others = sorted(set(names).difference(photos, tables))
    texts = _of_main_suffix(others, weights=[1] * len(others))
    by_suffix = [name for name in others if _split_of(Path(name.suffix))]  # as `eng.train` and `eng.testa` are
    if any(_split_of(Path(name.suffix)) == TRAIN for name in by_suffix) and _are_most_of(path, by_suffix, names):
        return _of_tables(path, by_suffix, names, photos)
    if tables and len(texts) <= max(len(tables), len(photos), FEW_TEXT_FILES):
        main_tables = _of_main_suffix(tables, weights=[(path / name).stat().st_size for name in tables])
        return _of_tables(path, _live_tables(path, main_tables), names, photos)
    if photos and len(photos) >= len(texts):
        return Layout(photo_folders={split: path / _split_folder(own) for split, own in _by_split(photos).items()})
    if not texts:
        raise InputError(f"{path} holds no tables, photos or text files.")
    is_one_a_split = all(_split_of(Path(name.name)) for name in texts) and len({name.parent for name in texts}) == 1
    are_few = len(texts) == 1 or (is_one_a_split and len(texts) <= FEW_TEXT_FILES)
    if are_few and not _is_document(texts[0]):
        return _of_tables(path, texts, names, photos)
    trees = _by_split(texts, by_folder=True)
    if _common_folder(trees[TRAIN]) == Path():  # which holds the others too, as a source tree holds `test`
        trees = {TRAIN: texts}
    return Layout(text_files={split: _trees(path, own) for split, own in trees.items()})


def _of_tables(top: Path, tables: Sequence[Path], names: Sequence[Path], photos: Sequence[Path]) -> Layout:
    splits = {split: _without_answer_keys(own) for split, own in _by_split(tables).items()}
    return Layout(
        tables={split: _entries(top, own) for split, own in splits.items()},
        photos=photos,
        left_out=sorted(set(names).difference(photos, *splits.values())),
    )


def _are_most_of(top: Path, some: Sequence[Path], names: Sequence[Path]) -> bool:
    """By size, so that a `Dockerfile.train` does not pass for the data."""
    sizes = {name: (top / name).stat().st_size for name in names if (top / name).exists()}
    return 2 * sum(sizes.get(name, 0) for name in some) > sum(sizes.values())


def _without_answer_keys(names: list[Path]) -> list[Path]:
    """`test_labels.csv` beside `test.csv` has more columns for its rows, and not more rows."""
    return [name for name in names if not _ANSWER_KEY.search(name.name.lower())] or names


def _live_tables(top: Path, names: Sequence[Path]) -> list[Path]:
    """A recipe that lists files is taken at its word, so the rules for a folder of tables are applied here."""
    live = set(names)
    holders = {name.parent for name in names}
    for folder in sorted(holders.union(*(holder.parents for holder in holders))):
        if any((top / folder / log).is_dir() for log in TABLE_LOGS):
            raise InputError(
                f"{top / folder} is a Delta or Hudi table, whose files may hold deleted rows. "
                "Export it as plain Parquet."
            )
        if folder in holders and is_saved_dataset(top / folder):
            own = {name for name in names if name.parent == folder}
            try:
                live -= own.difference(folder / name for name in saved_files(top / folder))
            except ValueError as error:
                raise InputError(f"`init` {error}.") from None
    return [name for name in names if name in live] or list(names)


def _suffix(name: Path) -> str:
    return (Path(name.stem) if name.suffix.lower() in (*COMPRESSIONS, ".gzip") else name).suffix.lower()


def _is_photo(name: Path) -> bool:
    return name.suffix.lower().removeprefix(".") in IMAGE_SUFFIXES


def _is_document(name: Path) -> bool:
    return name.suffix.lower() in _DOCUMENT_SUFFIXES


def _of_main_suffix(names: Sequence[Path], weights: Iterable[int]) -> list[Path]:
    totals = Counter[str]()
    for name, weight in zip(names, weights, strict=True):
        totals[_suffix(name)] += weight
    main = max(totals, key=totals.__getitem__, default="")
    return [name for name in names if _suffix(name) == main]


def _split_of(name: Path) -> str | None:
    """The outermost word for a split decides."""
    match = _SPLIT.search(str(name).lower())
    return match and match[1]


def _by_split(names: Sequence[Path], by_folder: bool = False) -> dict[str, list[Path]]:
    """Files that name no split are left out if others name `train`, and are `train` otherwise."""
    groups: dict[str | None, list[Path]] = {}
    for name in names:
        telling = Path(*name.parent.parts[:1]) if by_folder or _is_photo(name) else name
        groups.setdefault(_split_of(telling), []).append(name)
    first = groups.pop(TRAIN, None) or groups.pop(None, None) or groups.pop(next(iter(groups)))
    return {TRAIN: first} | {split: own for split, own in groups.items() if split}


def _entries(top: Path, names: Sequence[Path]) -> list[Path]:
    """A pattern, if one matches just these many files."""
    if len(names) > LISTED_FILES:
        folder = _common_folder(names)
        start = re.split(r"[0-9]", names[0].stem)[0]
        depth = "" if all(name.parent == folder for name in names) else "**"
        pattern = Path(glob.escape(str(folder)), depth, f"{glob.escape(start)}*{names[0].suffix}")
        if set(top.glob(str(pattern))) == {top / name for name in names}:
            return [top / pattern]
    return [top / name for name in names]


def _split_folder(names: Sequence[Path]) -> Path:
    """The folder that holds the class folders of these photos, or the photos themselves."""
    inner = [name.parent for name in names if len(name.parts) > 1] or [Path()]
    folder = Path(os.path.commonpath(inner))
    is_one_class = len(set(inner)) == 1 and folder.name and not _split_of(Path(folder.name))
    return folder.parent if is_one_class else folder


def _trees(top: Path, names: Sequence[Path]) -> list[Path]:
    """One pattern, unless a folder such as IMDB's `unsup` would pass for a class."""
    folder = _common_folder(names)
    depth = len(folder.parts)
    inner = sorted({name.parts[depth] for name in names if len(name.parts) > depth + 1})
    classes = [folder / name for name in inner if not _UNLABELLED.fullmatch(name.lower())]
    starts = classes if 0 < len(classes) < len(inner) else [folder]
    return [top / glob.escape(str(start)) / "**" / f"*{names[0].suffix}" for start in starts]


def _common_folder(names: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([name.parent for name in names]))
