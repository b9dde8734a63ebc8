"""Vocabularies to reuse: a cache's vocab.json, or NeuronBlocks' problem.pkl."""

import codecs
import io
from typing import Any

import orjson

from batchmill.errors import InputError
from batchmill.kinds.text.counting import LABELS, SPECIALS, Numbering, framed_labels, write_vocab
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.pickle_sizes import Oversized, size_checked
from batchmill.sources.pickles import Globals, Refused, load_allowed
from batchmill.storage.nesting import PastLimit, check_json


class _Shell:
    """Stands in for any of NeuronBlocks' classes, and keeps only their state."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state


PROBLEM_GLOBALS: Globals = {("collections", "Counter"): dict} | {
    (f"core.{name}", name): _Shell
    for name in ("CellDict", "EnglishTokenizer", "ChineseTokenizer", "EnglishTextPreprocessor")
}


@shard("batchmill.kinds.text.saved_vocab.reuse_shard")
def reuse_shard(out: Output, *, file: InputFile, numbering: Numbering) -> Facts:
    data = file.read().removeprefix(codecs.BOM_UTF8)
    try:
        saved = _from_json(data) if data.lstrip().startswith(b"{") else _from_problem(data)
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
    if numbering.labels:
        saved[LABELS] = framed_labels(numbering.labels, numbering.crf_labels)
    for name in numbering.names.values():
        if name not in saved:
            raise InputError(f"`vocab`: {file.path} has no vocabulary `{name}`; it has {', '.join(map(str, saved))}")
        items, first = saved[name], SPECIALS if name != LABELS else SPECIALS[: numbering.crf_labels]
        if not isinstance(items, list) or not all(type(item) is str for item in items) or len({*items}) < len(items):
            raise InputError(f"`vocab`: in {file.path}, `{name}` should be a list of distinct strings")
        if tuple(items[: len(first)]) != first:
            raise InputError(f"`vocab`: in {file.path}, `{name}` should start with {' '.join(first)}")
    return write_vocab(out, {name: saved[name] for name in numbering.names.values()})


def _from_json(data: bytes) -> Any:
    check_json(data)
    return orjson.loads(data)


def _from_problem(data: bytes) -> dict[str, Any]:
    problem = load_allowed(size_checked(io.BytesIO(data).read, 0, len(data)), PROBLEM_GLOBALS)
    states = {name: shell.state for name, shell in problem["input_dicts"].items()}
    if problem["output_dict"] is not None:
        states[LABELS] = problem["output_dict"]
    return {name: _by_id(state["cell_id_map"]) for name, state in states.items()}


def _by_id(ids: dict[str, int]) -> list[str]:
    if sorted(ids.values()) != list(range(len(ids))):
        raise ValueError("its ids have gaps")
    return sorted(ids, key=ids.__getitem__)
