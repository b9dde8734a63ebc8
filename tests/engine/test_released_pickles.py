"""A user's checkpoint may hold a pickled cache or dataset. `released_pickles/` has those that the release wrote.

Each names its cache by a path relative to `released/v1`.
"""

import pickle
import sys
from pathlib import Path

import pytest

import batchmill
from tests.processes import run
from tests.support import epoch, plain

PICKLES, CACHES = Path(__file__).parent / "released_pickles", Path(__file__).parent / "released/v1"


def loaded(name):
    return pickle.loads((PICKLES / f"{name}.pickle").read_bytes())


@pytest.fixture(autouse=True)
def beside_the_caches(monkeypatch):
    monkeypatch.chdir(CACHES)


@pytest.mark.parametrize("kind", ["text", "graph_qa", "region_text", "visual_dialog", "image_text"])
def test_a_released_cache_and_dataset_give_their_batches(kind):
    held, cache = loaded(kind), batchmill.open(kind)
    assert epoch(held["cache"], "train") == epoch(cache, "train")
    expected = plain(cache.batch("train", [2, 0], augment=True, seed=3, epoch=2))
    for dataset in (held["dataset"], pickle.loads(pickle.dumps(held["dataset"]))):
        assert plain(dataset.collate([dataset[2], dataset[0]])) == expected
    assert list(map(plain, held["loader"])) == epoch(cache, "train", batch_size=5, shuffle=True, augment=True)


def test_a_released_tokenizer_and_settings_load():
    tokenizer = loaded("image_text")["tokenizer"]
    assert tokenizer.decode([5, 6, 7]) == batchmill.open("image_text").tokenizer.decode([5, 6, 7]) != ""
    assert loaded("masking").mask_prob == 0.2


def test_a_pickle_loads_in_a_process_that_has_not_imported_batchmill():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['cache'].digest)"
    assert run([sys.executable, "-c", code, PICKLES / "text.pickle"]).stdout.strip() == batchmill.open("text").digest
