"""The names of the columns that go from a user's table into batches as they are, whatever the kind."""

_PREFIX, _SUFFIX = "carried(", ")"  # the bracket keeps a user's name from ending like a tensor's, as in `.values`


def carried_column(key: str) -> str:
    return f"{_PREFIX}{key}{_SUFFIX}"


def carried_key(column: str) -> str | None:
    """The batch key of a stored column, or None if it is one of the kind's own."""
    return column[len(_PREFIX) : -len(_SUFFIX)] if column.startswith(_PREFIX) and column.endswith(_SUFFIX) else None
