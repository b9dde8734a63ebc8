"""Building several recipes, with or without Prefect, so that one's failure does not stop the rest."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchmill.api.discovery import find_recipes
from batchmill.errors import BatchmillError, InputError, cause_of
from batchmill.pipeline.build import Summary
from batchmill.recipe.toml_file import cache_name


@dataclass(frozen=True)
class Failure:
    name: str
    message: str


Outcome = Summary | Failure


def build_each(
    paths: Sequence[str | Path], build: Callable[[Path], Summary], report: Callable[[Outcome], None]
) -> list[Outcome]:
    """`report` is told each outcome as soon as it is known."""
    outcomes: list[Outcome] = []
    first_with_name: dict[str, Path] = {}
    for path in find_recipes(paths):
        name = cache_name(path)
        try:
            first = first_with_name.setdefault(name, path)
            if first != path:
                raise InputError(f"{path} and {first} would both build the cache `{name}`. Give one another `name`.")
            outcomes.append(build(path))
        except (BatchmillError, OSError) as error:
            outcomes.append(Failure(name, cause_of(error)))
        except Exception:  # a fault in batchmill, where the traceback is what helps
            outcomes.append(Failure(name, traceback.format_exc().rstrip()))
        report(outcomes[-1])
    return outcomes
