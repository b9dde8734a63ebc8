"""Recipe keys that may be written in several ways, each brought to one form."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from batchmill.errors import BadRow, quoted
from batchmill.recipe.file_keys import input_path
from batchmill.tabular.cells import cell_of
from batchmill.tokenizing.hub_tokenizer import folder_or_hub_name
from batchmill.tokenizing.words.splitters import LIBRARIES

MAX_LENGTH = 1 << 20


def _names(value: object) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f"should be a name in quotes, or a list of them, not {quoted(value)}")
    return _distinct(names)


def _distinct(items: list[str]) -> list[str]:
    seen: set[str] = set()
    for item in items:
        if item in seen:
            raise ValueError(f"has {quoted(item)} twice")
        seen.add(item)
    return items


def _inputs(value: object) -> object:
    return value if isinstance(value, dict) else {name: name for name in _names(value)}


def _chars(value: object) -> object:
    return value if isinstance(value, bool) or value == [] else _names(value)


def _per_input(value: object) -> object:
    numbers = value.values() if isinstance(value, dict) else [value]
    if not all(type(number) is int and 1 <= number <= MAX_LENGTH for number in numbers):
        raise ValueError(f"should be a number from 1 to {MAX_LENGTH}, or a table of them by input, not {quoted(value)}")
    return value


def _stopwords(value: object, info: ValidationInfo) -> object:
    return value if isinstance(value, bool) else input_path(value, info)


def _labels(value: Any) -> object:
    try:
        labels = cell_of(value, "labels") if isinstance(value, list) else None
    except BadRow:
        labels = None
    if not labels:
        raise ValueError(f"should be a list of labels, not {quoted(value)}")
    return _distinct([label.strip() for label in labels])


def _unlabelled(value: Any) -> object:
    try:
        values = cell_of(value if isinstance(value, list) else [value], "unlabelled")
    except BadRow:
        raise ValueError(f'should be a list of values, such as [-1, "?"], not {quoted(value)}') from None
    return [one.strip() for one in values or ()]


def _tokenizer(name: str, info: ValidationInfo) -> str:
    if name not in LIBRARIES and name.lower() in LIBRARIES:
        raise ValueError(f"is {quoted(name)}; did you mean `{name.lower()}`?")
    return name if name in LIBRARIES else folder_or_hub_name(name, info)


Names = Annotated[list[str], BeforeValidator(_names)]
InputColumns = Annotated[dict[str, str], BeforeValidator(_inputs), Field(min_length=1)]
Chars = Annotated[bool | list[str], BeforeValidator(_chars)]
PerInput = Annotated[int | dict[str, int], BeforeValidator(_per_input)]
Stopwords = Annotated[bool | Path, BeforeValidator(_stopwords)]
Labels = Annotated[list[str], BeforeValidator(_labels)]
Unlabelled = Annotated[list[str], BeforeValidator(_unlabelled)]
AnyTokenizer = Annotated[str, AfterValidator(_tokenizer)]
