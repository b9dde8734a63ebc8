"""Folders from `save_to_disk` of Hugging Face `datasets`. A recipe's validator asks, so faults are ValueErrors."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from batchmill.tabular.cells import listed

STATE, DATASET_DICT = "state.json", "dataset_dict.json"

Model = TypeVar("Model", bound=BaseModel)


class _DataFile(BaseModel):
    filename: str = Field(min_length=1)


class _State(BaseModel):
    files: list[_DataFile] = Field(alias="_data_files")
    indices: list[_DataFile] | None = Field(None, alias="_indices_data_files")  # only before `datasets` 2


class _DatasetDict(BaseModel):
    splits: list[str] = Field(min_length=1)


def is_saved_dataset(folder: Path) -> bool:
    return (folder / DATASET_DICT).is_file() or ((folder / STATE).is_file() and any(folder.glob("*.arrow")))


def saved_files(folder: Path) -> list[Path]:
    """Those that the dataset lists, in its order. Others, such as what `map` left there, are no part of it."""
    if (folder / DATASET_DICT).is_file():
        splits = _read(folder / DATASET_DICT, _DatasetDict).splits
        raise ValueError(
            f"names {folder}, a DatasetDict with the splits {listed(splits)}. "
            f'Name the folder of one, such as "{folder.name}/{splits[0]}"'
        )
    state = _read(folder / STATE, _State)
    if state.indices:
        raise ValueError(f"names {folder}, whose rows are chosen by an index. Save it again with a newer `datasets`")
    if not state.files:
        raise ValueError(f"names {folder}, a dataset without rows")
    return [Path(file.filename) for file in state.files]


def _read(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate_json(path.read_bytes())
    except ValidationError:
        raise ValueError(f"leads to {path}, which is not as `save_to_disk` writes it. Save the dataset again") from None
