"""A mix keeps its shares and resumes exactly, for any sizes, weights, orders, ranks and batch sizes."""

import json
from collections import Counter
from fractions import Fraction
from itertools import islice, zip_longest

import numpy as np
import pytest

import batchmill
from batchmill.api.opening import open_version
from batchmill.cache.manifest import Source
from batchmill.columns.parts import serialize
from batchmill.loading.mixing.schedule import MOST_PLACES, Schedule
from batchmill.loading.mixing.weights import whole_weights
from batchmill.pipeline.publish import publish
from batchmill.pipeline.stage import CacheSpec, LocatedBlob, SplitSpec
from batchmill.pipeline.store import Store
from tests.text import data

SIZES = {"one": 1, "few": 7, "some": 64, "many": 331}


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    texts = {name: [("a " * (1 + row * 5 % 11),) for row in range(size)] for name, size in SIZES.items()}
    keys = {"task": "lm", "tokenizer": data.TINY_BERT}
    built = {name: data.build(root, [("text",), *rows], name=name, **keys) for name, rows in texts.items()}
    return {name: in_small_parts(cache, root / "cut") for name, cache in built.items()}


def in_small_parts(cache, out):
    """The same rows, in enough parts for the order of blocks to depend on the window."""
    contents, store = open_version(cache.path, None), Store(out / ".store")
    manifest, table = contents.manifest, contents.table("train")
    rows = np.arange(len(table))
    parts = [store.put(*serialize(table.take(own))) for own in np.split(rows, range(9, len(rows), 9))]
    origins = store.put(*serialize({"source": np.zeros_like(rows), "number": rows + 2}))
    split = SplitSpec(
        len(rows), manifest.splits["train"].batch_keys, [LocatedBlob(origins, [Source(file="train.tsv")])], []
    )
    files = {name: store.put([contents.read(name)], rows=0) for name in manifest.files}
    spec = CacheSpec(manifest.info, {"train": split}, {"train": parts}, files)
    publish(out / manifest.name, contents.recipe, spec, manifest.lineage)
    return batchmill.open(out / manifest.name)


def any_weights(rng):
    count = rng.integers(1, 40)
    shapes = [rng.random(count), 1.618 ** np.arange(count), np.ones(count), rng.integers(1, 4, count)]
    return shapes[rng.integers(len(shapes))].tolist()


@pytest.mark.parametrize("seed", range(40))
def test_every_source_stays_within_two_samples_of_its_share(seed):
    rng = np.random.default_rng(seed)
    weights = any_weights(rng)
    named = {str(number): weight for number, weight in enumerate(weights)}
    schedule = Schedule(list(whole_weights(named, named).values()))
    shares = [Fraction(weight) / sum(map(Fraction, weights)) for weight in weights]
    for first in (0, int(rng.integers(MOST_PLACES - 3000))):
        (before,) = schedule.counts(np.array([first])).tolist()
        dealt = schedule.deal(first + np.arange(3000))
        assert sorted(np.concatenate([turns.indices for turns in dealt])) == list(range(3000))
        for source, indices, earlier in dealt:
            assert earlier.tolist() == list(range(before[source], before[source] + len(indices)))
            given = np.isin(np.arange(3000), indices).cumsum()
            off_at_first = float(before[source] - first * shares[source])
            assert np.abs(off_at_first + given - np.arange(1, 3001) * float(shares[source])).max() < 2


@pytest.mark.parametrize("seed", range(40))
def test_sizes_as_weights_give_every_sample_once(seed):
    rng = np.random.default_rng(seed)
    sizes = [*rng.integers(0, rng.choice([3, 9, 200]), 12).tolist(), 1]
    dealt = Schedule(sizes).deal(np.arange(sum(sizes)))
    assert {turns.source: turns.earlier.tolist() for turns in dealt} == {
        source: list(range(size)) for source, size in enumerate(sizes) if size
    }


@pytest.mark.parametrize(("weights", "ranks"), [([1, 1], 2), ([3, 1], 4), ([1, 1, 1, 1], 8), ([7, 3], 10)])
def test_every_rank_sees_every_source(weights, ranks):
    for rank in range(ranks):
        dealt = Schedule([weight << 50 for weight in weights]).deal(np.arange(2000) * ranks + rank)
        seen = {turns.source: len(turns.indices) / 2000 for turns in dealt}
        assert seen == pytest.approx(dict(enumerate(np.divide(weights, sum(weights)))), rel=0.5)


