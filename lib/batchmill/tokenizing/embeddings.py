"""Pretrained word vectors: GloVe, word2vec and fastText files, streamed so that only the rows kept take memory."""

import codecs
import importlib.util
import math
import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path
from typing import IO

import numpy as np

from batchmill.columns.arrays import Array
from batchmill.errors import InputError, quoted
from batchmill.ops.hashing import GOLDEN_STEP, key_of, mix
from batchmill.sources.expansion import most_bytes
from batchmill.sources.lines import MAX_LINE_BYTES, raw_lines
from batchmill.sources.streams import compression_of

FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
FASTTEXT_WORD_END = 10  # bytes: a zero, the word's count and its type
MAX_WIDTH = 1 << 16
BLOCK_BYTES = 1 << 20

_NUMBER = re.compile(rb"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?")
_FASTTEXT_HEADER = struct.Struct("<8xI28xI20xII20x")  # of its fields: width, buckets, entries and words
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]")

Vectors = dict[str, Array]


def read_vectors(path: Path, file: IO[bytes], wanted: Collection[str] | None) -> Vectors:
    """The vectors of these words, or of all, in the file's order. The content tells the format."""
    first = file.readline(MAX_LINE_BYTES)
    if first.startswith(FASTTEXT_MAGIC):
        _check_fasttext(path, _after(first, file))
        return _fasttext(path, wanted)
    number = 1
    while first and not first.removeprefix(codecs.BOM_UTF8).strip():
        first, number = file.readline(MAX_LINE_BYTES), number + 1
    first = first.removeprefix(codecs.BOM_UTF8)
    if not (header := re.fullmatch(rb"(\d{1,18}) +(\d{1,18})", first.strip())):
        lines = raw_lines(path, _after(first, file))
        return dict(_text_vectors(path, enumerate(lines, number), _glove_width(path, first, number), wanted))

    count, width = map(int, header.groups())
    _check_width(path, width)
    start = file.read(BLOCK_BYTES)
    if _is_binary(start, width):
        found = _binary_vectors(path, _after(start, file), count, width, wanted)
    else:
        found = _text_vectors(path, enumerate(raw_lines(path, _after(start, file)), number + 1), width, wanted)
    vectors: Vectors = {}
    for word, vector in found:
        vectors.setdefault(word, vector)
    return vectors


def _check_width(path: Path, width: int) -> None:
    if not 0 < width <= MAX_WIDTH:
        raise InputError(
            f"{path}: its first line gives vectors of {width} numbers; the limit is 1 to {MAX_WIDTH}. "
            "Name a file with one word and its vector on each line."
        )


def _after(start: bytes, file: IO[bytes]) -> Callable[[int], bytes]:
    """Reads on as if `start` had not been taken, since a decompressor cannot go back."""
    unread = [start]
    return lambda size: unread.pop() if unread else file.read(size)


def _numbers_at_end(line: bytes) -> int:
    return len(list(takewhile(_NUMBER.fullmatch, reversed(line.rstrip().rsplit(b" ", MAX_WIDTH + 1)[1:]))))


def _glove_width(path: Path, first: bytes, number: int) -> int:
    if not (width := _numbers_at_end(next(iter(first.splitlines()), b""))):
        raise InputError(
            f"{path}, line {number}: should be a word and its numbers, parted by spaces, or a count and a width. "
            "`embeddings` takes GloVe, word2vec and fastText files; unpack a .zip first."
        )
    _check_width(path, width)
    return width


def _is_binary(start: bytes, width: int) -> bool:
    is_text_line = _numbers_at_end(next(iter(start.lstrip().splitlines()), b"")) >= width
    return not is_text_line and bool(_NOT_TEXT.search(start.partition(b" ")[2][: 4 * width]))


def _text_vectors(
    path: Path, lines: Iterable[tuple[int, bytes]], width: int, wanted: Collection[str] | None
) -> Iterator[tuple[str, Array]]:
    # A word may hold spaces, so a line is looked at if it starts as a wanted word does.
    starts = None if wanted is None else {word.partition(" ")[0] for word in wanted}
    for number, line in lines:
        start = line[: line.find(b" ")].decode(errors="ignore")
        if (starts is not None and start not in starts) or line.isspace():
            continue
        spelled, *fields = line.rstrip(b" \r\n").rsplit(b" ", width)
        word = spelled.decode(errors="ignore")
        # Decimals at the end of a word are surplus numbers, not part of it.
        surplus = _numbers_at_end(spelled) if b"." in spelled.rpartition(b" ")[2] else 0
        if wanted is not None and (start if surplus else word) not in wanted:
            continue
        if surplus or len(fields) < width or (vector := _parsed(fields)) is None:
            raise InputError(f"{path}, line {number}: the vector of {quoted(start)} should be {width} finite numbers")
        yield word, vector


