"""Training from a cache in a bucket."""

import batchmill
from batchmill.kind.interface import EXAMPLES
from tests.support import epoch


def test_a_url_opens(bucket, tmp_path):
    cache = batchmill.build(EXAMPLES / "text", tmp_path)
    assert epoch(batchmill.open(bucket.put_folder("text", cache.path), digest=cache.digest)) == epoch(cache)
