"""Without a URL, no cloud package is imported."""

import pytest

import batchmill
from batchmill.kind import EXAMPLES
from tests.processes import modules_after
from tests.remote.caches import words

CLOUD = {"s3fs", "gcsfs", "botocore", "aiohttp"}


def test_a_local_build_imports_no_cloud_package(tmp_path):
    code = "import batchmill\nfor recipe in sys.argv[2:]: batchmill.build(recipe, sys.argv[1], device='cpu')"
    modules = modules_after(code, tmp_path / "out", words(tmp_path), EXAMPLES / "text")
    assert "batchmill.pipeline.build" in modules
    assert modules.isdisjoint({"fsspec", *CLOUD})


@pytest.mark.slow
def test_a_local_cache_imports_no_cloud_package(tmp_path):
    cache = batchmill.build(words(tmp_path), tmp_path / "out", device="cpu")
    modules = modules_after("import batchmill; list(batchmill.open(sys.argv[1]).loader('train'))", cache.path)
    assert modules.isdisjoint(CLOUD)
