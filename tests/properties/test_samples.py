"""Reading a text table a column at a time gives the samples that reading each row gives."""

import random

import pytest

from batchmill.errors import BadRow
from batchmill.kinds.text.samples import Cleaning, LabelReading, Roles, ordinary_samples, sample_of

TEXTS = ["A fine film", " padded\n", "", " ", "\uff21 &amp; b"] * 6 + [None, ["a", "list"]]
LABELS = ["0", "1.0", " pos "] * 6 + ["-1", "", "7", None, ["0"]]


@pytest.mark.parametrize("needs_label", [False, True])
@pytest.mark.parametrize("cleans", [False, True])
@pytest.mark.parametrize(("task", "targets"), [("classification", ["y"]), ("classification", []), ("lm", [])])
def test_by_column_equals_by_row(task, targets, cleans, needs_label):
    labels = [LabelReading(column, ["-1", ""], ["neg", "pos"], holds_only_ids=cleans) for column in targets]
    roles = Roles(task, ["a", "b"], [], targets, None, Cleaning(cleans, cleans, cleans), [], (), labels, needs_label)
    rng, ordinary = random.Random(0), 0
    for _ in range(300):
        rows = [{"a": rng.choice(TEXTS), "b": rng.choice(TEXTS), "y": rng.choice(LABELS)} for _ in range(3)]
        samples = ordinary_samples({column: [row[column] for row in rows] for column in "aby"}, roles)
        try:
            expected = [sample_of(row, roles) for row in rows]
        except BadRow:
            expected = None
        if samples is not None:
            assert samples == expected
            ordinary += 1
    assert 10 < ordinary < 300
