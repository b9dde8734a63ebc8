"""What `dedup` keeps of each row: keys that duplicates share, and for `near` its shingles.

A shingle is the hash of five words in a row. The least of a row's shingles under a random order is the same for two
rows with a chance that equals their Jaccard similarity (MinHash). Each key of `near` joins several such values, so only
similar rows are likely to share one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from batchmill.columns.arrays import Array, Ragged, run_indices
from batchmill.pipeline.ranges import Extent, write_ranges
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Blob, Output
from batchmill.tabular.attachments import Attachment
from batchmill.tabular.cells import Cell, plain_path
from batchmill.tabular.index import read_chunk

KEYS, PLACES, SHINGLES = "keys", "places", "shingles"  # the blobs of a shard
ENTRY = np.dtype([("key", "<u8"), ("check", "<u4"), ("row", "<u4")])  # `check` lengthens a key to 96 bits
SHINGLE_WORDS = 5
BANDS, BAND_VALUES = 16, 6  # rows of similarity 0.8 then share a key with a chance of 99%

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese: each letter counts as a word
_PUNCTUATION = r"!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u2010-\u205e\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f"
_WORD = re.compile(f"[^\\s{_PUNCTUATION}{_UNSPACED}]+|[{_UNSPACED}]")
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_ORDERS = np.array([xxh3_64_intdigest(bytes([n])) | 1 for n in range(BANDS * BAND_VALUES)], np.uint64).astype(np.uint32)


@dataclass(frozen=True)
class ComparedChunk:
    """A chunk, and what is compared of its rows."""

    chunk: Blob
    wanted: Sequence[str]
    columns: Sequence[str]
    paths: Sequence[str]  # those of `columns` that name files
    digests: Mapping[str, str]  # of those files, by name


@dataclass(frozen=True)
class KeyFacts:
    buckets: list[Extent]


class _Rows(NamedTuple):
    """Those of one chunk that have all their inputs."""

    positions: list[int]
    lines: list[int]
    inputs: list[list[str]]  # by row and column


@shard("tabular.fingerprint")
def fingerprint(out: Output, *, chunks: Sequence[ComparedChunk], near: bool, buckets: int) -> KeyFacts:
    """Rows count through these chunks. Their keys are dealt into buckets by value."""
    entries = []
    shingles = []
    places: dict[str, list[int]] = {"chunk": [], "position": [], "line": []}
    for number, chunk in enumerate(chunks):
        rows = _rows_of(chunk)
        keys = [_exact_keys(rows.inputs)]
        if near and rows.inputs:
            shingles.append(_shingles(list(chain.from_iterable(rows.inputs))))
            keys += _band_keys(shingles[-1], len(chunk.columns))
        for own in keys:
            own["row"] = np.arange(len(own)) + len(places["line"])
        entries += keys
        places["chunk"] += [number] * len(rows.lines)
        places["position"] += rows.positions
        places["line"] += rows.lines
    out.part(PLACES, {name: np.array(values, np.int64) for name, values in places.items()})
    if shingles:
        _write_shingles(out, Ragged.join(shingles))
    return KeyFacts(write_ranges(out, KEYS, _dealt(np.concatenate(entries), buckets)))


def _rows_of(compared: ComparedChunk) -> _Rows:
    stored = read_chunk(compared.chunk, compared.wanted)
    rows = _Rows([], [], [])
    for position, (line, cells) in enumerate(zip(stored.places["line"].tolist(), stored.cells, strict=True)):
        if all(cells[column] is None for column in compared.columns):  # a bad row, which is reported as one
            continue
        rows.positions.append(position)
        rows.lines.append(line)
        rows.inputs.append([_text_of(cells[column], column, compared) for column in compared.columns])
    return rows


def _text_of(cell: Cell, column: str, compared: ComparedChunk) -> str:
    """A file counts by its content."""
    if isinstance(cell, Attachment):
        return cell.extent.digest
    if isinstance(cell, list):
        return "\n".join(cell)
    if cell and column in compared.paths:
        return compared.digests.get(plain_path(cell), cell)
    return (cell or "").strip()


def _exact_keys(inputs: Sequence[Sequence[str]]) -> Array:
    hashes = b"".join(map(xxh3_128_digest, map(orjson.dumps, inputs)))
    return np.frombuffer(hashes, ENTRY).copy()


def _shingles(texts: Sequence[str]) -> Ragged:
    """Letter case and punctuation do not count. A text of under five words has one shingle."""
    words = [_WORD.findall(text.lower()) or [text] for text in texts]
    counts = np.fromiter(map(len, words), np.int64, len(words))
    hashes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, chain.from_iterable(words))), np.uint64)
    ends = counts.cumsum()
    lengths = np.maximum(counts - SHINGLE_WORDS + 1, 1)
    firsts = run_indices(ends - counts, lengths)
    last_words = (ends - 1).repeat(lengths)
    joined = np.zeros(len(firsts), np.uint64)
    for step in range(SHINGLE_WORDS):
        joined = (joined + hashes[np.minimum(firsts + step, last_words)]) * _MIXER
    return Ragged.from_lengths((joined >> np.uint64(32)).astype(np.uint32), lengths)


def _band_keys(shingles: Ragged, columns: int) -> list[Array]:
    """`shingles` has a row for each cell. A key covers all the columns, since each of them must be similar."""
    bands = []
    for band, orders in enumerate(_ORDERS.reshape(BANDS, BAND_VALUES)):
        entries = np.zeros(len(shingles) // columns, ENTRY)
        key = np.zeros(len(entries), np.uint64)
        for order in orders:
            least = np.minimum.reduceat(shingles.values * order, shingles.offsets[:-1])
            for column in least.reshape(-1, columns).T:
                key = (key + column) * _MIXER
        entries["key"] = key
        entries["check"] = band
        bands.append(entries)
    return bands


def _write_shingles(out: Output, shingles: Ragged) -> None:
    """Each cell gets a checksum of its own, so that a later shard need not hash the whole part for a few rows."""
    data = shingles.values.view(np.uint8)
    bounds = (shingles.offsets * shingles.values.itemsize).tolist()
    checks = [xxh3_64_intdigest(data.data[start:stop]) >> 32 for start, stop in pairwise(bounds)]
    out.part(SHINGLES, {"bytes": Ragged(data, np.array(bounds)), "check": np.array(checks, np.int64)})


def _dealt(entries: Array, buckets: int) -> Iterator[Array]:
    bucket_of = ((entries["key"] >> np.uint64(40)) % np.uint64(buckets)).astype(np.uint16)
    grouped = entries[np.argsort(bucket_of, kind="stable")]
    yield from np.split(grouped, np.bincount(bucket_of, minlength=buckets).cumsum()[:-1])
