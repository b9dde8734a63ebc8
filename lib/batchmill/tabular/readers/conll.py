"""CoNLL files, which have a word on each line and a blank line after each sentence. A row is a sentence."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from batchmill.cache.manifest import Source
from batchmill.errors import BadRow, InputError, counted
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import InputFile
from batchmill.sources.streams import UTF8, compression_of, lines_of
from batchmill.tabular.asked import Asked
from batchmill.tabular.cells import name_key
from batchmill.tabular.conll_lines import Layout, Line, blocks, counts_words, word_lines
from batchmill.tabular.first_lines import SET_ENCODING, first_lines
from batchmill.tabular.index_facts import IndexFacts
from batchmill.tabular.reader import PlannedShard, Reader, TableFile
from batchmill.tabular.row_writing import write_rows
from batchmill.tabular.rows import Found, Row, wanted_positions

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_DECLARED_COLUMNS = "# global.columns ="  # how a file of CoNLL-U Plus starts


def conll_shards(table: TableFile) -> Iterator[PlannedShard]:
    skip_lines = table.reading.skip_rows or 0
    layout = _layout(table)
    wanted_positions(table.path, table.asked.columns, layout.names)  # only to refuse a name that is given twice
    whole = partial(
        index_conll,
        file=table.inputs.file(table.path),
        compression=compression_of(table.path),
        encoding=table.reading.encoding or UTF8,
        skip_lines=skip_lines,
        layout=layout,
        asked=table.asked,
    )
    yield PlannedShard(whole, Source(file=str(table.path), offset=skip_lines))


CONLL = Reader("conll", (".conll", ".conllu"), conll_shards, keys=("columns", "encoding", "skip_rows"))


def _layout(table: TableFile) -> Layout:
    """As the first lines show it."""
    head = list(blocks(table.path, first_lines(table.path, table.reading)))
    lines = [line for block in head for line in block]
    names = table.reading.columns or _default_names(lines)
    words = [line for line in lines if not line.text.startswith("#")]
    widths = Counter(len(line.cells) for line in words)
    if widths and len(names) not in widths:
        expected = "`columns` has" if table.reading.columns else "CoNLL-U has"
        raise InputError(
            f"{table.path}: its lines have {counted(widths.most_common(1)[0][0], 'cell')}, and {expected} "
            f'{len(names)}. Name every cell in `columns`, such as ["text", "pos", "chunk", "label"] for CoNLL-2003.'
        )
    has_tabs = 2 * len([line for line in words if "\t" in line.text]) > len(words)
    is_conllu = not table.reading.columns and names[0] == "id"
    return Layout(names, has_tabs, is_numbered=is_conllu or (len(names) > 1 and counts_words(head)))


def _default_names(lines: Sequence[Line]) -> Sequence[str]:
    if lines and lines[0].text.startswith(_DECLARED_COLUMNS) and lines[0].text.isprintable():
        return lines[0].text.removeprefix(_DECLARED_COLUMNS).lower().split() or CONLLU_COLUMNS
    return CONLLU_COLUMNS


@shard("tabular.conll")
def index_conll(
    out: Output,
    *,
    file: InputFile,
    compression: str | None,
    encoding: str,
    skip_lines: int,
    layout: Layout,
    asked: Asked,
) -> IndexFacts:
    found = Found()
    with file.open() as raw, lines_of(file.path, raw, compression, encoding, skip_lines) as lines:
        return write_rows(out, _rows(file.path, lines, layout, asked, found), asked, found)


def _rows(path: Path, lines: Iterable[bytes], layout: Layout, asked: Asked, found: Found) -> Iterator[Row]:
    """A sentence's line is that of its first word."""
    header = list(map(name_key, layout.names))
    for block in blocks(path, lines):
        has_header = block[0].number == 1 and len(header) > 1 and list(map(name_key, block[0].cells)) == header
        words = word_lines(block[1:] if has_header else block, layout)
        if not words:
            continue
        try:
            _check(words, layout)
            columns = zip(*(line.cells for line in words), strict=True)
            yield asked.row(words[0].number, dict(zip(layout.names, columns, strict=True)), found)
        except BadRow as error:
            yield Row(words[0].number, fault=str(error))


def _check(words: Sequence[Line], layout: Layout) -> None:
    for position, line in enumerate(words, 1):
        if len(line.cells) != len(layout.names):
            raise BadRow(f"word {position} has {counted(len(line.cells), 'cell')}, not {len(layout.names)}")
        if "" in line.cells:
            raise BadRow(f"word {position} has an empty cell")
        if layout.is_numbered and position > 1 and line.cells[0] == words[0].cells[0]:
            raise BadRow(f"word {position} starts a new count; a blank line should end each sentence")
        try:
            line.text.encode()
        except UnicodeError:
            raise BadRow(f"is not UTF-8 text; {SET_ENCODING}") from None
