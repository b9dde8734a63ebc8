"""Caches of many parts: block order, checking what is read, and mapping only what is needed."""

import json
import os
import random
import shutil
import threading
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

import batchmill
from batchmill.cache import local_files, memory, read_ahead
from batchmill.cache.local_files import LocalFiles
from batchmill.cache.manifest import find_manifest
from batchmill.columns import open_parts, table
from batchmill.columns.addresses import map_unread
from batchmill.loading.prefetch import THREAD_NAME
from benchmarks import disk
from tests.support import build_in_small_parts, epoch, flip_bit

ROWS, CLASSES, WORDS = 4000, 4, 40


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Sorted by label. Each label favours some words."""
    folder, rng = tmp_path_factory.mktemp("sorted"), random.Random(0)

    def lines(count):
        for label in np.arange(count) * CLASSES // count:
            weights = [4 if word % CLASSES == label else 1 for word in range(WORDS)]
            words = rng.choices(range(WORDS), weights, k=rng.randint(4, 12))
            yield " ".join(f"w{word}" for word in words) + f",c{label}\n"

    for split, count in (("train", ROWS), ("dev", 1000)):
        (folder / f"{split}.csv").write_text("text,label\n" + "".join(lines(count)))
    splits = 'splits.train.files = "train.csv"\nsplits.dev.files = "dev.csv"'
    (folder / "recipe.toml").write_text(f'kind = "text"\ntokenizer = "space"\n{splits}')
    return build_in_small_parts(folder, folder / "out", 1000)


@pytest.fixture
def window(built):
    parts = find_manifest(built.path).tables["train"]
    assert len(parts) > 120
    return sum(part.size for part in parts) // 7


@pytest.fixture
def copied(built, tmp_path, all_caches_large):
    return Path(shutil.copytree(built.path, tmp_path / "cache"))


def part_of(path, number, name="train"):
    """A part's file, and the positions of its rows."""
    parts = find_manifest(path).tables[name]
    first = sum(part.rows for part in parts[:number])
    return path / parts[number].path, set(range(first, first + parts[number].rows))


def served(loader, batches=None):
    return [position for _ in islice(loader, batches) for position in loader.positions]


def test_block_order_resumes_exactly_on_any_ranks_and_batch_size(built, window):
    for seed in range(12):
        rng = random.Random(seed)
        own_window = rng.choice([1, window // 3, window, window * 3])
        options = {"shuffle": "blocks", "shuffle_window": own_window, "seed": seed, "bucket": seed % 3 == 0}
        ranks, size, steps = rng.randint(1, 8), rng.randint(20, 50), rng.randint(1, 9)
        whole = served(built.loader("train", size * ranks, **options))
        assert sorted(whole) == list(range(ROWS))
        first = built.loader("train", size, rank=ranks - 1, world_size=ranks, **options)
        cursor = steps * size * ranks
        assert served(first, steps) == whole[ranks - 1 : cursor : ranks]

        state = json.loads(json.dumps(first.state_dict()))
        ranks, size = rng.randint(1, 8), rng.randint(20, 90)
        for rank in range(ranks):
            resumed = built.loader("train", size, rank=rank, world_size=ranks, pad=False)
            resumed.load_state_dict(state)
            assert served(resumed) == whole[cursor + rank :: ranks]


def test_only_block_order_has_a_window_in_its_state(built):
    loader = built.loader("train", shuffle=True, shuffle_window=5)
    assert set(loader.state_dict()) == {"version", "digest", "split", "seed", "shuffle", "bucket", "epoch", "cursor"}
    with pytest.raises(batchmill.InputError, match="shuffle_window"):
        loader.load_state_dict(loader.state_dict() | {"shuffle": "blocks"})
    for wrong in ({"shuffle": "block"}, {"shuffle_window": 0}, {"shuffle_window": "1GB"}):
        with pytest.raises(batchmill.InputError, match=f"`{min(wrong)}` should be"):
            built.loader("train", **wrong)


def test_a_model_learns_sorted_data_in_block_order_as_in_a_full_shuffle(built, window):
    def counts_and_labels(split):
        batch = built.batch(split, range(find_manifest(built.path).splits[split].samples))
        return torch.nn.functional.one_hot(batch["text.word"]).sum(1)[:, 1:].double().numpy(), batch["label"].numpy()

    (counts, labels), (dev_counts, dev_labels) = counts_and_labels("train"), counts_and_labels("dev")

    def accuracy(seed, shuffle):
        loader = built.loader("train", 32, shuffle=shuffle, shuffle_window=window, seed=seed)
        weights = np.zeros((counts.shape[1], CLASSES))
        for step, _ in enumerate(loader):
            rows = loader.positions
            odds = np.exp(counts[rows] @ weights)
            errors = odds / odds.sum(1, keepdims=True) - np.eye(CLASSES)[labels[rows]]
            weights -= 0.5 * (1 - step / len(loader)) * counts[rows].T @ errors / len(rows)
        return ((dev_counts @ weights).argmax(1) == dev_labels).mean()

    full, blocks = ([accuracy(seed, shuffle) for seed in range(8)] for shuffle in (True, "blocks"))
    assert np.mean(blocks) >= np.mean(full) - np.ptp(full)
    assert accuracy(0, False) < min(full) - 0.05


@pytest.mark.parametrize("shuffle", [False, "blocks"])
@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"bucket": True}, {"device_budget": 1 << 30}])
def test_no_row_of_a_damaged_part_is_served(copied, window, shuffle, options):
    file, rows = part_of(copied, 50)
    flip_bit(file)
    loader = batchmill.open(copied).loader("train", shuffle=shuffle, shuffle_window=window, **options)
    with pytest.raises(batchmill.CacheError, match=file.name):
        for _ in loader:
            assert rows.isdisjoint(loader.positions)


