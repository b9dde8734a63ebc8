import numpy as np
import pytest

from batchmill.cache.columns import Ragged
from batchmill.cache.padding import in_batches
from batchmill.pipeline.store import Output, Store, table_of


@pytest.mark.parametrize("lengths", [[0], [0, 1, 2, 9], [1] * 200 + [900]], ids=["empty", "short", "an outlier"])
def test_padded_batches_equal_the_rows_across_parts_of_any_size_and_type(tmp_path, lengths):
    rng, out, rows = np.random.default_rng(0), Output(Store(tmp_path), "cpu"), []
    for part, (count, low, high) in enumerate([(1, 1, 9), (300, -100, 9), (2, 1, 70_000), (90, 1, 300)]):
        own = [rng.integers(low, high, rng.choice(lengths)) for _ in range(count)]
        out.part(str(part), {"x": Ragged.from_rows(own, np.int64), "row": np.arange(count) + len(rows)})
        rows += own
    table, order = table_of(list(out.blobs.values())), rng.permutation(len(rows))
    batches = list(in_batches(table.take(order, padded=True), len(order), 7, padded=True))
    assert np.concatenate([batch["row"] for batch in batches]).tolist() == order.tolist()
    for batch in batches:
        wanted = [rows[row].tolist() for row in batch["row"]]
        width = max(map(len, wanted))
        assert batch["x"].values.tolist() == [row + [0] * (width - len(row)) for row in wanted]
        assert batch["x"].lengths.tolist() == list(map(len, wanted))