def served(mixed, rng, options, *, state=None, epoch=None, steps=None):
    """What a job of any size hands out, by place, and its state after that."""
    ranks, size = int(rng.integers(1, 5)), int(rng.integers(1, 9))
    if options.get("bucket") and state is None:  # a first job's size sets that of the groups
        ranks, size = 2, 1
    by_rank, states = [], []
    for rank in range(ranks):
        loader = mixed.loader("train", size, rank=rank, world_size=ranks, pad=False, **options)
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        if epoch is not None:
            loader.set_epoch(epoch)
        rows = []
        for _ in islice(loader, steps):
            rows += zip(loader.sources, loader.source_epochs, loader.positions, strict=True)
        by_rank.append(rows)
        states.append(loader.state_dict())
    assert all(own == states[0] for own in states)
    return [row for turn in zip_longest(*by_rank) for row in turn if row], states[0]


def any_order(rng):
    return {
        "seed": int(rng.integers(99)),
        "shuffle": [False, True, "blocks", "blocks"][rng.integers(4)],
        "shuffle_window": int(rng.integers(1, 30_000)),
    }


def any_mix(caches, rng, names, weighted):
    weights = {name: rng.random() * SIZES[name] ** 0.7 for name in names} if weighted else None
    return batchmill.mix({name: caches[name] for name in names}, weights), weights


def check_passes(caches, rows, order, state, in_turn=True):
    """Each source's samples are the epochs of its own loader, one after another, with none left out."""
    for name, count in Counter(source for source, _, _ in rows).items():
        window = {"shuffle_window": state["sources"][name]["shuffle_window"]}
        loader, expected = caches[name].loader("train", 1000, **order | window), []
        for epoch in range(-(-count // SIZES[name])):
            loader.set_epoch(epoch)
            next(iter(loader))
            expected += [(name, epoch, position) for position in loader.positions]
        arrange = list if in_turn else sorted
        assert arrange(row for row in rows if row[0] == name) == arrange(expected[:count])


@pytest.mark.parametrize("seed", range(16))
def test_a_mix_keeps_its_shares_and_resumes_on_any_ranks(caches, seed):
    rng = np.random.default_rng(seed)
    mixed, weights = any_mix(caches, rng, rng.permutation(list(SIZES))[: rng.integers(2, 5)].tolist(), seed % 4)
    order, bucket = any_order(rng), seed % 3 == 0
    options = order | {"bucket": bucket, "samples": int(rng.integers(1, 300)) if weights else None}
    epochs, states = zip(*(served(mixed, rng, options, epoch=epoch) for epoch in range(2)), strict=True)
    check_passes(caches, epochs[0] + epochs[1], order, states[1], in_turn=not bucket)

    weights = weights or {name: SIZES[name] for name in mixed.caches}
    assert len(epochs[1]) == (options["samples"] or sum(weights.values()))
    for name, weight in weights.items():
        given = np.cumsum([source == name for source, _, _ in epochs[1]])
        errors = np.abs(given - np.arange(1, len(given) + 1) * weight / sum(weights.values()))
        assert (errors[99::100] if bucket else errors).max(initial=0) < 2

    first, state = served(mixed, rng, options, epoch=1, steps=int(rng.integers(9)))
    second, state = served(mixed, rng, options, state=state, steps=int(rng.integers(9)))
    third, _ = served(mixed, rng, options | any_order(rng), state=state, epoch=1)
    assert first + second + third == epochs[1]


@pytest.mark.parametrize("seed", range(16))
def test_new_weights_and_sources_repeat_and_lose_nothing(caches, seed):
    rng = np.random.default_rng(seed)
    names, weighted, bucket = rng.permutation(list(SIZES)).tolist(), seed % 4, seed % 3 == 0
    order, rows, state = any_order(rng), [], None
    for count, steps in ((2, int(rng.integers(9))), (3, int(rng.integers(9))), (4, None)):
        mixed, weights = any_mix(caches, rng, names[:count], weighted)
        options = order | {"bucket": bucket, "samples": int(rng.integers(150, 300)) if weighted else None}
        given, state = served(mixed, rng, options, state=state, steps=steps)
        rows += given
    if not weighted:
        assert Counter(source for source, _, _ in rows) == SIZES
    elif not bucket:
        for name, count in Counter(source for source, _, _ in given).items():
            assert abs(count - len(given) * weights[name] / sum(weights.values())) < 2
    assert {name: own["cursor"] for name, own in state["sources"].items() if own["cursor"]} == Counter(
        source for source, _, _ in rows
    )
    rows += served(mixed, rng, options, state=state, epoch=1)[0]
    check_passes(caches, rows, order, state, in_turn=not bucket)


def test_the_sources_share_the_window(caches):
    def first_positions(window):
        mixed = batchmill.mix({name: caches[name] for name in ("few", "many")}, {"few": 0, "many": 1})
        loader = mixed.loader("train", 20, shuffle="blocks", shuffle_window=window)
        next(iter(loader))
        assert loader.state_dict()["sources"]["many"]["shuffle_window"] == window // 2
        return loader.positions

    parts_read = [len({position // 9 for position in first_positions(window)}) for window in (2000, 1 << 30)]
    assert parts_read[0] < 8 < parts_read[1]