def _parsed(fields: Sequence[bytes]) -> Array | None:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(list(map(float, fields))).astype(np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None


def _binary_vectors(
    path: Path, read: Callable[[int], bytes], count: int, width: int, wanted: Collection[str] | None
) -> Iterator[tuple[str, Array]]:
    data, at = b"", 0
    for number in range(1, count + 1):
        while (space := data.find(b" ", at)) < 0 or len(data) < space + 1 + 4 * width:
            if len(data) - at > MAX_LINE_BYTES or not (block := read(BLOCK_BYTES)):
                raise InputError(f"{path} breaks off in vector {number:,} of {count:,}. Fetch it again.")
            data, at = data[at:] + block, 0
        word = data[at:space].lstrip(b"\n").decode(errors="ignore")
        if wanted is None or word in wanted:
            vector = np.frombuffer(data, "<f4", width, space + 1).copy()
            if not np.isfinite(vector).all():
                raise InputError(f"{path}, vector {number:,}: that of {quoted(word)} should be {width} finite numbers")
            yield word, vector
        at = space + 1 + 4 * width


def _check_fasttext(path: Path, read: Callable[[int], bytes]) -> None:
    """gensim allocates the matrix that a model declares, and reads on for ever if its words run out."""
    advice = "Fetch it again, or name its .vec file."
    data = read(BLOCK_BYTES) + read(BLOCK_BYTES)
    width, buckets, entries, words = _FASTTEXT_HEADER.unpack_from(data.ljust(_FASTTEXT_HEADER.size, b"\0"))
    most = most_bytes(path) if compression_of(path) else path.stat().st_size
    if (declared := 4 * width * (buckets + words)) > most:
        raise InputError(
            f"{path}: this fastText model declares {declared:,} bytes of vectors, and can hold {most:,}. {advice}"
        )
    at = _FASTTEXT_HEADER.size
    for number in range(1, entries + 1):
        while (end := data.find(b"\0", at)) < 0 or len(data) < end + FASTTEXT_WORD_END:
            if len(data) - at > MAX_LINE_BYTES or not (block := read(BLOCK_BYTES)):
                raise InputError(f"{path}: this fastText model breaks off in word {number:,} of {entries:,}. {advice}")
            data, at = data[at:] + block, 0
        at = end + FASTTEXT_WORD_END


def _fasttext(path: Path, wanted: Collection[str] | None) -> Vectors:
    if not importlib.util.find_spec("gensim"):
        raise InputError(f"{path} is a fastText model. Name its .vec file instead, or install the extra `fasttext`.")
    from gensim.models.fasttext import load_facebook_vectors

    try:
        model = load_facebook_vectors(str(path))
    except Exception as error:  # a broken model raises almost anything
        raise InputError(f"{path}: gensim cannot read this fastText model ({error!r}). Name its .vec file.") from None
    return {
        word: model.vectors[index] for word, index in model.key_to_index.items() if wanted is None or word in wanted
    }


def with_lowercase(words: Iterable[str]) -> set[str]:
    return set(chain.from_iterable((word, word.lower()) for word in words))


def matrix_of(words: Sequence[str], vectors: Mapping[str, Array], width: int) -> Array:
    """Each word's vector, else its lowercase form's, else one of variance 1/width that depends on the word alone."""
    matrix = np.empty((len(words), width), np.float32)
    missing = []
    for row, word in enumerate(words):
        if (vector := vectors.get(word, vectors.get(word.lower()))) is None:
            missing.append(row)
        else:
            matrix[row] = vector
    keys = np.array([key_of("vector", words[row]) for row in missing], np.int64)
    matrix[missing] = mix(keys[:, None] + np.arange(1, width + 1) * GOLDEN_STEP) * (math.sqrt(3 / width) / 2**63)
    return matrix
