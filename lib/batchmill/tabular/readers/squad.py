"""SQuAD's layout, of versions 1.1 and 2: articles, which have paragraphs, which have questions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from batchmill.cache.manifest import Source
from batchmill.errors import BadRow, InputError
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.json_stream import JsonStream
from batchmill.tabular.asked import Asked
from batchmill.tabular.index import IndexFacts, write_rows
from batchmill.tabular.json_records import JsonFile, record_rows, records_under
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.rows import Found

MAX_ARTICLE_CHARS = 1 << 30  # datasets that were converted to this layout often have just one article
_IF_FLAT = 'If each record is one question, set `format = "json"`.'


def squad_shards(table: TableFile) -> Iterator[PlannedShard]:
    whole = partial(
        index_squad,
        file=JsonFile.of(table),
        asked=table.asked,
    )
    yield PlannedShard(whole, Source(file=str(table.path), unit="record"))


SQUAD = Reader("squad", (), squad_shards, keys=("encoding", "skip_rows"))


@shard("tabular.squad")
def index_squad(
    out: Output,
    *,
    file: JsonFile,
    asked: Asked,
) -> IndexFacts:
    found = Found()
    with file.stream() as stream:
        rows = record_rows(_questions(stream), asked, found)
        return write_rows(out, rows, asked, found)


def _questions(stream: JsonStream) -> Iterator[dict[str, Any] | BadRow]:
    for article_number, article in enumerate(records_under(stream, "data", _IF_FLAT, MAX_ARTICLE_CHARS), 1):
        place = f"{stream.path}, article {article_number}"
        for number, paragraph in enumerate(_array(article, "paragraphs", place), 1):
            for question in _array(paragraph, "qas", f"{place}, paragraph {number}"):
                yield _record(question, article.get("title"), paragraph.get("context"))


def _array(holder: object, name: str, place: str) -> list[Any]:
    items = holder.get(name) if isinstance(holder, dict) else None
    if not isinstance(items, list):
        raise InputError(f"{place}: has no array `{name}`, which SQuAD's layout needs. {_IF_FLAT}")
    return items


def _record(question: object, title: object, context: object) -> dict[str, Any] | BadRow:
    if not isinstance(question, dict):
        return BadRow("is not a JSON object, as a question in `qas` should be")
    record = {"id": None, "title": title, "context": context} | question
    answers = [] if question.get("is_impossible") is True else question.get("answers")
    if "answers" not in question and answers is None:  # a test set withholds them, which is not to have no answer
        return record
    if not isinstance(answers, list) or not all(map(_has_text, answers)):
        return BadRow("`answers` should be an array of objects, each with a `text`")
    first = answers[0] if answers else {}
    return record | {
        "answer_start": first.get("answer_start"),
        "answer_text": first.get("text"),
        "answers": [answer["text"] for answer in answers],
    }


def _has_text(answer: object) -> bool:
    return isinstance(answer, dict) and answer.get("text") is not None
