"""The values that the keys of cleaning may take. A recipe's validator asks, so faults are ValueErrors."""

import datetime
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from batchmill.errors import quoted
from batchmill.recipe.file_keys import beside_recipe
from batchmill.storage.remote import is_url

BOUNDS = {"min", "max"}
_SCALARS = (str, int, float)


def _local(name: str, info: ValidationInfo) -> Path:
    if is_url(name):
        raise ValueError(
            f"is {quoted(name)}; a script and its files are not taken from a URL. Copy them beside the recipe"
        )
    return beside_recipe(name, info)


def _transform(value: object, info: ValidationInfo) -> str:
    """The script is not loaded, since only a build may run it."""
    if callable(value):
        raise ValueError('should be text, such as "clean.py:tidy": the bytes of that file say when to run it again')
    file, _, function = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError(f'should name a file and a function in it, such as "clean.py:tidy", not {quoted(value)}')
    path = _local(file, info)
    if info.context and not path.is_file():
        raise ValueError(f"names {path}, which does not exist")
    return f"{path}:{function}"


def _transform_file(name: str, info: ValidationInfo) -> str:
    path = _local(name, info)
    if info.context and not path.exists():
        raise ValueError(f"names {path}, which does not exist")
    return str(path)


def _options(value: Any) -> Any:
    """Only what TOML could hold, so that its spelling can stand for it in a key."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _options(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_options, value))
    if value is None or type(value) in (*_SCALARS, bool, datetime.date, datetime.time, datetime.datetime):
        return value
    raise ValueError(f"holds a {type(value).__name__}; it should hold only text, numbers, lists and tables of them")


def _keep(table: dict[str, Any]) -> dict[str, Any]:
    rules = dict(_by_dotted_name(table))
    for column, rule in rules.items():
        if isinstance(rule, dict):
            _check_bounds(column, rule)
            continue
        values = rule if isinstance(rule, list) else [rule]
        if not values or not all(isinstance(value, _SCALARS) for value in values):
            raise ValueError(
                f"should give `{column}` a value, a list of values, or `min` and `max`; not {quoted(rule)}"
            )
    return rules


def _by_dotted_name(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads `meta.language = "en"` as a table in a table."""
    for key, value in table.items():
        if isinstance(value, dict) and value and BOUNDS.isdisjoint(value):
            yield from _by_dotted_name(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check_bounds(column: str, bounds: Mapping[str, Any]) -> None:
    are_numbers = all(type(bound) in (int, float) and not math.isnan(bound) for bound in bounds.values())
    if not bounds or not BOUNDS.issuperset(bounds) or not are_numbers:
        raise ValueError(f"should give `{column}` only `min` and `max`, as numbers; not {quoted(bounds)}")
    if bounds.get("min", -math.inf) > bounds.get("max", math.inf):
        raise ValueError(f"gives `{column}` a `min` above its `max`")


def script_path(transform: str) -> Path:
    return Path(transform.rpartition(":")[0])


Transform = Annotated[str, BeforeValidator(_transform)]
TransformFile = Annotated[str, AfterValidator(_transform_file)]
Options = Annotated[dict[str, Any], AfterValidator(_options)]
Keep = Annotated[dict[str, Any], Field(min_length=1), AfterValidator(_keep)]
