import os
import resource

import numpy as np
import pytest
import torch

from batchmill.columns.arrays import narrow
from batchmill.columns.table import Table
from batchmill.ops.pairs import cut_by_popping, cut_longest_first
from tests.support import write_part


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([0, 255], "uint8"), ([-100, 4], "int8"), ([65_535], "uint16"), ([-1, 128], "int16"), ([-1, 2**31], "int64")],
)
def test_integers_are_as_narrow_as_their_range(values, dtype):
    narrowed = narrow(np.array(values))
    assert (narrowed.tolist(), narrowed.dtype) == (values, dtype)


def test_a_table_may_have_more_parts_than_open_files(tmp_path):
    parts = [write_part(tmp_path / str(number), {"number": np.array([number])}) for number in range(400)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))  # noqa: PTH208
    try:
        assert Table(parts).read()["number"].tolist() == list(range(400))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("room", range(2, 12))
def test_both_ways_of_cutting_a_pair(room):
    pairs = torch.cartesian_prod(torch.arange(15), torch.arange(15))
    popped, longest = (torch.stack(cut(*pairs.T, room), 1).tolist() for cut in (cut_by_popping, cut_longest_first))
    for (first, second), by_popping, by_longest in zip(pairs.tolist(), popped, longest, strict=True):
        short = min(first, second, room // 2)
        cut = [short, room - short] if first <= second else [room - short, short]
        assert by_longest == ([first, second] if first + second <= room else cut)
        while first + second > room:
            first, second = (first - 1, second) if first > second else (first, second - 1)
        assert by_popping == [first, second]
