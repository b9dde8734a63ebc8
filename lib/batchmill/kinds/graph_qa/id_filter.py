"""`keep_ids` and `drop_ids`."""

import re
from collections.abc import Sequence

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, quoted
from batchmill.sources.inputs import InputFile
from batchmill.sources.lines import listed_names


def listed_in(file: InputFile, ids: Sequence[str]) -> tuple[Array, list[str]]:
    """Whether each id is in the file, and the file's ids that no question has."""
    ids = [question.strip() for question in ids]  # as the file's lines are
    entries = listed_names(file.path, file.read())
    listed, known = {name for _, name in entries}, set(ids)
    strangers = [(number, name) for number, name in entries if name not in known]
    # A near miss would put a question on the wrong side of a train and test split without a sign.
    unlisted = {question.lower(): question for question in known - listed if question} if strangers else {}
    for number, name in strangers:
        for guess in (name, *re.split(r"[\s,;\"'\[\]]+", name.replace("\0", ""))):
            if near := unlisted.get(guess.lower()):
                raise InputError(
                    f"{file.path}, line {number}: {quoted(name)} is no question's id, but {quoted(near)} is. "
                    "Write one id a line, exactly as in the statements."
                )
    return np.array([question in listed for question in ids], bool), [name for _, name in strangers]
