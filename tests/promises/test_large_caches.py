"""Every kind, treated as if its cache were too large to hash, map or hold at once."""

import shutil

import numpy as np
import pytest

import batchmill
from batchmill.cache import checks, memory
from tests.support import epoch, flip_bit, plain


def test_block_order_gives_each_sample_once_with_its_own_draws(shared, all_caches_large):
    cache = shared.open()
    loader = cache.loader("train", 64, shuffle="blocks", shuffle_window=1, augment=True, threads=2)
    positions = []
    for batch in loader:
        assert plain(batch) == plain(cache.batch("train", loader.positions, augment=True))
        positions += loader.positions
    assert sorted(positions) == list(range(len(cache.dataset("train"))))

    # The window holds one part, so the order leaves each block only when it is done with it.
    blocks = loader._collator.blocks
    indices = blocks.positions(np.arange(blocks.samples)).argsort()[positions]
    assert np.count_nonzero(np.diff(blocks.starts.searchsorted(indices, side="right"))) == len(blocks) - 1


def test_a_full_shuffle_beyond_memory_gives_the_same_batches(shared, monkeypatch):
    expected = epoch(shared.open(), "train", shuffle=True, augment=True)
    monkeypatch.setattr(checks, "FEW_FILES", 0)
    monkeypatch.setattr(memory, "memory_bytes", lambda: 1)
    assert epoch(shared.open(), "train", shuffle=True, augment=True) == expected


def test_every_order_finds_damage_in_the_largest_table(shared, all_caches_large, tmp_path):
    path = shutil.copytree(shared.path, tmp_path / "cache")
    collator = batchmill.open(path).loader("train")._collator
    part = collator.contents.manifest.tables[collator.blocks.table][collator.blocks.parts[-1]]
    flip_bit(path / part.path)
    for shuffle in (False, True, "blocks"):
        with pytest.raises(batchmill.CacheError, match=part.digest):
            epoch(batchmill.open(path), "train", shuffle=shuffle, shuffle_window=1)
