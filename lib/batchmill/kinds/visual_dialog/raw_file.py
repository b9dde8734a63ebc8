"""VisDial's raw JSON. A file is parsed once, into numbered parts that later stages take shard by shard.

In v0.9 and v1.0, rounds point into two pools of texts: the questions and the answers. In v0.5 they spell their texts
out, so the pools are gathered while the file is parsed.
"""

from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from batchmill.columns.arrays import Array, Ragged, strings
from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.visual_dialog.indexing import NO_IMAGE_ID
from batchmill.kinds.visual_dialog.recipe import MAX_WIDTH
from batchmill.kinds.visual_dialog.tables import ROUNDS
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.boundaries import cut_items, cut_texts
from batchmill.sources.documents import holds_list, listed_under, plain_keys, read_document
from batchmill.sources.inputs import InputFile
from batchmill.sources.values import check_text_size, text, whole

TEXT_GROUPS = ("questions", "answers", "captions")  # the parts that hold texts
TEXT_PART_BYTES = 512 << 10
DIALOG_PART_BYTES = 8 << 20
# Towards its part's size, a dialog counts its options, and these bytes for itself and for each letter of its caption.
BYTES_PER_DIALOG, BYTES_PER_LETTER = 200, 8
HEADER_LETTERS = 20  # kept of each value in a file's header

ABSENT = -1  # the position of a question, answer or true option that a round does not give
ROUND_FIELDS = ("question", "answer", "gt_index", "option_count")
NO_ROUND = (ABSENT, ABSENT, ABSENT, 0)

Record = dict[str, Any]  # a JSON object


@dataclass(frozen=True)
class Header:
    """What a file says of itself."""

    version: str
    split: str


@shard("batchmill.kinds.visual_dialog.raw_file.index_file")
def index_file(out: Output, *, file: InputFile) -> Header:
    document = _read_spelled(file) if holds_list(file) else _read_pooled(file)
    _check_text_sizes(file, chain(document.questions, document.answers))
    _write_pool(out, "questions", [f"{question}?" for question in document.questions])
    _write_pool(out, "answers", document.answers)

    parser = _DialogParser(len(document.questions), len(document.answers), document.spelled)
    weighed = (_weighed(parser.dialog(record)) for record in document.dialogs)
    for number, dialogs in enumerate(cut_items(weighed, DIALOG_PART_BYTES)):
        _write_dialogs(out, number, dialogs)
    return document.header


def image_name_prefix(header: Header, split: str) -> str:
    """What comes before the id in the file names of a split's images."""
    if header.version in ("0.5", "0.9"):
        folder = "val2014" if split == "test" else "train2014"
        return f"{folder}/COCO_{folder}_"
    if header.split in ("val2018", "test2018"):
        return f"VisualDialog_{header.split}/VisualDialog_{header.split}_"
    return ""  # v1.0 train mixes two COCO folders


# Parsing the file


@dataclass(frozen=True)
class _SpelledPools:
    """The pools of a v0.5 file: each distinct text, and its position."""

    questions: dict[str, int] = field(default_factory=dict)
    answers: dict[str, int] = field(default_factory=dict)

    def compact(self, record: Record) -> Record:
        """Like `_compact`, and enters a round's texts in the pools. What is not text is left for `_DialogParser`."""
        record = plain_keys(record)
        key = _options_key(record)
        options = record.get(key)
        if isinstance(options, list):
            with suppress(BadRow):
                record[key] = array("i", [_enter(self.answers, text(option, key)) for option in options])
        for name, pool in (("question", self.questions), ("answer", self.answers)):
            if isinstance(record.get(name), str):
                with suppress(BadRow):
                    _enter(pool, text(record[name], name))
        return record


@dataclass(frozen=True)
class _Document:
    header: Header
    questions: list[str]
    answers: list[str]
    dialogs: list[object]  # not yet checked
    spelled: _SpelledPools | None = None


def _read_spelled(file: InputFile) -> _Document:
    pools = _SpelledPools()
    dialogs = read_document(file, pools.compact)
    return _Document(_header({"version": "0.5"}), list(pools.questions), list(pools.answers), dialogs, pools)


def _read_pooled(file: InputFile) -> _Document:
    document = read_document(file, _compact)
    if not isinstance(document, dict) or not isinstance(document.get("data"), dict):
        raise InputError(f"{file.path} has no known layout: a list of dialogs (v0.5), or an object with `data`")
    data = document["data"]
    dialogs = listed_under(file, data, "dialogs")
    return _Document(_header(document), _pool(file, data, "questions"), _pool(file, data, "answers"), dialogs)


def _compact(record: Record) -> Record:
    """Pack a round's options as soon as it is parsed. As Python objects, those of v1.0 train alone would take 5 GB."""
    record = plain_keys(record)
    key = _options_key(record)
    options = record.get(key)
    if isinstance(options, list):
        with suppress(TypeError, OverflowError):
            record[key] = array("i", options)
    return record


def _options_key(record: Record) -> str:
    return "answer_options" if "answer_options" in record else "options"


def _enter(pool: dict[str, int], entry: str) -> int:
    return pool.setdefault(entry, len(pool))


def _header(document: Record) -> Header:
    return Header(str(document.get("version"))[:HEADER_LETTERS], str(document.get("split"))[:HEADER_LETTERS])


def _pool(file: InputFile, data: Record, key: str) -> list[str]:
    try:
        return [text(entry, f"{key}[{place}]") for place, entry in enumerate(listed_under(file, data, key))]
    except BadRow as error:
        raise InputError(f"{file.path}: {error}") from None


