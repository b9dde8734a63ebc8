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
FASTTEXT_WORD_END = 10  # the bytes after a word of a fastText model: a zero, the word's count and its type
MAX_WIDTH = 1 << 16
BLOCK_BYTES = 1 << 20
FLOAT_BYTES = 4

_NUMBER = re.compile(rb"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?")
_WORD2VEC_HEADER = re.compile(rb"(\d{1,18}) +(\d{1,18})")  # the count of vectors, and their width
_FASTTEXT_HEADER = struct.Struct("<8xI28xI20xII20x")  # of its fields: width, buckets, entries and words
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]")

Vectors = dict[str, Array]  # by word
Read = Callable[[int], bytes]


def read_vectors(path: Path, file: IO[bytes], wanted: Collection[str] | None) -> Vectors:
    """The vectors of these words, or of all, in the file's order. The content tells the format."""
    line = file.readline(MAX_LINE_BYTES)
    if line.startswith(FASTTEXT_MAGIC):
        _check_fasttext(path, _put_back(line, file))
        return _read_fasttext(path, wanted)
    line_number = 1
    while line and not line.removeprefix(codecs.BOM_UTF8).strip():
        line = file.readline(MAX_LINE_BYTES)
        line_number += 1
    line = line.removeprefix(codecs.BOM_UTF8)
    if header := _WORD2VEC_HEADER.fullmatch(line.strip()):
        count, width = map(int, header.groups())
        return _read_word2vec(path, file, line_number, count, width, wanted)
    return _read_glove(path, file, line, line_number, wanted)


def with_lowercase(words: Iterable[str]) -> set[str]:
    """All the words that `matrix_of` may look up for these."""
    return set(chain.from_iterable((word, word.lower()) for word in words))


def matrix_of(words: Sequence[str], vectors: Mapping[str, Array], width: int) -> Array:
    """Each word's vector, else its lowercase form's, else a random one."""
    matrix = np.empty((len(words), width), np.float32)
    missing_rows = []
    for row, word in enumerate(words):
        vector = vectors.get(word, vectors.get(word.lower()))
        if vector is None:
            missing_rows.append(row)
        else:
            matrix[row] = vector
    matrix[missing_rows] = _random_vectors([words[row] for row in missing_rows], width)
    return matrix


def _random_vectors(words: Sequence[str], width: int) -> Array:
    """Uniform numbers of variance 1/width. Each vector depends on its word alone."""
    keys = np.array([key_of("vector", word) for word in words], np.int64)
    draws: Array = mix(keys[:, None] + np.arange(1, width + 1) * GOLDEN_STEP)  # over all of int64
    return draws * (math.sqrt(3 / width) / 2**63)


def _read_glove(
    path: Path, file: IO[bytes], first_line: bytes, line_number: int, wanted: Collection[str] | None
) -> Vectors:
    """There is no header, so the first line tells the width. Of a repeated word, the last vector counts."""
    width = _numbers_at_end(_first_line(first_line))
    if not width:
        raise InputError(
            f"{path}, line {line_number}: should be a word and its numbers, parted by spaces, or a count and a width. "
            "`embeddings` takes GloVe, word2vec and fastText files; unpack a .zip first."
        )
    _check_width(path, width)
    lines = raw_lines(path, _put_back(first_line, file))
    return dict(_text_vectors(path, enumerate(lines, line_number), width, wanted))


def _read_word2vec(
    path: Path, file: IO[bytes], header_line: int, count: int, width: int, wanted: Collection[str] | None
) -> Vectors:
    """What follows the header, as text or in binary. Of a repeated word, the first vector counts."""
    _check_width(path, width)
    start = file.read(BLOCK_BYTES)
    read = _put_back(start, file)
    if _is_binary(start, width):
        entries = _binary_vectors(path, read, count, width, wanted)
    else:
        entries = _text_vectors(path, enumerate(raw_lines(path, read), header_line + 1), width, wanted)
    vectors: Vectors = {}
    for word, vector in entries:
        vectors.setdefault(word, vector)
    return vectors


def _check_width(path: Path, width: int) -> None:
    if not 0 < width <= MAX_WIDTH:
        raise InputError(
            f"{path}: its first line gives vectors of {width} numbers; the limit is 1 to {MAX_WIDTH}. "
            "Name a file with one word and its vector on each line."
        )


def _put_back(taken: bytes, file: IO[bytes]) -> Read:
    """Read on as if these bytes had not been taken from the file, since a decompressor cannot go back."""
    unread = [taken]
    return lambda size: unread.pop() if unread else file.read(size)


