"""A `grounded` file, which names the concepts of each choice in place of grounding."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import BadRow, InputError, counted, quoted
from batchmill.kinds.graph_qa.grounding import MENTIONS, Mentions, mention_columns
from batchmill.kinds.graph_qa.indexing import UNKNOWN, Texts
from batchmill.kinds.graph_qa.words import words_of
from batchmill.pipeline.stage import Aside, shard
from batchmill.pipeline.store import Blob, Output, table_of
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import decoded, json_object, numbered_lines

ADVICE = "Give the grounded file made from these questions."


@shard("graph_qa.index_grounded")
def index_grounded(
    out: Output,
    *,
    file: InputFile,
    statements: Aside[Path],
    questions: Sequence[Blob],
    stems: Sequence[Blob],
    choices: Sequence[Blob],
    concepts: Blob,
) -> None:
    """It writes a part for each span of the statements, as grounding does. The lines of a bad question are skipped."""
    lines = list(numbered_lines(file.read()))
    choice_counts = table_of(questions).column("choice_count").astype(np.int64)
    line_counts = _line_counts(choice_counts, [number for number, _ in lines], file.path, statements.value)
    is_used = (table_of(stems).column("choice_count") > 0).repeat(line_counts)
    used_lines = (lines[index] for index in np.flatnonzero(is_used).tolist())
    ids = {name: concept for concept, name in enumerate(concepts.view()["name"].to_pylist())}

    for span, (span_stems, span_choices) in enumerate(zip(stems, choices, strict=True)):
        texts = Texts(span_stems.read(), span_choices.read())
        mentions = []
        for choice in texts.choices["text"]:
            number, line = next(used_lines)
            try:
                mentions.append(_mentions(line, choice, ids))
            except BadRow as error:
                raise InputError(f"{file.path}, line {number}: {error}") from None
        out.part(f"{MENTIONS} {span}", mention_columns(texts, mentions))


def _line_counts(choice_counts: Array, line_numbers: Sequence[int], path: Path, statements: Path) -> Array:
    """How many lines each question has. One that cannot be read has none, or as many as every other."""
    is_unreadable = choice_counts == UNKNOWN
    known_counts = np.unique(choice_counts[~is_unreadable]).tolist()
    for guess in [0, *known_counts] if len(known_counts) == 1 else [0]:
        counts = np.where(is_unreadable, guess, choice_counts)
        if counts.sum() == len(line_numbers):
            return counts

    choices = int(choice_counts[~is_unreadable].sum())
    if len(line_numbers) > choices:
        where = f"line {line_numbers[choices]}: no choice is left for this line"
    else:
        where = f"line {max(line_numbers, default=0) + 1}: the file ends too early"
    unreadable = (
        f", and {counted(int(is_unreadable.sum()), 'line')} there cannot be read" if is_unreadable.any() else ""
    )
    raise InputError(
        f"{path}, {where}. It has {counted(len(line_numbers), 'line')} for {counted(choices, 'choice')} "
        f"in {statements}{unreadable}. {ADVICE}"
    )


def _mentions(line: bytes, choice: str, ids: Mapping[str, int]) -> Mentions:
    row = json_object(decoded(line))
    answer = row.get("ans")
    if answer and isinstance(answer, str) and words_of(answer) != words_of(choice):
        raise BadRow(f"`ans` is {quoted(answer)}, but the choice in its place is {quoted(choice)}. {ADVICE}")
    return Mentions(_concepts(row, "qc", ids), _concepts(row, "ac", ids))


def _concepts(row: Mapping[str, object], key: str, ids: Mapping[str, int]) -> set[int]:
    names = row.get(key)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise BadRow(f"`{key}` should be a list of the concepts' names, not {quoted(names)}")
    if unknown := [name for name in names if name not in ids]:
        raise BadRow(f"`{key}` has {quoted(unknown[0])}, which is no concept of the knowledge graph")
    return {ids[name] for name in names}
