import pytest

import batchmill
from batchmill.sources import inputs
from batchmill.sources.inputs import Inputs
from batchmill.sources.keyed_rows import Excerpt, list_rows
from tests.support import flip_bit


def test_a_row_that_changed_since_it_was_listed_is_refused(tmp_path):
    (path := tmp_path / "rows").write_text("1\ta\n2\tb\n")
    excerpt = Excerpt.of(path, list_rows(Inputs(tmp_path / "memory"), path).view(), slice(None))
    path.write_text("2\tb\n1\ta\n")
    with pytest.raises(batchmill.InputError, match="changed during the build"):
        list(excerpt)


def test_a_damaged_list_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", -1)
    (path := tmp_path / "rows").write_text("1\ta\n2\tb\n")
    flip_bit(list_rows(Inputs(tmp_path / "memory"), path).table.path)
    assert list_rows(Inputs(tmp_path / "memory"), path).view()["id"].to_pylist() == ["1", "2"]
