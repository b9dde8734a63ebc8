"""The manifest: what one version of a cache holds, and where it came from. See docs/cache-format.md."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Protocol

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from batchmill.errors import CacheError, quoted
from batchmill.recipe import Name
from batchmill.recipe.explaining import explain
from batchmill.storage.files import unseal
from batchmill.storage.garbage import without_collection
from batchmill.storage.nesting import check_json
from batchmill.storage.remote import Remote

FORMAT_VERSION = 1

# What a cache's folder holds.
CURRENT = "manifest.json"
VERSIONS = "versions"
PARTS = "parts"
FILES = "files"
DAMAGED = "damaged"
VERSION_NAME = r"[0-9]+-[^/]*\.json"  # of a manifest in `VERSIONS`: its number, and then its digest

# Keys of a manifest's `files` and `tables`.
VOCAB_FILE = "vocab.json"
TOKENIZER_FILE = "tokenizer/tokenizer.json"
TOKENIZER_CONFIG_FILE = "tokenizer/tokenizer_config.json"
EMBEDDINGS_TABLE = "shared/embeddings"  # it cannot clash with a split's table, as no split has a slash in its name

SUGGESTED_CACHES = 5

_DIGEST = re.compile("[0-9a-f]{32}").fullmatch
_USUAL_PART = re.compile(rf"{PARTS}/[0-9a-f]{{32}}\.safetensors").fullmatch


class NewerFormat(CacheError):
    """The cache is sound, but only a later batchmill can read it."""


def _inside_cache(path: str) -> str:
    if _USUAL_PART(path):  # a manifest may list a great many
        return path
    steps = PurePosixPath(path).parts
    if len(steps) < 2 or steps[0] not in (PARTS, FILES) or ".." in steps or "\0" in path:
        raise ValueError(f"is {quoted(path)}, which leads out of the cache")
    return path


def _checked_digest(digest: str) -> str:
    if not _DIGEST(digest):
        raise ValueError(f"is {quoted(digest)}, which is no digest")
    return digest


Digest = Annotated[str, AfterValidator(_checked_digest)]  # checked, because files are named after it


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True)


class Stored(Entry):
    """A file of the cache. `rows` is 0 unless it is a part."""

    path: Annotated[str, AfterValidator(_inside_cache)]
    digest: Digest
    size: int
    rows: int


class Source(Entry):
    """Where a part's relative numbers point. The number n means line `offset + n` of `file`, or another `unit`."""

    file: str
    unit: str = "line"
    offset: int = 0
    first_row: int = 0  # is added to the part's column `row`, to count through all files of a split
    listing: Stored | None = None  # where it stands for many files: a part that has the `name` of each


class Located(Entry):
    """A part whose columns `source` and `number` point into input files."""

    part: Stored
    sources: list[Source]


class StepCount(Entry):
    """After one step of cleaning. `rows` leaves out those that are known to be bad by then."""

    step: str
    rows: int
    dropped: int


class Split(Entry):
    samples: int
    batch_keys: dict[str, str]
    origins: list[Located]
    rejects: list[Located]
    cut: int | None = None  # samples that lost tokens, where the kind counts them
    counts: list[StepCount] = []
    dropped: list[Located] = []  # rows that cleaning left out on purpose

    @property
    def rejected(self) -> int:
        return sum(located.part.rows for located in self.rejects)


class InputRecord(Entry):
    path: str
    digest: str
    size: int


class StageRecord(Entry):
    name: str
    step: str
    version: int
    needs: list[str]
    reads: list[str] = []  # the inputs that its own shards read
    shard_keys: list[str]
    built: int
    reused: int
    seconds: float


class Lineage(Entry):
    built_at: str
    prefect_run: str | None
    inputs: list[InputRecord]
    stages: list[StageRecord]
    libraries: dict[str, str]
    hub_commits: dict[str, str] = {}  # by the name in the recipe

    @property
    def when_and_how(self) -> str:
        how = f"by Prefect run {self.prefect_run}" if self.prefect_run else "in process"
        return f"{self.built_at}, {how}"


