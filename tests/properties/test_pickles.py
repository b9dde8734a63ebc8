"""The checks and the fast path against Python's own unpickler, with blocks that end anywhere."""

import io
import pickle
import pickletools
import random
from pathlib import Path

import numpy as np
import pytest

from batchmill.kinds.graph_qa.graph_file import read_graphs
from batchmill.sources import pickle_sizes
from batchmill.sources.pickle_runs import RunReader
from tests.graph_qa import data

LOOK_ALIKES = [pickle.LONG_BINPUT + b"\xff" * 4, pickle.FRAME + b"\x01" * 8, pickle.BINBYTES8, b"p9999999\n", b"."]


def random_value(rng, levels):
    if levels and rng.random() < 0.7:
        items = [random_value(rng, levels - 1) for _ in range(rng.randrange(5))]
        return rng.choice([items, items * 2, tuple(items), dict(enumerate(items)), {len(items)}])
    content = b"".join(rng.choices(LOOK_ALIKES, k=rng.choice([0, 1, 9, 50, 200])))
    number = rng.choice([1, -1]) << rng.choice([0, 9, 20, 70, 3000])
    return rng.choice([content, bytearray(content), content.decode("latin-1"), number, rng.random(), None, True])


def checked(content):
    return pickle_sizes.size_checked(io.BytesIO(content).read, 0, len(content))


@pytest.mark.parametrize("protocol", range(6))
def test_sound_pickles_pass_and_the_check_keeps_in_step_with_them(monkeypatch, protocol):
    rng = random.Random(protocol)
    for block in [5, 23, 1000, 1 << 18] * 3:
        monkeypatch.setattr(pickle_sizes, "BLOCK_BYTES", block)
        values = [*(random_value(rng, 3) for _ in range(3)), [[] for _ in range(400)], bytes(70_000 * (block > 99))]
        pickles = [pickle.dumps(value, protocol) for value in values]
        file = checked(b"".join(pickles) + b"]" + pickle.LONG_BINPUT + (1 << 22).to_bytes(4, "little") + b".")
        assert [pickle.load(file) for _ in values] == values
        assert file.tell() == sum(map(len, pickles))
        with pytest.raises(pickle_sizes.Oversized, match="memo slot 4,194,304"):
            pickle.load(file)


def as_written(graph):
    scores = graph["cid2score"] and {key: float(value) for key, value in graph["cid2score"].items()}
    arrays = graph["concepts"], graph["qmask"], graph["amask"], graph["adj"].row, graph["adj"].col
    return [array.tolist() for array in arrays], scores, ""


def as_read(record):
    pairs = (pair for run in record.scores or () for pair in zip(run.keys.tolist(), run.values.tolist(), strict=True))
    arrays = record.concepts, record.in_question, record.in_answer, record.rows, record.columns
    return [array.tolist() for array in arrays], dict(pairs) or None, record.fault


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_graphs_are_read_as_written(monkeypatch, protocol, fast):
    rng, runs = np.random.default_rng(protocol), 0
    if not fast:
        monkeypatch.setattr(RunReader, "_rewritten", lambda *_: None)
    for block in (61, 700, 1 << 18):
        monkeypatch.setattr(pickle_sizes, "BLOCK_BYTES", block)
        graphs = [data.random_graph(rng, 60) for _ in range(20)]
        pickles = [pickle.dumps(item, protocol) for item in (graphs[:9], *graphs[9:15], graphs[15:])]
        content = b"".join([*pickles[:-1], pickletools.optimize(pickles[-1])])
        records = list(read_graphs(io.BufferedReader(io.BytesIO(content)), Path("graphs.pk")))
        assert list(map(as_read, records)) == list(map(as_written, graphs))
        runs += sum(len(record.scores) - 1 for record in records if record.scores)
    assert bool(runs) == (fast and protocol > 2)