def _first_line(data: bytes) -> bytes:
    return data.splitlines()[0] if data else b""


def _numbers_at_end(line: bytes) -> int:
    """How many numbers end the line. Its first field is a word, even if it looks like a number."""
    fields = line.rstrip().rsplit(b" ", MAX_WIDTH + 1)[1:]
    return len(list(takewhile(_NUMBER.fullmatch, reversed(fields))))


def _is_binary(start: bytes, width: int) -> bool:
    if _numbers_at_end(_first_line(start.lstrip())) >= width:
        return False
    _, _, after_first_word = start.partition(b" ")
    return bool(_NOT_TEXT.search(after_first_word[: FLOAT_BYTES * width]))


def _text_vectors(
    path: Path, lines: Iterable[tuple[int, bytes]], width: int, wanted: Collection[str] | None
) -> Iterator[tuple[str, Array]]:
    # A word may hold spaces, so a line is parsed if it starts as a wanted word does.
    wanted_starts = None if wanted is None else {word.partition(" ")[0] for word in wanted}
    for number, line in lines:
        start = line[: line.find(b" ")].decode(errors="ignore")
        if (wanted_starts is not None and start not in wanted_starts) or line.isspace():
            continue
        word_bytes, *fields = line.rstrip(b" \r\n").rsplit(b" ", width)
        word = word_bytes.decode(errors="ignore")
        # Decimals at the end of a word are no part of it: the line has too many numbers.
        has_surplus = b"." in word_bytes.rpartition(b" ")[2] and _numbers_at_end(word_bytes) > 0
        if has_surplus:
            word = start
        if wanted is not None and word not in wanted:
            continue
        if has_surplus or len(fields) < width or (vector := _finite_vector(fields)) is None:
            raise InputError(f"{path}, line {number}: the vector of {quoted(start)} should be {width} finite numbers")
        yield word, vector


def _finite_vector(fields: Sequence[bytes]) -> Array | None:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(list(map(float, fields))).astype(np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None


def _binary_vectors(
    path: Path, read: Read, count: int, width: int, wanted: Collection[str] | None
) -> Iterator[tuple[str, Array]]:
    """Each entry is a word, a space, the vector's bytes, and perhaps a newline."""
    vector_bytes = FLOAT_BYTES * width
    data = b""
    at = 0  # where the next entry starts in `data`
    for number in range(1, count + 1):
        while (space := data.find(b" ", at)) < 0 or len(data) < space + 1 + vector_bytes:
            if len(data) - at > MAX_LINE_BYTES or not (block := read(BLOCK_BYTES)):
                raise InputError(f"{path} breaks off in vector {number:,} of {count:,}. Fetch it again.")
            data = data[at:] + block
            at = 0
        word = data[at:space].lstrip(b"\n").decode(errors="ignore")
        if wanted is None or word in wanted:
            vector = np.frombuffer(data, "<f4", count=width, offset=space + 1).copy()
            if not np.isfinite(vector).all():
                raise InputError(f"{path}, vector {number:,}: that of {quoted(word)} should be {width} finite numbers")
            yield word, vector
        at = space + 1 + vector_bytes


def _check_fasttext(path: Path, read: Read) -> None:
    """gensim allocates the matrix that a model declares, and reads on for ever if its words run out."""
    advice = "Fetch it again, or name its .vec file."
    data = read(BLOCK_BYTES) + read(BLOCK_BYTES)  # the first read gives only what was put back
    width, buckets, entries, words = _FASTTEXT_HEADER.unpack_from(data.ljust(_FASTTEXT_HEADER.size, b"\0"))
    declared = FLOAT_BYTES * width * (buckets + words)
    most = most_bytes(path) if compression_of(path) else path.stat().st_size
    if declared > most:
        raise InputError(
            f"{path}: this fastText model declares {declared:,} bytes of vectors, and can hold {most:,}. {advice}"
        )
    at = _FASTTEXT_HEADER.size  # where the next word starts in `data`
    for number in range(1, entries + 1):
        while (end := data.find(b"\0", at)) < 0 or len(data) < end + FASTTEXT_WORD_END:
            if len(data) - at > MAX_LINE_BYTES or not (block := read(BLOCK_BYTES)):
                raise InputError(f"{path}: this fastText model breaks off in word {number:,} of {entries:,}. {advice}")
            data = data[at:] + block
            at = 0
        at = end + FASTTEXT_WORD_END


def _read_fasttext(path: Path, wanted: Collection[str] | None) -> Vectors:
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
