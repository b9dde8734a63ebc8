"""The compiled loops against the code that defines their results, and with sizes and offsets that are wrong."""

import ctypes
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from batchmill.columns.arrays import Ragged
from batchmill.columns.padding import Padded
from batchmill.columns.table import Table
from batchmill.compiled import building, loops
from batchmill.kinds.chat import collation as chat
from batchmill.kinds.graph_qa import edges
from batchmill.ops import large_rows, token_loop
from batchmill.ops.draws import Draws
from batchmill.ops.ignored import IGNORED
from batchmill.ops.masking import choose_each, hide, is_among
from tests.support import write_part

SANITIZED = "TEST_SANITIZED_LOOPS"
SPECIAL_IDS = np.array([0, 3, 7])

pytestmark = pytest.mark.skipif(not loops.are_loaded(), reason=loops.status())


@pytest.fixture(autouse=True)
def sanitized_library(monkeypatch):
    if path := os.environ.get(SANITIZED):
        monkeypatch.setattr(loops, "_library", ctypes.CDLL(path))


def listed(values):
    if isinstance(values, Ragged | Padded):
        return type(values).__name__, listed(values.values), listed(values.lengths)
    if isinstance(values, dict):
        return [(key, listed(value)) for key, value in values.items()]
    if isinstance(values, tuple | list):
        return list(map(listed, values))
    return str(values.dtype), tuple(values.shape), np.asarray(values).tobytes()


def same_both_ways(make):
    compiled = listed(make())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "_library", "turned off")
        assert listed(make()) == compiled


def random_draws(rng, rows):
    return Draws(torch.from_numpy(rng.integers(-(2**63), 2**63, rows)))


def random_tokens(rng, dtype):
    """Ids and flags. Some rows are empty, or have only special tokens."""
    lengths = rng.integers(0, rng.choice([2, 9, 70]), rng.integers(1, 12))
    lengths[0] += 1
    ids = rng.integers(0, rng.choice([9, min(np.iinfo(dtype).max, 2**40)]), lengths.sum()).astype(dtype)
    flags = rng.integers(0, 3, lengths.sum()).astype(np.uint8)
    return Padded.of(Ragged.from_lengths(ids, lengths)), Padded.of(Ragged.from_lengths(flags, lengths))


def random_masks(rng, flags):
    share = rng.choice([0, 0.01, 0.15, 1])
    draws = random_draws(rng, len(flags.lengths))
    return token_loop.Masks(flags, int(rng.choice([0, 2])), share, SPECIAL_IDS, 5, int(rng.choice([9, 2**31])), draws)


def random_graphs(rng, node_slots):
    graphs = rng.integers(1, 7)
    links = rng.integers(0, rng.choice([1, 4, 300]), graphs)
    counts = 2 * (links + rng.integers(0, 3, graphs))
    dtype = np.uint8 if node_slots <= 256 else np.int64
    rows = {name: rng.integers(node_slots, size=counts.sum()).astype(dtype) for name in ("heads", "tails")}
    rows["edge_types"] = rng.integers(38, size=counts.sum()).astype(np.uint8)
    rows |= {"edge_counts": counts, "link_counts": links, "top_slots": rng.integers(node_slots, size=graphs)}
    return {name: torch.from_numpy(values) for name, values in rows.items()}


def random_link_settings(rng):
    return SimpleNamespace(
        link_drop_probability=rng.choice([0, 0.15, 1]),
        link_drop_max_count=int(rng.choice([0, 3, 1000])),
        link_drop_probability_in_which_keep=rng.choice([0, 0.2, 1]),
        link_negative_sample_size=int(rng.choice([0, 1, 7, 64, 2051])),
    )


@pytest.mark.parametrize("seed", range(20))
def test_draws_and_hiding(seed):
    rng = np.random.default_rng(seed)
    rows, width = rng.integers(1, 9, 2).tolist()
    positions = torch.from_numpy(rng.integers(2**62, size=rows))
    ids = torch.from_numpy(rng.integers(999, size=(width, rows))).T
    chosen = torch.from_numpy(rng.random((rows, width)) < 0.7)

    def make():
        draws = Draws.for_samples(seed, 3, positions).of("some")
        return draws.split(3).bits(width), tuple(hide(ids, chosen, 4, 999, draws, lowest=seed))

    same_both_ways(make)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.int64])
