import pytest

import batchmill
from batchmill.storage import remote_reads
from tests.remote.inputs import text_recipe


@pytest.fixture
def only_batchmill_retries(monkeypatch):
    """s3fs would wait for seconds between tries of its own."""
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)


@pytest.fixture
def build_afresh(tmp_path, monkeypatch):
    """Each build starts as in a new process, which holds no bytes of an earlier one."""

    def build(recipe, out="out", **keys):
        monkeypatch.setattr(remote_reads, "_held", remote_reads._HeldBlocks())
        monkeypatch.setattr(remote_reads, "_copies", {})
        if isinstance(recipe, str | list):
            recipe = text_recipe(recipe, **keys)
        return batchmill.build(recipe, tmp_path / out, device="cpu")

    return build