def _check_text_sizes(file: InputFile, entries: Iterable[str]) -> None:
    for entry in entries:
        try:
            check_text_size(entry, "a question or an answer")
        except BadRow as error:
            raise InputError(f"{file.path}: {error}. It starts {quoted(entry)}") from None


# Checking its dialogs


class _Dialog(NamedTuple):
    image_id: int
    caption: str = ""
    rounds: Sequence[tuple[int, int, int, int]] = ()  # each has the `ROUND_FIELDS`
    options: Array = np.empty(0, np.int32)  # of all rounds, in one run
    fault: str = ""


@dataclass(frozen=True)
class _DialogParser:
    question_count: int
    answer_count: int
    spelled: _SpelledPools | None

    def dialog(self, record: object) -> _Dialog:
        """A bad dialog keeps its place, with its fault, since a split's `rows` may not include it."""
        image_id = NO_IMAGE_ID
        try:
            if not isinstance(record, dict):
                raise BadRow("should be an object with `image_id`, `caption` and `dialog`")
            given_id = whole(record.get("image_id"), "image_id")
            caption = text(record.get("caption"), "caption")
            image_id = given_id  # from here on, a fault names the image
            check_text_size(caption, "`caption`")
            return self._with_rounds(image_id, caption, record.get("dialog"))
        except BadRow as error:
            return _Dialog(image_id, fault=str(error))

    def _with_rounds(self, image_id: int, caption: str, records: object) -> _Dialog:
        if not isinstance(records, list):
            raise BadRow("`dialog` should be a list of rounds")
        if len(records) > ROUNDS:
            raise BadRow(f"has {len(records)} rounds, and {ROUNDS} is the most")
        rounds = []
        all_options = [np.empty(0, np.int32)]
        for turn, record in enumerate(records):
            try:
                question, answer, true_place, options = self._round(record)
            except BadRow as error:
                raise BadRow(f"round {turn} {error}") from None
            rounds.append((question, answer, true_place, len(options)))
            all_options.append(options)
        return _Dialog(image_id, caption, rounds, np.concatenate(all_options))

    def _round(self, record: object) -> tuple[int, int, int, Array]:
        """The question, the answer, the true option's place, and the options. A plain tuple is quickest."""
        if not isinstance(record, dict) or not record.keys() & {"question", "answer", "answer_options", "options"}:
            raise BadRow("should be an object with `question`, `answer`, its options and `gt_index`")
        options = self._options(record)
        if self.spelled:
            question = _spelled_position(record, "question", self.spelled.questions)
            answer = _spelled_position(record, "answer", self.spelled.answers)
        else:
            question = _position(record, "question", self.question_count)
            answer = _position(record, "answer", self.answer_count)
        return question, answer, _position(record, "gt_index", len(options)), options

    def _options(self, record: Record) -> Array:
        """They are a packed `array`, unless an odd value among them made packing fail."""
        given = record.get(_options_key(record))
        if given in (None, [], array("i")):
            return np.empty(0, np.int32)
        if not isinstance(given, array if self.spelled else list | array):
            wanted = "text" if self.spelled else "positions in `answers`"
            raise BadRow(f"should have a list of options that are all {wanted}")
        if len(given) > MAX_WIDTH:
            raise BadRow(f"has {len(given):,} options, and the limit is {MAX_WIDTH:,}")
        if not isinstance(given, array):
            given = [whole(option, "answer_options") for option in given]
        options = np.asarray(given)
        # Seen as unsigned, a negative position is huge, so one pass checks both ends of the range.
        if options.view(f"u{options.itemsize}").max() >= self.answer_count:
            outside = options[(options < 0) | (options >= self.answer_count)]
            raise BadRow(f"names answer {outside[0]}, and there are {self.answer_count:,}")
        return options.astype(np.int32, copy=False)


def _spelled_position(record: Record, key: str, pool: dict[str, int]) -> int:
    return ABSENT if record.get(key) is None else pool[text(record[key], key)]


def _position(record: Record, key: str, count: int) -> int:
    if record.get(key) is None:
        return ABSENT
    position = whole(record[key], key)
    if position < count:
        return position
    if key == "gt_index":
        raise BadRow(f"has `gt_index` {position}, and {counted(count, 'option')}")
    raise BadRow(f"names {key} {position}, and there are {count:,}")


# Writing its parts


def _write_pool(out: Output, name: str, texts: Sequence[str]) -> None:
    for number, part in enumerate(cut_texts(texts, TEXT_PART_BYTES)):
        out.part(f"{name} {number}", {"text": strings(part)})


def _weighed(dialog: _Dialog) -> tuple[_Dialog, str, int]:
    """As `cut_items` takes it: the image id decides where a part may end."""
    size = dialog.options.nbytes + BYTES_PER_LETTER * len(dialog.caption) + BYTES_PER_DIALOG
    return dialog, str(dialog.image_id), size


def _write_dialogs(out: Output, number: int, dialogs: Sequence[_Dialog]) -> None:
    padded = [[*dialog.rounds, *[NO_ROUND] * (ROUNDS - len(dialog.rounds))] for dialog in dialogs]
    by_field = np.array(padded, np.int32).transpose(2, 0, 1)
    columns = {
        "image_id": np.array([dialog.image_id for dialog in dialogs], np.int64),
        "num_rounds": np.array([len(dialog.rounds) for dialog in dialogs]),
        "fault": [dialog.fault for dialog in dialogs],
        **dict(zip(ROUND_FIELDS, by_field, strict=True)),
    }
    out.part(f"dialogs {number}", columns)
    out.part(f"options {number}", {"options": Ragged.from_rows([dialog.options for dialog in dialogs], np.int32)})
    out.part(f"captions {number}", {"text": strings([dialog.caption for dialog in dialogs])})
