"""`max_bad_rows`: how many rows a split may lose."""

import math
from collections.abc import Sequence

import numpy as np

from batchmill.cache.origins import read_rejects
from batchmill.errors import LISTED, InputError, bullets, counted
from batchmill.pipeline.stage import LocatedBlob
from batchmill.pipeline.store import table_of


def first_rejects(rejects: Sequence[LocatedBlob]) -> str:
    """The first few, one a line, and how many more there are."""
    lines: list[str] = []
    for located in rejects:
        if wanted := min(LISTED - len(lines), located.blob.rows):
            lines += map(str, read_rejects(table_of([located.blob]).take(np.arange(wanted)), located.sources))
    return bullets(lines, sum(located.blob.rows for located in rejects))


def check_bad_rows(split: str, kept: int, rejects: Sequence[LocatedBlob], max_bad_rows: float) -> None:
    bad = sum(located.blob.rows for located in rejects)
    if not bad or (kept and bad / (kept + bad) <= max_bad_rows):
        return
    if kept:
        enough = math.ceil(10_000 * bad / (kept + bad)) / 10_000
        advice = f"Correct the data, or set `max_bad_rows = {enough:g}` in the recipe to build without such rows."
    else:
        advice = "No row is left. Correct the data or the recipe."
    raise InputError(
        f"split `{split}` has {counted(bad, 'bad row')} among {kept + bad:,}:{first_rejects(rejects)}\n{advice}"
    )
