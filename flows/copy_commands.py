"""`batchmill push` and `pull`."""

from batchmill.errors import InputError, printable
from batchmill.pipeline.copying import copy_cache
from batchmill.pipeline.destination import folder_or_bucket
from batchmill.storage.paths import local_path
from batchmill.storage.remote import Remote, is_url


def push(cache: str, url: str, digest: str | None) -> None:
    source = Remote.of(cache) if is_url(cache) else local_path(cache, "the cache").expanduser()
    target = folder_or_bucket(url, "the target")
    if not isinstance(target, Remote):
        raise InputError(f"`push` sends to a bucket, and {target} is a folder. Use `batchmill pull URL FOLDER`.")
    print(printable(str(copy_cache(source, target, digest))))


def pull(url: str, cache: str, digest: str | None) -> None:
    if not is_url(url) or is_url(cache):
        raise InputError("`pull` takes a cache's URL and then a folder. To send one, use `batchmill push CACHE URL`.")
    print(printable(str(copy_cache(Remote.of(url), folder_or_bucket(cache, "the folder"), digest))))
