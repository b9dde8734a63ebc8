"""Shards cover everything once, have bounded sizes, and move only near an edit."""

import random
from itertools import accumulate

import numpy as np
import pytest

from batchmill.sources import lines
from batchmill.sources.boundaries import cut_items, even_cuts
from batchmill.sources.inputs import Inputs
from tests.properties.test_readers import csv_file, random_table


@pytest.fixture
def spans_of(tmp_path):
    def cut(content, target=2000):
        (tmp_path / "rows").write_bytes(content)
        return Inputs(tmp_path / "memory").spans(tmp_path / "rows", target)

    return cut


@pytest.mark.parametrize("seed", range(10))
def test_spans_are_whole_lines_that_know_their_place(spans_of, monkeypatch, seed):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 7)
    content = b"".join(random.Random(seed).choices([b"a", b"bc", b"\n", b"\r\n", b"\r", b"\x0b\x85"], k=600))
    spans = spans_of(content, 40)
    numbered = [(s.lines_before + number, line) for s in spans for number, line in enumerate(s.read().splitlines())]
    assert numbered == list(enumerate(content.splitlines()))


def test_an_edit_usually_changes_one_or_two_spans(spans_of):
    rng = random.Random(0)
    rows = [b'{"id": %d, "text": "%s"}\n' % (number, b"x" * rng.randrange(40)) for number in range(3000)]
    before = {span.digest for span in spans_of(b"".join(rows))}
    assert 35 < len(before) < 75
    changes = []
    for place in rng.sample(range(3000), 60):
        edited = [*rows[:place], *[b"new %d\n" % place] * rng.randrange(2), *rows[place + rng.randrange(2) :]]
        changes.append(len({span.digest for span in spans_of(b"".join(edited))} - before))
    assert sum(change <= 2 for change in changes) >= 58


def test_identical_lines_still_give_spans_of_bounded_size(spans_of):
    for row in (b"%d\n" % number for number in range(100, 130)):
        assert all(100 <= span.size <= 2404 for span in spans_of(row * 3000, 400)[:-1])


@pytest.mark.parametrize("target", [1, 50, 2000])
def test_even_cuts_cover_all_records_and_follow_content(target):
    rng = np.random.default_rng(0)
    sizes, hashes = rng.integers(0, 40, 5000), rng.integers(2**32, size=5000, dtype=np.uint32)
    cuts = list(even_cuts(sizes, hashes, target))
    assert [row for cut in cuts for row in range(5000)[cut]] == list(range(5000))
    assert all(0.75 * target <= sizes[cut].sum() < 1.5 * target + 40 for cut in cuts[:-1])
    shorter = {(cut.start + 7, cut.stop + 7) for cut in even_cuts(sizes[7:], hashes[7:], target)}
    assert len(shorter - {(cut.start, cut.stop) for cut in cuts}) <= 3


@pytest.mark.parametrize("seed", range(10))
def test_spans_of_a_csv_end_only_where_its_records_do(tmp_path, seed):
    rng = random.Random(seed)
    rows, skipped = [csv_file(rng, [row], ";") for row in random_table(rng, 200)], rng.randrange(3)
    (path := tmp_path / "rows").write_bytes(b'a "title\n' * skipped + b"".join(rows))
    spans = Inputs(tmp_path / "memory").spans(path, rng.choice([1, 60, 500]), skipped, ";")
    assert b"".join(span.read() for span in spans) == b"".join(rows)
    assert set(accumulate(span.size for span in spans)) <= set(accumulate(map(len, rows)))
    assert all(span.lines_before == len(path.read_bytes()[: span.start].splitlines()) for span in spans)


def by_cutter(items, target):
    return [tuple(shard) for shard in cut_items(((item, str(item[0]), item[1]) for item in items), target)]


def by_even_cuts(items, target):
    hashes, sizes = np.array(items, np.int64).reshape(-1, 2).T
    return [tuple(items[cut]) for cut in even_cuts(sizes, hashes.astype(np.uint32), target)]


def random_items(rng, count, largest):
    return [(rng.getrandbits(32), rng.randint(0, largest)) for _ in range(count)]


@pytest.mark.parametrize(("cut", "least", "most"), [(by_cutter, 0.25, 6), (by_even_cuts, 0.75, 1.5)])
def test_shards_of_any_items_are_complete_and_bounded(cut, least, most):
    rng = random.Random(0)
    for _ in range(300):
        target, items = rng.choice([1, 7, 100, 1000]), random_items(rng, rng.randrange(90), rng.choice([0, 3, 300]))
        items *= rng.choice([1, 1, 5])
        shards = cut(items, target)
        assert [item for shard in shards for item in shard] == items
        assert all(shard and sum(size for _, size in shard[:-1]) < most * target for shard in shards)
        assert all(sum(size for _, size in shard) >= least * target for shard in shards[:-1])


@pytest.mark.parametrize("cut", [by_cutter, by_even_cuts])
def test_an_edit_moves_no_earlier_boundary_and_few_later_ones(cut):
    rng, changes = random.Random(0), []
    items = random_items(rng, 3000, 40)
    before = cut(items, 600)
    for place in rng.sample(range(3000), 80):
        after = cut([*items[:place], *random_items(rng, rng.randrange(3), 40), *items[place + rng.randrange(3) :]], 600)
        earlier = sum(stop <= place for stop in accumulate(map(len, before)))
        assert after[:earlier] == before[:earlier]
        changes.append(len(set(after) - set(before)))
    assert np.mean(changes) < 2
    assert max(changes) < len(before) / 5
