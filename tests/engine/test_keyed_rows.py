import random

import numpy as np
import pytest

import batchmill
from batchmill.sources import inputs, lines
from batchmill.sources.boundaries import even_cuts
from batchmill.sources.inputs import Inputs
from batchmill.sources.keyed_rows import Excerpt, list_rows
from tests.support import flip_bit


@pytest.mark.parametrize("seed", range(10))
def test_listed_rows_are_the_lines_that_are_not_blank(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2)
    content = b"".join(random.Random(seed).choices([b"a", b"bc", b" ", b"\t", b"\n", b"\r\n", b"\r"], k=600))
    (path := tmp_path / "rows").write_bytes(content)
    rows = list_rows(Inputs(tmp_path / "memory"), path).view()
    read = [row.removesuffix(b"\n") for row in Excerpt.of(path, rows, slice(None))]
    expected = [(number, line) for number, line in enumerate(content.split(b"\n"), 1) if line.strip()]
    assert list(zip(rows["line"].tolist(), read, strict=True)) == expected
    assert rows["id"].to_pylist() == [line.partition(b"\t")[0].strip().decode() for _, line in expected]


def test_a_row_that_changed_since_it_was_listed_is_refused(tmp_path):
    (path := tmp_path / "rows").write_text("1\ta\n2\tb\n")
    excerpt = Excerpt.of(path, list_rows(Inputs(tmp_path / "memory"), path).view(), slice(None))
    path.write_text("2\tb\n1\ta\n")
    with pytest.raises(batchmill.InputError, match="changed during the build"):
        list(excerpt)


def test_a_damaged_list_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", -1)
    (path := tmp_path / "rows").write_text("1\ta\n2\tb\n")
    flip_bit(list_rows(Inputs(tmp_path / "memory"), path).table.path)
    assert list_rows(Inputs(tmp_path / "memory"), path).view()["id"].to_pylist() == ["1", "2"]


@pytest.mark.parametrize("target", [1, 50, 2000])
def test_even_cuts_cover_all_records_and_follow_content(target):
    rng = np.random.default_rng(0)
    sizes, hashes = rng.integers(0, 40, 5000), rng.integers(2**32, size=5000, dtype=np.uint32)
    cuts = list(even_cuts(sizes, hashes, target))
    assert [row for cut in cuts for row in range(5000)[cut]] == list(range(5000))
    assert all(0.75 * target <= sizes[cut].sum() < 1.5 * target + 40 for cut in cuts[:-1])
    shorter = {(cut.start + 7, cut.stop + 7) for cut in even_cuts(sizes[7:], hashes[7:], target)}
    assert len(shorter - {(cut.start, cut.stop) for cut in cuts}) <= 3