class Manifest(Entry):
    format_version: int
    name: Name
    kind: str
    digest: Digest
    recipe: dict[str, Any]
    info: dict[str, Any]
    splits: dict[Name, Split]
    tables: dict[str, list[Stored]]
    files: dict[str, Stored]
    frozen: list[list[Stored]] = []  # by epoch; `rows` counts a file's batches
    notes: list[str]
    lineage: Lineage

    @property
    def size(self) -> int:
        return sum(file.size for file in self.stored())

    def stored(self, frozen: bool = True) -> list[Stored]:
        """Every file that this version needs, once. `frozen` includes its frozen batches."""
        return list({file.path: file for file in self._mentioned(frozen)}.values())

    def _mentioned(self, frozen: bool) -> Iterator[Stored]:
        for parts in (*self.tables.values(), *(self.frozen if frozen else ())):
            yield from parts
        yield from self.files.values()
        for split in self.splits.values():
            for located in (*split.origins, *split.rejects, *split.dropped):
                yield located.part
                for source in located.sources:
                    if source.listing:
                        yield source.listing


class ManifestFile(Protocol):
    """A `Path`, or an object that was fetched from a bucket."""

    @property
    def name(self) -> str: ...

    def read_bytes(self) -> bytes: ...


def find_manifest(folder: Path, digest: str | None = None) -> Manifest:
    """The current manifest, or the newest with this digest."""
    if not (folder / CURRENT).is_file() and (digest is None or not version_files(folder)):
        raise CacheError(f"{folder} is not a cache: it has no {CURRENT}. {_advice_without_cache(folder)}")
    if digest is None:
        return read_manifest(folder / CURRENT)
    for file in version_files(folder):
        if version_digest(file) == digest:
            return read_manifest(file)
    known = ", ".join(dict.fromkeys(map(version_digest, version_files(folder))))
    raise CacheError(f"{folder} has no version with digest {quoted(digest)}. It has: {known}")


def _advice_without_cache(folder: Path) -> str:
    caches_inside = sorted(str(file.parent) for file in folder.glob(f"*/{CURRENT}"))
    if caches_inside:
        return f"Did you mean {' or '.join(caches_inside[:SUGGESTED_CACHES])}?"
    return "Build it with `batchmill build RECIPE`."


def version_files(folder: Path) -> list[Path]:
    """The manifests of all versions, newest first."""
    files = (folder / VERSIONS).glob("*.json")
    return sorted((file for file in files if re.fullmatch(VERSION_NAME, file.name)), reverse=True)


def version_digest(file: Path | Remote) -> str:
    return file.name.removesuffix(".json").partition("-")[2]


def readable_manifest(file: Path) -> Manifest | None:
    """None if it is missing or damaged, and so may be replaced. One of a newer format is still an error."""
    try:
        return read_manifest(file)
    except NewerFormat:
        raise
    except CacheError:
        return None


@without_collection()  # a large manifest makes a million containers, and none is garbage
def read_manifest(file: ManifestFile) -> Manifest:
    try:
        data = file.read_bytes()
        check_json(data)
        content = orjson.loads(data)
        _refuse_newer(file, content)
        return _validated(file, unseal(content))
    except OSError as error:
        raise CacheError(f"{file} cannot be read: {error.strerror}") from None
    except ValueError as error:
        cause = explain(error, Manifest)[0] if isinstance(error, ValidationError) else str(error).splitlines()[0]
        advice = "Build the cache again." if file.name == CURRENT else "Delete it to give up that version."
        raise CacheError(f"{file} is damaged ({cause}). {advice}") from None


def _refuse_newer(file: ManifestFile, content: object) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise NewerFormat(
            f"{file} has format version {version}, and this batchmill reads up to {FORMAT_VERSION}. Upgrade batchmill."
        )


def _validated(file: ManifestFile, content: dict[str, Any]) -> Manifest:
    """Keys of a later release are passed over, as long as the rest can be read without them."""
    try:
        return Manifest.model_validate(content)
    except ValidationError:
        if unknown := sorted(content.keys() - Manifest.model_fields.keys()):
            raise NewerFormat(
                f"{file} was written by a newer batchmill, with the key {quoted(unknown[0])}. Upgrade batchmill."
            ) from None
        raise
