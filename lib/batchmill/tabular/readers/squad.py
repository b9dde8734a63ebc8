"""SQuAD's layout, of versions 1.1 and 2: articles, which have paragraphs, which have questions."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from batchmill.errors import BadRow, InputError
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.json_stream import JsonStream
from batchmill.tabular.asked import Asked
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.json_records import JsonFile, records_under
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_records

MAX_ARTICLE_CHARS = 1 << 30  # datasets that were converted to this layout often have just one article
_IF_FLAT = 'If each record is one question, set `format = "json"`.'


def squad_shards(table: TableFile) -> Iterator[PlannedShard]:
    yield table.only_shard(partial(index_squad, file=JsonFile.of(table), asked=table.asked))


SQUAD = Reader("squad", (), squad_shards, keys=("encoding", "skip_rows"))


@shard("tabular.squad")
def index_squad(out: Output, *, file: JsonFile, asked: Asked) -> IndexFacts:
    with file.stream() as stream:
        return write_records(out, _questions(stream), _record, asked)


class _Entry(NamedTuple):
    question: object
    title: object
    context: object


def _questions(stream: JsonStream) -> Iterator[_Entry]:
    for article_number, article in enumerate(records_under(stream, "data", _IF_FLAT, MAX_ARTICLE_CHARS), 1):
        place = f"{stream.path}, article {article_number}"
        for number, paragraph in enumerate(_array(article, "paragraphs", place), 1):
            for question in _array(paragraph, "qas", f"{place}, paragraph {number}"):
                yield _Entry(question, article.get("title"), paragraph.get("context"))


def _array(holder: object, name: str, place: str) -> list[Any]:
    items = holder.get(name) if isinstance(holder, dict) else None
    if not isinstance(items, list):
        raise InputError(f"{place}: has no array `{name}`, which SQuAD's layout needs. {_IF_FLAT}")
    return items


def _record(entry: _Entry) -> dict[str, Any]:
    question, title, context = entry
    if not isinstance(question, dict):
        raise BadRow("is not a JSON object, as a question in `qas` should be")
    record = {"id": None, "title": title, "context": context} | question
    answers = [] if question.get("is_impossible") is True else question.get("answers")
    if "answers" not in question and answers is None:  # a test set withholds them, which is not to have no answer
        return record
    if not isinstance(answers, list) or not all(map(_has_text, answers)):
        raise BadRow("`answers` should be an array of objects, each with a `text`")
    first = answers[0] if answers else {}
    return record | {
        "answer_start": first.get("answer_start"),
        "answer_text": first.get("text"),
        "answers": [answer["text"] for answer in answers],
    }


def _has_text(answer: object) -> bool:
    return isinstance(answer, dict) and answer.get("text") is not None
