import numpy as np
import pytest

from tests.text import data

WORDS = ["trout", "river", "where", "would", "a", "hungry", "goat", "look", "for", "nut"]


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Masked text of many lengths, with few words to learn. 203 is a multiple of no batch size in these tests."""
    rng = np.random.default_rng(0)
    rows = [(" ".join(rng.choice(WORDS, rng.integers(1, 40))),) for _ in range(203)]
    return data.build(tmp_path_factory.mktemp("training"), [("text",), *rows], task="lm", tokenizer=data.TINY_BERT)
