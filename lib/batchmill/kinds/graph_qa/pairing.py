"""Whether a graph file lines up with a statements file. Only their order ties a graph to its choice."""

from collections.abc import Sequence
from pathlib import Path

from batchmill.errors import InputError, bullets, counted
from batchmill.pipeline.store import Receipt
from batchmill.sources.inputs import Span


def graphs_of_unreadable_line(spans: Sequence[Span], index: Sequence[Receipt], graphs: Path, records: int) -> int:
    """How many graphs belong to each line whose choices cannot be counted. Raises if that is in doubt."""
    statements = spans[0].path
    questions = sum(receipt.blobs["questions"].rows for receipt in index)
    if not questions:
        raise InputError(f"{statements} holds no questions. It should have one JSON object a line.")
    choices, unreadable = (sum(receipt.facts[name] for receipt in index) for name in ("choices", "unreadable"))
    counts = {count for receipt in index for count in receipt.facts["choice_counts"]}
    spare = records - choices
    if not spare:
        return 0
    # Several such lines share out evenly only if each holds at most one question, and all questions have one count.
    even = len(counts) == 1 and not any(receipt.facts["joined_lines"] for receipt in index)
    for count in counts if unreadable == 1 or even else ():
        if spare == unreadable * count:
            return int(count)

    if not unreadable:
        raise InputError(
            f"{graphs} has {counted(records, 'graph')} for {counted(choices, 'choice')} "
            f"({counted(questions, 'question')}) in {statements}. Give the graph file made from these questions."
        )
    lines = [
        f"{statements}, line {span.lines_before + number}: {cause}"
        for span, receipt in zip(spans, index, strict=True)
        for number, cause in receipt.facts["first_unreadable"]
    ]
    raise InputError(
        f"{counted(unreadable, 'line')} cannot be read:{bullets(lines, unreadable)}\n"
        f"Correct them. They cannot be left out, as it is not clear which of the {records:,} graphs are theirs."
    )
