"""Tables that fit the width of the Prefect UI, and in which users' text stays text.

Prefect's table artifacts never wrap a cell, so one long path pushes the other columns off the screen. These tables are
blocks of HTML in a Markdown artifact instead. Nothing in such a block is read as Markdown, or becomes a link.
"""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prefect.artifacts import create_markdown_artifact

from batchmill.errors import printable

ROW_CHARS = 64  # what the UI has room for in a window 1,280 pixels wide, even in bold digits
GAP_CHARS = 2  # between two columns
MOST_CHARS = 2000  # of one cell
_TABLE_START = '<table cellpadding="4">'  # Prefect's older UI would run the cells of a row together

Cell = str | int | float


@dataclass(frozen=True)
class Heading:
    """A row across all columns, about the rows under it."""

    text: str


@dataclass(frozen=True)
class Remark:
    """A row across all columns, about the row above it."""

    text: str


Row = Sequence[Cell] | Heading | Remark


def post_table(key: str, description: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """The description is Markdown, so it must hold no text of the user's."""
    create_markdown_artifact(as_html(columns, rows), key, description)


def as_html(columns: Sequence[str], rows: Iterable[Row]) -> str:
    """The browser wraps text at its spaces, so only words that are too long for their column are broken here."""
    rows = list(rows)
    plain_rows = [row for row in rows if not isinstance(row, Heading | Remark)]
    needed = [max(map(_longest_word, column)) for column in zip(columns, *plain_rows, strict=True)]
    longest = even_share(ROW_CHARS - GAP_CHARS * (len(columns) - 1), needed)
    head = "".join(f"<th>{column}</th>" for column in columns)
    body = [f"<tr>{_cells(row, len(columns), longest)}</tr>" for row in rows]
    return "\n".join([_TABLE_START, f"<thead><tr>{head}</tr></thead>", "<tbody>", *body, "</tbody>", "</table>"])


def even_share(room: int, needs: Sequence[int]) -> int:
    """The most that any one may take of the room, once those that need less have had theirs."""
    for served, need in enumerate(sorted(needs)):
        share = room // (len(needs) - served)
        if need > share:
            return share
        room -= need
    return max(needs, default=room)


def _cells(row: Row, width: int, longest: int) -> str:
    if isinstance(row, Heading):
        return f'<td colspan="{width}"><strong>{_escaped(row.text, ROW_CHARS)}</strong></td>'
    if isinstance(row, Remark):
        return f'<td colspan="{width}">{_escaped(row.text, ROW_CHARS)}</td>'
    return "".join(f"<td>{_escaped(cell, longest)}</td>" for cell in row)


def _text(cell: Cell) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, float):
        return f"{cell:,.1f}"
    if len(cell) > MOST_CHARS:
        cell = f"{cell[: MOST_CHARS // 2]} ... {cell[-MOST_CHARS // 2 :]}"
    return printable(cell)


def _longest_word(cell: Cell) -> int:
    return max(map(len, _text(cell).split()), default=0)


def _escaped(cell: Cell, longest: int) -> str:
    """On one line of HTML, since an empty line would end the block."""
    return html.escape(with_long_words_broken(_text(cell), longest)).replace("\n", "<br>")


def with_long_words_broken(text: str, longest: int) -> str:
    """After a slash, or else a dash or the like. The break shows, since a hidden one would spoil a copied path."""
    piece = re.compile(rf".{{1,{longest}}}$|.{{1,{longest - 1}}}/|.{{1,{longest - 1}}}[-_.]|.{{{longest}}}")
    return re.sub(r"\S+", lambda word: "\n".join(piece.findall(word[0])), text)
