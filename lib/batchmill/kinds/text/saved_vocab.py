"""Reading the vocabularies that a recipe reuses: a cache's vocab.json, or NeuronBlocks' problem.pkl."""

import codecs
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson

from batchmill.errors import InputError
from batchmill.kinds.text.tables import LABELS, PAD, SPECIALS
from batchmill.sources.inputs import InputFile
from batchmill.sources.pickle_sizes import Oversized, size_checked
from batchmill.sources.pickles import Globals, Refused, load_allowed
from batchmill.storage.nesting import PastLimit, check_json


def read_saved(file: InputFile) -> dict[str, Any]:
    data = file.read().removeprefix(codecs.BOM_UTF8)
    try:
        return _from_json(data) if data.lstrip().startswith(b"{") else _from_problem(data)
    except Refused as error:
        raise InputError(
            f"`vocab`: {file.path} needs {error}, which no problem.pkl does, so it is not opened"
        ) from None
    except PastLimit as error:
        raise InputError(f"`vocab`: {file.path} {error}. Name a cache's vocab.json.") from None
    except Oversized as error:
        raise InputError(f"`vocab`: {file.path} is no whole problem.pkl: {error}. Copy or write it again.") from None
    except Exception as error:  # a broken pickle raises almost anything
        raise InputError(f"`vocab`: {file.path} is neither a vocab.json nor a problem.pkl ({error!r:.100})") from None


def check_saved(saved: Mapping[str, object], name: str, path: Path, crf_labels: bool) -> None:
    if name not in saved:
        raise InputError(f"`vocab`: {path} has no vocabulary `{name}`; it has {', '.join(map(str, saved))}")
    items = saved[name]
    if not isinstance(items, list) or not all(type(item) is str for item in items) or len(set(items)) < len(items):
        raise InputError(f"`vocab`: in {path}, `{name}` should be a list of distinct strings")
    first_items = list(SPECIALS)
    if name == LABELS:
        first_items = [SPECIALS[PAD]] if crf_labels else []
    if items[: len(first_items)] != first_items:
        raise InputError(f"`vocab`: in {path}, `{name}` should start with {' '.join(first_items)}")


def _from_json(data: bytes) -> dict[str, Any]:
    check_json(data)
    saved: dict[str, Any] = orjson.loads(data)
    return saved


class _Shell:
    """Stands in for any of NeuronBlocks' classes, and keeps only their state."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


_PROBLEM_GLOBALS: Globals = {("collections", "Counter"): dict} | {
    (f"core.{name}", name): _Shell
    for name in ("CellDict", "EnglishTokenizer", "ChineseTokenizer", "EnglishTextPreprocessor")
}


def _from_problem(data: bytes) -> dict[str, Any]:
    problem = load_allowed(size_checked(io.BytesIO(data).read, 0, len(data)), _PROBLEM_GLOBALS)
    states = {name: shell.state for name, shell in problem["input_dicts"].items()}
    if problem["output_dict"] is not None:
        states[LABELS] = problem["output_dict"]
    return {name: _by_id(state["cell_id_map"]) for name, state in states.items()}


def _by_id(ids: dict[str, int]) -> list[str]:
    if sorted(ids.values()) != list(range(len(ids))):
        raise ValueError("its ids have gaps")
    return sorted(ids, key=ids.__getitem__)
