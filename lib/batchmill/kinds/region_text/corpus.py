"""Reading the TSV of a split's corpus, which has a row for each sample.

One shard reads one *span* of the TSV, a run of whole lines, and counts its lines from the span's start.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from batchmill.columns.arrays import Columns, strings
from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.region_text.corpus_yaml import full_name
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile, Span
from batchmill.sources.lines import decoded, lf_lines
from batchmill.sources.values import check_text_size
from batchmill.tabular.printed_lists import looks_printed

MAX_FOLDER_NAME_BYTES = 255
MAX_DATASET_NAME_CHARS = 60
MOST_DATASETS_COUNTED = 20  # by one shard, among those that it leaves out

# What is odd about a row that is kept all the same: by its field in `SpanFacts`, what the note says.
ODDITIES = {
    "tabbed": "what follows a third tab is ignored",
    "quoted": "the file is read without quoting, so a text keeps the quotes that a writer such as pandas added",
    "listed": "a row has one caption, so a text that is a printed list keeps its brackets",
}

_CHUNK_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")
# A CSV writer quotes a cell that holds a quote, which it doubles. It also quotes one that holds a tab or a line break,
# and as our text ends there, the closing quote is missing.
_WRITERS_QUOTES = re.compile(r'"[^"]*+(?:(?:""[^"]*+)++"|(?:""[^"]*+)*+)')


@dataclass(frozen=True)
class Group:
    """The rows of a span that share a dataset and a chunk, and so their files. The lines are for messages."""

    number: int
    line: int  # of its first row
    question_line: int | None  # of its first question
    dataset: str
    chunk: str
    has_spare_parts: bool  # of its first row; see `_Row`


@dataclass(frozen=True)
class OddRows:
    rows: int
    first: int  # a line


@dataclass(frozen=True)
class SpanFacts:
    groups: list[Group]
    left_out: int  # rows of other datasets or chunks
    left_out_of: dict[str, int]  # the same by dataset, for the most common ones
    tabbed: OddRows | None = None
    quoted: OddRows | None = None
    listed: OddRows | None = None


@dataclass(frozen=True)
class LineidxFacts:
    offsets: int


class _Row(NamedTuple):
    dataset: str
    chunk: str  # empty in an unchunked dataset
    img_id: str
    picture: str
    question: str  # empty unless text b is an answer
    text: str
    has_spare_parts: bool  # the image id has more parts than it needs, perhaps as the picture's id contains `_`


class _LeftOut(Exception):
    """The row is of another dataset or chunk."""

    def __init__(self, dataset: str) -> None:
        self.dataset = dataset


@shard("batchmill.kinds.region_text.corpus.index_corpus")
def index_corpus(out: Output, *, span: Span, chunked: Mapping[str, bool], chunks: Sequence[int] | None) -> SpanFacts:
    """Write `ids` and `texts` as separate parts, so that an edit to a text redoes nothing that finds pictures.

    `chunked` has an entry for each dataset in use, and `chunks` is the split's range of chunks.
    """
    ledger = Ledger()
    rows = []
    left_out = Counter[str]()
    odd_lines: dict[str, list[int]] = {}
    for line, record in enumerate(span.read().split(b"\n"), 1):
        try:
            cells = decoded(record).split("\t")
            if not any(map(str.strip, cells)):
                continue
            row = _parse_row(cells, chunked, chunks)
        except _LeftOut as other:
            left_out[other.dataset] += 1
        except BadRow as error:
            ledger.reject(number=line, cause=str(error))
        else:
            rows.append(row)
            ledger.keep(number=line)
            if oddity := _oddity(row.text, cells[3:]):
                odd_lines.setdefault(oddity, []).append(line)

    groups, group_numbers = _group_rows(rows, ledger.kept_numbers)
    out.part("ids", _id_columns(rows, ledger.kept_numbers, group_numbers))
    out.part("texts", {"text": strings([row.text for row in rows])})
    ledger.write_rejects(out)
    odd_rows = {oddity: OddRows(len(lines), lines[0]) for oddity, lines in odd_lines.items()}
    return SpanFacts(groups, left_out.total(), dict(left_out.most_common(MOST_DATASETS_COUNTED)), **odd_rows)


@shard("batchmill.kinds.region_text.corpus.count_offsets")
def count_offsets(_: Output, *, lineidx: InputFile) -> LineidxFacts:
    """Oscar reads only the rows that a .lineidx lists, so a stale one is worth a note."""
    with lineidx.open() as file:
        return LineidxFacts(sum(1 for line in lf_lines(lineidx.path, file.read) if not line.isspace()))


def _parse_row(cells: Sequence[str], chunked: Mapping[str, bool], chunks: Sequence[int] | None) -> _Row:
    """An image id is `dataset_picture` or `dataset_chunk_picture`. A question's label id ends `qa_picture_question`."""
    if len(cells) > 3 and "\r" in "".join(cells[2:4]).strip():
        raise BadRow("holds several rows parted by CR; save the file with LF or CRLF line endings")
    if len(cells) < 3:
        columns = counted(len(cells), "column")
        raise BadRow(f"has {columns}; it needs an image id, a label id and a text, parted by tabs")
    img_id, label_id, text = map(str.strip, cells[:3])
    image_parts = img_id.split("_")
    label_parts = label_id.split("_")

    dataset = full_name(image_parts[0])
    if dataset != full_name(label_parts[0]):
        raise BadRow(f"the ids {quoted(img_id)} and {quoted(label_id)} differ in dataset; a corpus has no header")
    if dataset not in chunked:
        _check_spelling(dataset, img_id, chunked)
        raise _LeftOut(dataset[:MAX_DATASET_NAME_CHARS])

    is_chunked = chunked[dataset]
    needed_parts = 3 if is_chunked else 2
    picture = image_parts[-1]
    if len(image_parts) < needed_parts or not picture or (is_chunked and not image_parts[-2]):
        form = "dataset_chunk_picture" if is_chunked else "dataset_picture"
        raise BadRow(f"the id {quoted(img_id)} should be {form}")

    chunk = image_parts[-2] if is_chunked else ""
    if chunk and chunks and not (_CHUNK_NUMBER.fullmatch(chunk) and chunks[0] <= int(chunk) < chunks[1]):
        raise _LeftOut(dataset)
    if chunk in (".", "..") or "/" in chunk or "\0" in chunk or len(chunk.encode()) > MAX_FOLDER_NAME_BYTES:
        raise BadRow(f"the chunk of {quoted(img_id)} cannot be a folder's name")

    is_question = "qa" in label_parts
    label_ending = label_parts[-2:] if is_question else label_parts[-1:]  # the picture, and then any question
    if label_ending[0] != picture or not label_ending[-1]:
        raise BadRow(f"the ids {quoted(img_id)} and {quoted(label_id)} differ in picture; no part can contain `_`")
    question = label_ending[-1] if is_question else ""

    if not text:
        raise BadRow(f"{quoted(img_id)} has an empty text")
    check_text_size(text, "its text")
    return _Row(dataset, chunk, img_id, picture, question, text, len(image_parts) > needed_parts)