def test_damage_between_two_epochs_is_found(copied, window):
    loader = batchmill.open(copied).loader("train", shuffle="blocks", shuffle_window=window)
    served(loader)
    flip_bit(part_of(copied, 50)[0])
    with pytest.raises(batchmill.CacheError, match="does not match"):
        served(loader)


def test_a_full_shuffle_raises_any_damage_before_its_last_batch(copied):
    file, _ = part_of(copied, 50)
    sound = file.read_bytes()
    for place in [*range(0, len(sound), 23), len(sound) - 1]:  # the header, offsets and values
        file.write_bytes(sound[:place] + bytes([sound[place] ^ 0x41]) + sound[place + 1 :])
        with pytest.raises(batchmill.CacheError, match=file.name):
            loader = batchmill.open(copied).loader("train", 1000, shuffle=True)
            served(loader, len(loader))


def test_beyond_memory_the_ranks_share_the_hashing_and_hear_of_block_order_once(copied, monkeypatch, caplog):
    monkeypatch.setattr(memory, "memory_bytes", lambda: 1000)
    loader = batchmill.open(copied).loader("train", 500, shuffle=True)
    assert served(loader) == served(loader)
    assert caplog.text.count('`shuffle="blocks"`') == 1
    flip_bit(part_of(copied, 5)[0])
    served(batchmill.open(copied).loader("train", 500, shuffle=True, rank=1, world_size=2))
    with pytest.raises(batchmill.CacheError):
        served(batchmill.open(copied).loader("train", 500, shuffle=True, rank=0, world_size=2))
    batchmill.open(copied).dataset("train")
    assert "does not check for damage" in caplog.text


def test_batch_dataset_and_trace_check_what_they_read(copied):
    file, rows = part_of(copied, 50)
    flip_bit(file)
    flip_bit(copied / find_manifest(copied).splits["train"].origins[0].part.path)
    cache = batchmill.open(copied)
    next(iter(cache.loader("dev", shuffle=True)))
    dataset = cache.dataset("train")
    assert len(cache.batch("train", [0])["label"]) == 1
    for read in (lambda: cache.batch("train", rows), lambda: dataset.collate([dataset[min(rows)]])):
        with pytest.raises(batchmill.CacheError, match=file.name):
            read()
    with pytest.raises(batchmill.CacheError, match="does not match"):
        cache.trace("train", 0)


def test_a_part_that_is_removed_before_it_is_mapped_is_named(copied):
    cache = batchmill.open(copied)
    cache.batch("train", [0])
    file, rows = part_of(copied, 50)
    file.unlink()
    with pytest.raises(batchmill.CacheError, match=f"{file.name}.*batchmill clean"):
        cache.batch("train", rows)


def test_a_rank_hashes_its_own_parts_and_is_told_of_each_before_it_releases_it(copied, window, monkeypatch):
    hashed, released, expected = set(), [], []
    digest, release, expect = local_files.digest_bytes, LocalFiles.release, LocalFiles.expect
    cache = batchmill.open(copied)
    monkeypatch.setattr(local_files, "digest_bytes", lambda data: (hashed.add(digest(data)), digest(data))[1])
    monkeypatch.setattr(LocalFiles, "release", lambda own, file: (released.append(file), release(own, file)))
    monkeypatch.setattr(LocalFiles, "expect", lambda own, *told: (expected.extend(told[0]), expect(own, *told))[1])
    served(cache.loader("train", shuffle="blocks", shuffle_window=window, rank=3, world_size=8))
    assert hashed == {file.digest for file in expected} == {file.digest for file in released}
    assert len(hashed) <= len(find_manifest(copied).tables["train"]) / 6


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")  # noqa: PTH110
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_few_parts_are_mapped_at_a_time_and_no_batch_changes(built, copied, window, monkeypatch, shuffle):
    options = {"shuffle": shuffle, "shuffle_window": window, "bucket": True}
    expected = epoch(built, "train", **options)
    monkeypatch.setattr(open_parts, "MOST_OPEN", 10)
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 300)
    cache = batchmill.open(copied)
    assert f"{copied}/parts" not in Path("/proc/self/maps").read_text()
    assert epoch(cache, "train", threads=2, **options) == expected
    assert Path("/proc/self/maps").read_text().count(f"{copied}/parts") <= 10 + read_ahead.THREADS


def test_threads_do_the_gathering(built, monkeypatch):
    names, take = set(), table.Table.take

    def watched(*arguments):
        names.add(threading.current_thread().name)
        return take(*arguments)

    monkeypatch.setattr(table.Table, "take", watched)
    served(built.loader("train", shuffle=True, threads=2))
    assert names and all(name.startswith(THREAD_NAME) for name in names)


def test_a_narrow_window_is_remarked_on(built, caplog):
    served(built.loader("train", shuffle="blocks", shuffle_window=1), 1)
    assert "holds only 1 of" in caplog.text


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="needs Linux")
def test_mapping_a_file_reads_none_of_it(tmp_path):
    file = tmp_path / "part"
    file.write_bytes(bytes(range(256)) * 16_384)
    disk.evict([file])
    before = disk.bytes_read()
    data = map_unread(file)
    assert disk.bytes_read() - before < 1 << 20
    file.unlink()
    assert data[-2:].tolist() == [254, 255] and not data.flags.writeable
