"""What the tests of building into a bucket share."""

import re

from batchmill.pipeline.targets.bucket_cache import find_version
from batchmill.pipeline.verifying import verify
from batchmill.storage.remote import Remote
from tests.support import build
from tests.text import subject


def words(folder):
    """Without the ignored column's bulk, each stage has one shard."""
    recipe = subject.write_words(folder / "data")
    rows = recipe.parent / "train.tsv"
    rows.write_text(re.sub(r"\t[^\t\n]{10,}\n", "\t\n", rows.read_text()))
    return recipe


def names_in(place):
    if isinstance(place, str):
        return list(Remote.of(place).listing())
    return sorted(str(file.relative_to(place)) for file in place.rglob("*") if file.is_file())


def sound_digest(url):
    """Of the current version, once every file of every version has been hashed."""
    verify(Remote.of(url))
    return find_version(Remote.of(url)).digest


def local_digest(recipe):
    return build(recipe, recipe.parents[1] / "local").digest


def flip_object(url):
    data = Remote.of(url).read()
    Remote.of(url).write(data[:-1] + bytes([data[-1] ^ 1]))


def largest_part(url):
    sizes = Remote.of(f"{url}/parts").listing()
    return f"parts/{max(sizes, key=lambda name: sizes[name].size)}"


def writes(bucket):
    return [seen.path for seen in bucket.proxy.seen if seen.method not in ("GET", "HEAD")]
