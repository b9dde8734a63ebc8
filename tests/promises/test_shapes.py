"""A batch has the dtypes and shapes that its manifest states."""

import pytest
import torch

from batchmill.cache.manifest import find_manifest
from tests.shapes import check_shapes
from tests.text import data as text_data


def test_the_manifest_describes_the_batch_keys(shared):
    described, cache = find_manifest(shared.path).splits["train"].batch_keys, shared.open()
    check_shapes(described, cache.batch("train", range(7)), 7, cache.info.get("inputs", ()))


def test_each_input_of_a_text_has_its_own_widths(tmp_path):
    rows = [("a", "b", "label"), ("one two three", "x", "p"), ("four", "lengthy", "q")]
    cache = text_data.build(tmp_path, rows, inputs=["a", "b"], chars=True)
    described, batch = find_manifest(cache.path).splits["train"].batch_keys, cache.batch("train", [0, 1])
    check_shapes(described, batch, 2, ["a", "b"])
    with pytest.raises(AssertionError, match=r"b\.word is"):
        check_shapes(described, batch, 2)


@pytest.mark.parametrize("shape", ["[B*5+2, L]", "[B*5+1, B]", "[L, L]", "[11, 4]"])
def test_a_wrong_shape_is_caught(shape):
    batch = {"x": torch.zeros(11, 3, dtype=torch.int64)}
    check_shapes({"x": "int64 [B*5+1, L]"}, batch, 2)
    with pytest.raises(AssertionError):
        check_shapes({"x": f"int64 {shape}"}, batch, 2)