def test_masked_tokens(dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        ids, flags = random_tokens(rng, dtype)
        masks, pad_id, size = random_masks(rng, flags), int(rng.choice([0, 1])), int(rng.integers(1, 6))
        real = torch.arange(ids.values.shape[1]) < torch.from_numpy(ids.lengths)[:, None]
        wide = torch.from_numpy(ids.values.astype(np.int64)).where(real, pad_id)
        in_text = torch.from_numpy(flags.values > 0)
        starts = torch.from_numpy(flags.values == 2) | (in_text & (in_text.cumsum(1) == 1))
        allowed = in_text & ~torch.isin(wide, torch.from_numpy(SPECIAL_IDS))
        assert torch.equal(allowed, in_text & ~is_among(wide, SPECIAL_IDS))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(loops, "_library", "turned off")
            chosen = choose_each(allowed, starts if masks.starts_word else None, masks.share, masks.draws)
            inputs, labels = hide(wide, chosen, masks.mask_id, masks.vocab_size, masks.draws)
        expected = {"input_ids": inputs, "attention_mask": real.long(), "token_type_ids": 0 * wide, "labels": labels}

        jobs = token_loop.token_jobs(ids, size, pad_id, token_loop.Keys(True, True), masks)
        for first, job in zip(range(0, len(wide), size), jobs, strict=True):
            cut = (slice(first, first + size), slice(ids.lengths[first : first + size].max()))
            assert listed(job()) == listed({key: values[cut] for key, values in expected.items()})


def test_labelled_runs_and_plain_labels():
    rng = np.random.default_rng(0)
    for _ in range(200):
        ids, _ = random_tokens(rng, np.uint16)
        cuts = [np.sort(rng.integers(length + 1, size=2 * rng.integers(1, 4))) for length in ids.lengths]
        runs = Padded.of(Ragged.from_rows([np.diff(own, prepend=0) for own in cuts], np.uint8))
        rows = {"ids": ids.values.astype(np.int64), "ids.lengths": ids.lengths, "runs": runs.values}
        rows = {name: torch.from_numpy(values) for name, values in rows.items()}
        expected = chat.collate(rows, {"task": "sft", "pad_token_id": 2})
        (job,) = token_loop.token_jobs(ids, 99, 2, token_loop.Keys(attention_mask=True), token_loop.Runs(runs))
        assert listed(job()) == listed(expected)

        (job,) = token_loop.token_jobs(ids, 99, 2, token_loop.Keys())
        assert torch.equal(job()["labels"], rows["ids"].where(expected["attention_mask"] == 1, IGNORED))


@pytest.mark.parametrize("node_slots", [2, 200, 256, 257, 70_000])
def test_edges_and_links(node_slots):
    rng = np.random.default_rng(node_slots)
    for _ in range(40):
        rows, settings = random_graphs(rng, node_slots), random_link_settings(rng)
        draws = random_draws(rng, len(rows["edge_counts"]))
        same_both_ways(lambda: edges.plain(rows, node_slots))  # noqa: B023
        same_both_ways(lambda: edges.with_links(rows, node_slots, settings, draws))  # noqa: B023


@pytest.mark.parametrize("entry_shape", [(), (3,), (700,)])
def test_gathering(tmp_path, entry_shape):
    rng = np.random.default_rng(0)
    parts = []
    for number, count in enumerate([5, 1, 40]):
        lengths = rng.integers(0, 6, count)
        values = rng.random((lengths.sum(), *entry_shape), np.float32)
        columns = {"dense": rng.random((count, *entry_shape)), "ragged": Ragged.from_lengths(values, lengths)}
        parts.append(write_part(tmp_path / str(number), columns))
    for count in (0, 1, 30, 2000):
        rows = rng.integers(46, size=count)
        same_both_ways(lambda: [Table(parts).take(rows, padded) for padded in (False, True)])  # noqa: B023


@pytest.mark.parametrize("width", [1, 3, 2054])
def test_large_rows(width):
    rng = np.random.default_rng(0)
    rows = [rng.random((count, width), np.float32) for count in rng.integers(0, 51, 24)]
    same_both_ways(lambda: large_rows.padded_floats(rows, 50, torch.device("cpu")))


def recorded_calls(make):
    """The name and all fields of each loop that it runs."""
    calls, call = [], loops.Loop.__call__

    def record(loop, *fields):
        calls.append((loop._name, [*loop._kept_alive, *fields]))
        call(loop, *fields)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops.Loop, "__call__", record)
        make()
    return calls


