"""A raw JSON file, read once: its pools and dialogs become parts that later stages take shard by shard."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Ragged, strings
from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.visual_dialog.recipe import MAX_WIDTH
from batchmill.kinds.visual_dialog.tables import ROUNDS
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.boundaries import cut_items, cut_texts
from batchmill.sources.documents import (
    check_text_size,
    holds_list,
    listed_under,
    plain_keys,
    read_document,
    text,
    whole,
)
from batchmill.sources.inputs import InputFile

TEXT_PART_BYTES = 512 << 10
DIALOG_PART_BYTES = 8 << 20
ROUND_FIELDS = ("question", "answer", "gt_index", "option_count")
NO_ROUND = (-1, -1, -1, 0)


class Dialog(NamedTuple):
    image_id: int = -1
    caption: str = ""
    rounds: Sequence[tuple[int, int, int, int]] = ()
    options: Array = np.empty(0, np.int32)  # of all rounds
    fault: str = ""


@dataclass
class _Spelled:
    """The pools of a file whose rounds spell their texts out, as in v0.5."""

    questions: dict[str, int] = field(default_factory=dict)
    answers: dict[str, int] = field(default_factory=dict)

    def compact(self, record: dict[str, Any]) -> dict[str, Any]:
        record = plain_keys(record)
        if isinstance(options := record.get(key := _options_key(record)), list):
            with suppress(BadRow):
                record[key] = array("i", [_number(self.answers, text(option, key)) for option in options])
        for name, pool in (("question", self.questions), ("answer", self.answers)):
            if isinstance(record.get(name), str):
                with suppress(BadRow):
                    _number(pool, text(record[name], name))
        return record


def _number(pool: dict[str, int], entry: str) -> int:
    return pool.setdefault(entry, len(pool))


def _options_key(record: dict[str, Any]) -> str:
    return "answer_options" if "answer_options" in record else "options"


def _compact(record: dict[str, Any]) -> dict[str, Any]:
    """As Python objects, the options of v1.0 train alone would take 5 GB."""
    record = plain_keys(record)
    if isinstance(options := record.get(key := _options_key(record)), list):
        with suppress(TypeError, OverflowError):
            record[key] = array("i", options)
    return record


@shard("batchmill.kinds.visual_dialog.raw_file.index_file")
def index_file(out: Output, *, file: InputFile) -> Facts:
    spelled = _Spelled() if holds_list(file) else None
    document = read_document(file, spelled.compact if spelled else _compact)
    if spelled:
        header, records, pools = {"version": "0.5"}, document, [list(spelled.questions), list(spelled.answers)]
    elif isinstance(document, dict) and isinstance(data := document.get("data"), dict):
        header, records = document, listed_under(file, data, "dialogs")
        pools = [_pool(file, data, name) for name in ("questions", "answers")]
    else:
        raise InputError(f"{file.path} has no known layout: a list of dialogs (v0.5), or an object with `data`")

    try:
        for entry in chain(*pools):
            check_text_size(entry, "a question or an answer")
    except BadRow as error:
        raise InputError(f"{file.path}: {error}. It starts {quoted(entry)}") from None

    questions = [f"{question}?" for question in pools[0]]
    for name, pool in (("questions", questions), ("answers", pools[1])):
        for number, part in enumerate(cut_texts(pool, TEXT_PART_BYTES)):
            out.part(f"{name} {number}", {"text": strings(part)})
    dialogs = (_dialog(record, len(questions), len(pools[1]), spelled) for record in records)
    weighed = ((one, str(one.image_id), one.options.nbytes + 8 * len(one.caption) + 200) for one in dialogs)
    for number, piece in enumerate(cut_items(weighed, DIALOG_PART_BYTES)):
        _write_dialogs(out, number, piece)
    return {key: str(header.get(key))[:20] for key in ("version", "split")}


def _pool(file: InputFile, data: dict[str, Any], key: str) -> list[str]:
    try:
        return [text(entry, f"{key}[{place}]") for place, entry in enumerate(listed_under(file, data, key))]
    except BadRow as error:
        raise InputError(f"{file.path}: {error}") from None


def _dialog(record: Any, questions: int, answers: int, spelled: _Spelled | None) -> Dialog:
    """A bad one keeps its place, as `rows` may leave it out."""
    image_id = -1
    try:
        if not isinstance(record, dict):
            raise BadRow("should be an object with `image_id`, `caption` and `dialog`")
        image_id, caption = whole(record.get("image_id"), "image_id"), text(record.get("caption"), "caption")
        check_text_size(caption, "`caption`")
        if not isinstance(given := record.get("dialog"), list):
            raise BadRow("`dialog` should be a list of rounds")
        if len(given) > ROUNDS:
            raise BadRow(f"has {len(given)} rounds, and {ROUNDS} is the most")
        rounds, options = [], [np.empty(0, np.int32)]
        for number, one in enumerate(given):
            try:
                question, answer, truth, own = _round(one, questions, answers, spelled)
            except BadRow as error:
                raise BadRow(f"round {number} {error}") from None
            rounds.append((question, answer, truth, len(own)))
            options.append(own)
        return Dialog(image_id, caption, rounds, np.concatenate(options))
    except BadRow as error:
        return Dialog(image_id, fault=str(error))


def _round(record: Any, questions: int, answers: int, spelled: _Spelled | None) -> tuple[int, int, int, Array]:
    if not isinstance(record, dict) or not record.keys() & {"question", "answer", "answer_options", "options"}:
        raise BadRow("should be an object with `question`, `answer`, its options and `gt_index`")
    options = _options(record, answers, spelled is not None)
    if spelled:
        pools = {"question": spelled.questions, "answer": spelled.answers}
        question, answer = (-1 if record.get(key) is None else pools[key][text(record[key], key)] for key in pools)
    else:
        question, answer = _position(record, "question", questions), _position(record, "answer", answers)
    return question, answer, _position(record, "gt_index", len(options)), options


def _options(record: dict[str, Any], answers: int, is_spelled: bool) -> Array:
    if (given := record.get(_options_key(record))) in (None, [], array("i")):
        return np.empty(0, np.int32)
    if not isinstance(given, array if is_spelled else list | array):
        raise BadRow(f"should have a list of options that are all {'text' if is_spelled else 'positions in `answers`'}")
    if len(given) > MAX_WIDTH:
        raise BadRow(f"has {len(given):,} options, and the limit is {MAX_WIDTH:,}")
    options = np.asarray(given if isinstance(given, array) else [whole(option, "answer_options") for option in given])
    if options.view(f"u{options.itemsize}").max() >= answers:  # which also catches the negative
        raise BadRow(f"names answer {options[(options < 0) | (options >= answers)][0]}, and there are {answers:,}")
    return options.astype(np.int32, copy=False)


def _position(record: dict[str, Any], key: str, count: int) -> int:
    if record.get(key) is None:
        return -1
    if (place := whole(record[key], key)) >= count:
        fault = f"has `gt_index` {place}, and {counted(count, 'option')}"
        raise BadRow(fault if key == "gt_index" else f"names {key} {place}, and there are {count:,}")
    return place


def _write_dialogs(out: Output, number: int, dialogs: Sequence[Dialog]) -> None:
    rounds = np.array([[*one.rounds, *[NO_ROUND] * (ROUNDS - len(one.rounds))] for one in dialogs], np.int32)
    columns = {
        "image_id": np.array([one.image_id for one in dialogs], np.int64),
        "num_rounds": np.array([len(one.rounds) for one in dialogs]),
        "fault": [one.fault for one in dialogs],
    }
    out.part(f"dialogs {number}", columns | dict(zip(ROUND_FIELDS, rounds.transpose(2, 0, 1), strict=True)))
    out.part(f"options {number}", {"options": Ragged.from_rows([one.options for one in dialogs], np.int32)})
    out.part(f"captions {number}", {"text": strings([one.caption for one in dialogs])})