def _check_spelling(dataset: str, img_id: str, datasets: Mapping[str, bool]) -> None:
    """A row that misses a dataset in use only by letter case or by quotes is bad, and not of another dataset."""
    plain = full_name(dataset.strip('"').casefold())
    for name in datasets:
        if name.casefold() == plain:
            raise BadRow(f"the id {quoted(img_id)} should start with `{name}`, in that letter case and without quotes")


def _oddity(text: str, spare_cells: Sequence[str]) -> str | None:
    """A key of `ODDITIES`, if one applies."""
    if text[0] == '"' and _WRITERS_QUOTES.fullmatch(text):
        return "quoted"
    if text[0] == "[" and looks_printed(text):
        return "listed"
    return "tabbed" if any(map(str.strip, spare_cells)) else None


def _group_rows(rows: Sequence[_Row], lines: Sequence[int]) -> tuple[list[Group], list[int]]:
    """The groups, and each row's group number."""
    groups: dict[tuple[str, str], Group] = {}
    numbers = []
    for line, row in zip(lines, rows, strict=True):
        key = (row.dataset, row.chunk)
        group = groups.get(key)
        if group is None:
            group = Group(len(groups), line, None, row.dataset, row.chunk, row.has_spare_parts)
            groups[key] = group
        if row.question and group.question_line is None:
            groups[key] = replace(group, question_line=line)
        numbers.append(group.number)
    return list(groups.values()), numbers


def _id_columns(rows: Sequence[_Row], lines: Sequence[int], group_numbers: Sequence[int]) -> Columns:
    return {
        "img_id": strings([row.img_id for row in rows]),
        "picture": strings([row.picture for row in rows]),
        "question": strings([row.question for row in rows]),
        "line": np.array(lines, np.int64),
        "group": np.array(group_numbers, np.int64),
        "has_spare_parts": np.array([row.has_spare_parts for row in rows], bool),
    }
