"""Every layout of pickle that users have, and those that must not run."""

import copyreg
import io
import os
import pickle
import pickletools
import random
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import coo_array, coo_matrix

import batchmill
from batchmill.kinds.graph_qa.graph_file import COO_CLASSES, read_graphs
from batchmill.kinds.graph_qa.raw_graphs import graph_columns
from tests.graph_qa import data

SCORES = {10: -1, 20: -2, 30: -3, 40: -4}


def read(content):
    return list(read_graphs(io.BufferedReader(io.BytesIO(content)), Path("graphs.pk")))


def scores_of(records):
    assert not any(record.fault for record in records)
    return graph_columns(records)["scores"].values.tolist()


def took_fast_path(record):
    return len(record.scores) > 1


class OldScipyPickler(pickle.Pickler):
    """Before 1.13, scipy kept `row` and `col`."""

    def reducer_override(self, value):
        if not isinstance(value, coo_matrix):
            return NotImplemented
        state = {"_shape": value.shape, "row": value.row, "col": value.col, "data": value.data}
        return copyreg.__newobj__, (coo_matrix,), state


def as_older_libraries_wrote(record, protocol, coo_class):
    OldScipyPickler(file := io.BytesIO(), protocol).dump(record)
    renamed = file.getvalue().replace(b"scipy.sparse._coo\ncoo_matrix", "\n".join(coo_class).encode())
    return renamed.replace(b"numpy._core", b"numpy.core")


def test_every_protocol_and_library_version(tmp_path):
    record = data.graph(scores=SCORES)
    as_array = record | {"adj": coo_array(record["adj"])}
    pickles = [pickle.dumps(r, protocol) for r in (record, [as_array]) for protocol in (2, 3, 4, 5)]
    pickles += [as_older_libraries_wrote(record, protocol, name) for protocol in (2, 3) for name in COO_CLASSES]
    batch = data.whole(data.cache_of(tmp_path, data.questions(8), b"".join(pickles)))
    assert batch["node_scores"].view(16, 6).tolist() == [[0, -1, -2, -3, -4, 0]] * 16
    assert batch["edge_type"].tolist() == [2, 7, 17, 0, 1, 21, 26, 36, 19, 20] * 16


def test_other_spellings_of_a_record_give_the_same_cache(tmp_path):
    record = data.graph(scores=SCORES)
    others = [
        record | {"concepts": [10, 20, 30, 40], "qmask": [True, False, False, False], "cid2score": SCORES},
        OrderedDict(record, concepts=record["concepts"].astype(">i8"), amask=record["amask"].astype(int)),
        record | {"cid2score": {np.int32(key): np.float64(value) for key, value in SCORES.items()}},
        record | {"cid2score": {key: np.int32(value) for key, value in (dict.fromkeys(range(9), 0) | SCORES).items()}},
    ]
    caches = [data.cache_of(tmp_path, data.questions(2), graphs) for graphs in (others, [record] * 4)]
    assert caches[0].digest == caches[1].digest


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("layout", ["one list", "back to back"])
def test_long_runs_of_scores_are_read_exactly(protocol, layout):
    rng = np.random.default_rng(protocol)
    graphs = []
    for nodes in [*rng.integers(5, 300, 60), 2500]:
        concepts = rng.permutation(np.unique((2 ** rng.uniform(0, 31, nodes)).astype(int))).tolist()
        scores = {key: rng.normal() for key in rng.permutation([-1, *concepts]).tolist()}
        graphs.append(data.graph(concepts, links=(), scores=scores))
    pickles = [graphs] if layout == "one list" else graphs
    records = read(b"".join(pickle.dumps(item, protocol) for item in pickles))
    assert scores_of(records) == [g["cid2score"][concept] for g in graphs for concept in g["concepts"].tolist()]
    assert any(map(took_fast_path, records)) == (protocol > 2)


@pytest.mark.parametrize("protocol", [3, 4])
def test_look_alikes_of_a_run_change_nothing(protocol):
    concepts = list(range(100, 140))
    first = data.graph(concepts, links=(), scores={concept: concept / 4 for concept in concepts})
    expected = [concept / 4 for concept in concepts]

    # Data whose bytes are themselves a pickled run.
    inner = pickle.dumps(first["cid2score"], protocol)
    disguised = data.graph((1, 2), links=()) | {"concepts": np.frombuffer(inner, np.uint8)}
    disguised |= {key: data.graph(range(len(inner)), links=())[key] for key in ("adj", "qmask", "amask")}
    assert read(pickle.dumps([first, disguised], protocol))[1].concepts.tobytes() == inner

    # A second dict that refers back to the first one's scalars.
    sharing = first | {"cid2score": dict(first["cid2score"])}
    assert scores_of(read(pickle.dumps([first, sharing], protocol))) == expected * 2

    # Scores whose bytes are the opcodes around them.
    for start in range(len(inner) - 60, len(inner) - 4):
        odd = np.frombuffer(inner[start : start + 4], np.float32)[0]
        graphs = [first | {"cid2score": OrderedDict((key, odd.copy()) for key in concepts)}]
        assert graph_columns(read(pickle.dumps(graphs, protocol)))["scores"].values.tobytes() == odd.tobytes() * 40

    assert scores_of(read(pickletools.optimize(pickle.dumps([first], protocol)))) == expected


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_foreign_global_never_runs(tmp_path):
    with pytest.raises(batchmill.InputError, match=r"record 1 needs `posix\.mkdir`"):
        read(pickle.dumps([Calls(os.mkdir, str(tmp_path / "made"))]))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("value", [np.array([None]), np.zeros(1, "i4,i4"), Calls(np.ndarray, (1,), "O", bytes(8))])
def test_numpy_can_make_nothing_but_plain_numbers(value):
    with pytest.raises(batchmill.InputError, match=r"not allowed|damaged"):
        read(pickle.dumps([data.graph(qmask=value)]))


def test_a_file_cut_anywhere_is_called_cut():
    content = pickle.dumps([data.graph(scores=dict.fromkeys(range(50), 1.0))], 3)
    for size in range(1, len(content), 7):
        with pytest.raises(batchmill.InputError, match="ends in the middle of a pickle"):
            read(content[:size])


def test_a_changed_byte_never_crashes():
    rng, refused = random.Random(0), 0
    content = pickle.dumps([data.graph(scores=SCORES | dict.fromkeys(range(9), 1.0))] * 2, 4)
    for _ in range(1000):
        place = rng.randrange(len(content))
        try:
            if records := read(content[:place] + rng.randbytes(1) + content[place + 1 :]):
                refused += any(graph_columns(records)["fault"])
        except batchmill.InputError:
            refused += 1
    assert refused > 500