def spoiled(rng, field):
    """An integer or an array with a wrong value, or an array of a wrong size."""
    wrong = int(rng.choice([-1, 0, 1, 2, 3, 9, 100, 2**31, 2**62, 2**63 - 1, -(2**63)]))
    if field is None or isinstance(field, int):
        return field if field is None else wrong
    values = np.asarray(field).ravel().copy()
    if values.dtype != np.int64 or not len(values) or rng.random() < 0.4:
        return np.resize(values, max(len(values) + rng.integers(-9, 3), 0))
    values[rng.integers(len(values))] = wrong
    return values


def test_no_wrong_field_leads_outside_of_an_array():
    """The address sanitizer would end the process."""
    rng = np.random.default_rng(0)
    source = np.arange(40, dtype=np.int16)

    def make():
        ids, flags = random_tokens(rng, np.uint16)
        masks = random_masks(rng, flags)
        for labels in (None, masks, token_loop.Runs(Padded(ids.lengths[:, None] // [2, 2], ids.lengths))):
            next(token_loop.token_jobs(ids, 3, 1, token_loop.Keys(True), labels))()
        hide(torch.from_numpy(flags.values).long(), torch.from_numpy(flags.values > 0), 4, 9, masks.draws)
        rows = random_graphs(rng, 200)
        edges.with_links(rows, 200, random_link_settings(rng), random_draws(rng, len(rows["edge_counts"])))
        sources, limits = np.full(3, source.ctypes.data), np.full(3, len(source))
        loops.run("copy_runs", sources, limits, np.array([0, 9, 38]), np.array([4, 9, 40]), 2, 4, np.empty(12, "i2"))

    refused = set()
    for name, fields in (call for _ in range(25) for call in recorded_calls(make)):
        # Where the sources lie, and their sizes, come from the maps and not from a file's offsets.
        open_to_damage = [2, 3, 5, 6] if name == "copy_runs" else range(len(fields))
        for number in open_to_damage:
            try:
                loops.run(name, *fields[:number], spoiled(rng, fields[number]), *fields[number + 1 :])
            except loops.OutOfBounds:
                refused.add(name)
        with pytest.raises(loops.OutOfBounds):
            loops.run(name, *fields[:-1])
    assert refused == {"copy_runs", "edges", "hide", "mixed", "token_batch"}


@pytest.mark.parametrize(("start", "stop"), [(-1, 2), (3, 2), (9, 11), (0, 5)])
def test_a_run_outside_of_its_source_or_wider_than_its_row_is_refused(start, stop):
    source = np.arange(10)
    fields = [np.array([value]) for value in (source.ctypes.data, len(source), start, stop)]
    with pytest.raises(loops.OutOfBounds):
        loops.run("copy_runs", *fields, 8, 4, np.empty(4, np.int64))


def test_an_array_with_gaps_is_refused():
    for values in (np.arange(8)[::2], torch.arange(8)[::2], torch.arange(4, device="meta")):
        with pytest.raises(TypeError, match="contiguous"):
            loops.run("mixed", values, 1, 0, 0, np.empty(4, np.int64))


@pytest.mark.slow
@pytest.mark.skipif(SANITIZED in os.environ or sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc")
def test_these_tests_pass_under_the_address_sanitizer(tmp_path, monkeypatch):
    def file_of(name):
        return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()

    monkeypatch.setenv("CC", "gcc")
    monkeypatch.setenv("CFLAGS", "-g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all")
    library = building.compile_into(tmp_path)
    preloaded = f"{file_of('libasan.so')} {file_of('libstdc++.so.6')}"
    environment = os.environ | {SANITIZED: str(library), "LD_PRELOAD": preloaded, "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-s", "-p", "no:cacheprovider", "-m", "not slow"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:3000]
    assert " passed" in done.stdout and "skipped" not in done.stdout
