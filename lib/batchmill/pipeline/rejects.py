"""The messages about a split's bad rows: a note if `max_bad_rows` allows them, and a fault if it does not.

Rows that cleaning drops on purpose get a note too.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from batchmill.cache.manifest import StepCount
from batchmill.cache.origins import Reject
from batchmill.errors import LISTED, bullets, counted
from batchmill.pipeline.listings import stored_rejects
from batchmill.pipeline.stage import LocatedBlob
from batchmill.pipeline.store import table_of

# Quoted values and numbers. Two causes that differ only in these count as the same.
_PARTICULARS = re.compile(r'"(?:[^"\\]|\\.)*"?|(?<![\w-])-?\d[\d,.]*')


def reject_note(split: str, rejects: Sequence[LocatedBlob]) -> str | None:
    if bad := _count(rejects):
        return reject_heading(split, bad) + by_cause(rejects)
    return None


def reject_heading(split: str, bad: int) -> str:
    return f"split `{split}` leaves out {counted(bad, 'bad row')}; `cache.rejects` has the list"


def cleaning_note(split: str, counts: Sequence[StepCount]) -> str:
    read, *others = counts
    steps = [f"{count.rows:,} after {count.step} ({count.dropped:,} dropped)" for count in others]
    ending = "; `cache.dropped` has the list" if any(count.dropped for count in others) else ""
    return f"split `{split}`: {counted(read.rows, 'row')} read, {', '.join(steps)}{ending}"


def bad_rows_fault(split: str, kept: int, rejects: Sequence[LocatedBlob], max_bad_rows: float) -> str | None:
    """The message for a split that loses too many rows."""
    bad = _count(rejects)
    if not bad or (kept and bad / (kept + bad) <= max_bad_rows):
        return None
    if kept:
        enough = math.ceil(10_000 * bad / (kept + bad)) / 10_000  # the share, rounded up to four places
        advice = f"Correct the data, or set `max_bad_rows = {enough:g}` in the recipe to build without such rows."
    else:
        advice = "No row is left. Correct the data or the recipe."
    listed = first_rejects(rejects)
    if bad > LISTED:
        listed += f"\nBy cause:{by_cause(rejects)}"
    return f"split `{split}` has {counted(bad, 'bad row')} among {kept + bad:,}:{listed}\n{advice}"


def first_rejects(rejects: Sequence[LocatedBlob]) -> str:
    """The first few, one a line, and how many more there are."""
    lines: list[str] = []
    for located in rejects:
        if wanted := min(LISTED - len(lines), located.blob.rows):
            columns = table_of([located.blob]).take(np.arange(wanted))
            lines += map(str, stored_rejects(columns, located.sources))
    return bullets(lines, _count(rejects))


def by_cause(rejects: Sequence[LocatedBlob]) -> str:
    """How many rows share each cause, apart from the values in it, and where the first few are."""
    counts: Counter[str] = Counter()
    examples: dict[str, list[Reject]] = {}
    for located in rejects:
        if not located.blob.rows:
            continue
        for reject in stored_rejects(located.blob.read(), located.sources):
            cause = _PARTICULARS.sub("", reject.cause)
            counts[cause] += 1
            if counts[cause] <= LISTED:
                examples.setdefault(cause, []).append(reject)
    return bullets([_cause_line(count, examples[cause]) for cause, count in counts.most_common()])


def _cause_line(count: int, examples: Sequence[Reject]) -> str:
    first, *others = examples
    line = f"{count:,} like {first}"
    if numbers := [str(other.number) for other in others if other.file == first.file]:
        line += f" (also {first.unit} {', '.join(numbers)})"
    return line


def _count(rejects: Sequence[LocatedBlob]) -> int:
    return sum(located.blob.rows for located in rejects)
