"""The corpus TSV: which rows a split keeps, and what their ids point at."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import strings
from batchmill.errors import BadRow, counted, quoted
from batchmill.kinds.region_text.corpus_yaml import full_name
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.documents import check_text_size
from batchmill.sources.inputs import InputFile, Span
from batchmill.sources.lines import decoded, lf_lines
from batchmill.tabular.printed_lists import looks_printed

MOST_DATASETS_NAMED = 20
_CHUNK_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")
# A CSV writer quotes a cell for a quote in it, which it doubles, or for a tab or line break, where the text then ends.
_WRITERS_QUOTES = re.compile(r'"[^"]*+(?:(?:""[^"]*+)++"|(?:""[^"]*+)*+)')
ODDITIES = {
    "tabbed": "what follows a third tab is ignored",
    "quoted": "the file is read without quoting, so a text keeps the quotes that a writer such as pandas added",
    "listed": "a row has one caption, so a text that is a printed list keeps its brackets",
}


class Row(NamedTuple):
    dataset: str
    chunk: str  # empty in an unchunked dataset
    img_id: str
    picture: str
    question: str  # empty in a tag row
    text: str
    has_spare_parts: bool


class _LeftOut(Exception):
    """The row is of another dataset or chunk."""


@shard("batchmill.kinds.region_text.corpus.index_corpus")
def index_corpus(out: Output, *, span: Span, chunked: Mapping[str, bool], chunks: Sequence[int] | None) -> Facts:
    """Ids and texts are parts of their own, so that an edit to a text changes nothing that finds pictures."""
    rows, lines, rejects, left_out = [], [], [], Counter[str]()
    odd_lines: dict[str, list[int]] = {name: [] for name in ODDITIES}
    for line, record in enumerate(span.read().split(b"\n"), 1):
        try:
            cells = decoded(record).split("\t")
            if any(map(str.strip, cells)):
                rows.append(_row(cells, chunked, chunks))
                lines.append(line)
                if oddity := _oddity(rows[-1].text, cells[3:]):
                    odd_lines[oddity].append(line)
        except _LeftOut as other:
            left_out[other.args[0]] += 1
        except BadRow as error:
            rejects.append((0, line, "", str(error)))

    # A group is the rows that share their files. It remembers its first row, and its first question, for messages.
    groups: dict[tuple[str, str], dict[str, Any]] = {}
    for line, row in zip(lines, rows, strict=True):
        if (group := groups.get(row[:2])) is None:
            group = groups[row[:2]] = {"number": len(groups), "line": line, "question_line": None}
            group |= {"dataset": row.dataset, "chunk": row.chunk, "has_spare_parts": row.has_spare_parts}
        if row.question:
            group["question_line"] = group["question_line"] or line
    ids = {name: strings([getattr(row, name) for row in rows]) for name in ("img_id", "picture", "question")}
    ids["line"] = np.array(lines, np.int64)
    ids["group"] = np.array([groups[row[:2]]["number"] for row in rows], np.int64)
    ids["has_spare_parts"] = np.array([row.has_spare_parts for row in rows], bool)
    out.part("ids", ids)
    out.part("texts", {"text": strings([row.text for row in rows])})
    out.part("rejects", reject_columns(rejects))
    named = dict(left_out.most_common(MOST_DATASETS_NAMED))
    facts = {"groups": list(groups.values()), "left_out": left_out.total(), "left_out_of": named}
    return facts | {name: {"rows": len(own), "first": own[0]} for name, own in odd_lines.items() if own}


def _oddity(text: str, spare_cells: Sequence[str]) -> str | None:
    if text[0] == '"' and _WRITERS_QUOTES.fullmatch(text):
        return "quoted"
    if text[0] == "[" and looks_printed(text):
        return "listed"
    return "tabbed" if any(map(str.strip, spare_cells)) else None


def _row(cells: Sequence[str], chunked: Mapping[str, bool], chunks: Sequence[int] | None) -> Row:
    if len(cells) > 3 and "\r" in "".join(cells[2:4]).strip():
        raise BadRow("holds several rows parted by CR; save the file with LF or CRLF line endings")
    if len(cells) < 3:
        raise BadRow(
            f"has {counted(len(cells), 'column')}; it needs an image id, a label id and a text, parted by tabs"
        )
    img_id, label_id, text = map(str.strip, cells[:3])
    image, label = img_id.split("_"), label_id.split("_")
    if (dataset := full_name(image[0])) != full_name(label[0]):
        raise BadRow(f"the ids {quoted(img_id)} and {quoted(label_id)} differ in dataset; a corpus has no header")
    if dataset not in chunked:
        if near := next(
            (name for name in chunked if name.casefold() == full_name(dataset.strip('"').casefold())), None
        ):
            raise BadRow(f"the id {quoted(img_id)} should start with `{near}`, in that letter case and without quotes")
        raise _LeftOut(dataset[:60])
    parts = 2 + chunked[dataset]
    if len(image) < parts or not all(image[1 - parts :]):
        raise BadRow(f"the id {quoted(img_id)} should be {'dataset_chunk_picture' if parts > 2 else 'dataset_picture'}")
    chunk = image[-2] if chunked[dataset] else ""
    if chunk and chunks and not (_CHUNK_NUMBER.fullmatch(chunk) and chunks[0] <= int(chunk) < chunks[1]):
        raise _LeftOut(dataset)
    if chunk in (".", "..") or "/" in chunk or "\0" in chunk or len(chunk.encode()) > 255:
        raise BadRow(f"the chunk of {quoted(img_id)} cannot be a folder's name")
    is_question = "qa" in label
    if label[-1 - is_question :][0] != image[-1] or not label[-1]:
        raise BadRow(f"the ids {quoted(img_id)} and {quoted(label_id)} differ in picture; no part can contain `_`")
    if not text:
        raise BadRow(f"{quoted(img_id)} has an empty text")
    check_text_size(text, "its text")
    return Row(dataset, chunk, img_id, image[-1], label[-1] if is_question else "", text, len(image) > parts)


@shard("batchmill.kinds.region_text.corpus.count_offsets")
def count_offsets(_: Output, *, lineidx: InputFile) -> Facts:
    with lineidx.open() as file:
        return {"offsets": sum(not line.isspace() for line in lf_lines(lineidx.path, file.read))}
