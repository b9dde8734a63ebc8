"""How many rows of an Arrow table are turned into Python's values at a time."""

BATCH_ROWS = 1024


def batch_rows(rows_that_fit: int) -> int:
    return max(min(BATCH_ROWS, rows_that_fit), 1)
