"""`max_bad_rows`: how many rows a split may lose."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from batchmill.cache.origins import Reject, read_rejects
from batchmill.errors import LISTED, InputError, bullets, counted
from batchmill.pipeline.stage import LocatedBlob
from batchmill.pipeline.store import table_of

_PARTICULARS = re.compile(r'"(?:[^"\\]|\\.)*"?|(?<![\w-])-?\d[\d,.]*')


def first_rejects(rejects: Sequence[LocatedBlob]) -> str:
    """The first few, one a line, and how many more there are."""
    lines: list[str] = []
    for located in rejects:
        if wanted := min(LISTED - len(lines), located.blob.rows):
            lines += map(str, read_rejects(table_of([located.blob]).take(np.arange(wanted)), located.sources))
    return bullets(lines, sum(located.blob.rows for located in rejects))


def by_cause(rejects: Sequence[LocatedBlob]) -> str:
    """How many rows share each cause, apart from the values in it, and where the first few are."""
    counts: Counter[str] = Counter()
    firsts: dict[str, list[Reject]] = {}
    for located in rejects:
        for reject in read_rejects(located.blob.read(), located.sources) if located.blob.rows else ():
            counts[cause := _PARTICULARS.sub("", reject.cause)] += 1
            if counts[cause] <= LISTED:
                firsts.setdefault(cause, []).append(reject)
    lines = []
    for cause, count in counts.most_common():
        first, *others = firsts[cause]
        more = ", ".join(str(other.number) for other in others if other.file == first.file)
        lines.append(f"{count:,} like {first}" + (f" (also {first.unit} {more})" if more else ""))
    return bullets(lines)


def reject_note(split: str, rejects: Sequence[LocatedBlob]) -> str | None:
    if bad := sum(located.blob.rows for located in rejects):
        return f"split `{split}` leaves out {counted(bad, 'bad row')}; `cache.rejects` has the list{by_cause(rejects)}"
    return None


def check_bad_rows(split: str, kept: int, rejects: Sequence[LocatedBlob], max_bad_rows: float) -> None:
    if fault := bad_rows_fault(split, kept, rejects, max_bad_rows):
        raise InputError(fault)


def bad_rows_fault(split: str, kept: int, rejects: Sequence[LocatedBlob], max_bad_rows: float) -> str | None:
    """The message for a split that loses too many rows."""
    bad = sum(located.blob.rows for located in rejects)
    if not bad or (kept and bad / (kept + bad) <= max_bad_rows):
        return None
    if kept:
        enough = math.ceil(10_000 * bad / (kept + bad)) / 10_000
        advice = f"Correct the data, or set `max_bad_rows = {enough:g}` in the recipe to build without such rows."
    else:
        advice = "No row is left. Correct the data or the recipe."
    listed = first_rejects(rejects) + (f"\nBy cause:{by_cause(rejects)}" if bad > LISTED else "")
    return f"split `{split}` has {counted(bad, 'bad row')} among {kept + bad:,}:{listed}\n{advice}"
