"""Long lines, and small files that stand for a great deal."""

import io
import random
import struct
import zlib

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

import batchmill
from batchmill.sources import expansion
from batchmill.tokenizing.embeddings import FASTTEXT_MAGIC
from tests.limits.capped import refused_build

HEADER, MIB = b"text,label\n", 1 << 20
CODECS = {".gz": "gzip", ".zst": "zstd"}
LIMIT = "is 1,073,741,824 (1 GiB, or 200 times its size if that is more). If the data is real,"


def packed(suffix, start, piece, mebibytes):
    """Compressed files can be joined, so only one mebibyte is ever compressed."""
    first, other = (pyarrow.compress(data, CODECS[suffix], True) for data in (start, piece * (MIB // len(piece))))
    return first + other * mebibytes


def parquet_of(texts, row_groups=1, **options):
    table, file = pyarrow.table({"text": texts, "label": np.zeros(len(texts), np.int8)}), io.BytesIO()
    options |= {"store_schema": False, "write_statistics": False}
    with parquet.ParquetWriter(file, table.schema, compression="zstd", **options) as writer:
        for _ in range(row_groups):
            writer.write_table(table)
    return file.getvalue()


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_a_line_without_end(text_recipe, folder, name):
    recipe = text_recipe(name, HEADER)
    with (folder / name).open("r+b") as file:
        file.truncate(1 << 33)
    assert f"{name}, line 2: longer than the limit of 64 MiB" in refused_build(recipe)


@pytest.mark.parametrize(("suffix", "piece"), [(".gz", b"ab,1\n"), (".zst", b"\n")])
def test_a_compressed_table(text_recipe, suffix, piece):
    message = refused_build(text_recipe(f"rows.csv{suffix}", packed(suffix, HEADER, piece, 3000)))
    assert message.startswith(f"rows.csv{suffix} expands to at least 1,")
    assert f"{LIMIT} unpack the file" in message


def test_a_compressed_table_that_starts_like_any_other(text_recipe):
    start = HEADER + b"".join(b"%d,1\n" % random.Random(n).getrandbits(99) for n in range(10_000))
    assert LIMIT in refused_build(text_recipe("rows.csv.zst", packed(".zst", start, b"word " * 50 + b",1\n", 3000)))


def test_a_long_line_in_a_compressed_table(text_recipe):
    recipe = text_recipe("rows.csv.zst", packed(".zst", HEADER, b"a", 900))
    assert "line 2: longer than the limit of 64 MiB" in refused_build(recipe)


def test_blank_lines_without_a_header(text_recipe):
    recipe = text_recipe("rows.csv.zst", packed(".zst", b"", b"\n", 900))
    assert "starts with more than the limit of 100,000 blank lines" in refused_build(recipe)


def test_compressed_vectors(text_recipe):
    vectors = {"glove.zst": packed(".zst", b"good 1 2\n", b"a 1 2\n", 3000)}
    message = refused_build(text_recipe(keys='embeddings = "glove.zst"', **vectors))
    assert message.startswith("glove.zst expands to")


PARQUETS = {
    "many rows": lambda: parquet_of(pyarrow.nulls(MIB, pyarrow.string()), 70),
    "a long text many times": lambda: parquet_of(repeated("a" * (4 * MIB), 5000)),
    "a shorter one": lambda: parquet_of(repeated("a" * 200_000, 50_000)),
    "in lists": lambda: parquet_of(pyarrow.ListArray.from_arrays(range(0, 5001, 5), repeated("a" * MIB, 5000))),
    "compressed pages": lambda: parquet_of(["a" * MIB] * 2, 520, use_dictionary=False),
}


@pytest.mark.parametrize("content", PARQUETS.values(), ids=PARQUETS)
def test_a_parquet_file(text_recipe, content):
    message = refused_build(text_recipe("rows.parquet", content()))
    assert message.startswith("rows.parquet expands to at least")
    assert LIMIT in message


def test_repetitive_files_give_the_cache_of_the_plain_one(text_recipe, tmp_path):
    text = "the same words " * 20
    plain = HEADER + f"{text},0\n".encode() * 3000
    files = {"rows.csv": plain, "rows.parquet": parquet_of(repeated(text, 3000))}
    files |= {f"rows.csv{suffix}": pyarrow.compress(plain, codec, True) for suffix, codec in CODECS.items()}
    assert len(plain) > expansion.MAX_RATIO * len(files["rows.csv.zst"])
    assert len({batchmill.build(text_recipe(*file), tmp_path / "out").digest for file in files.items()}) == 1


def test_a_large_file_may_expand_in_proportion(text_recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "ANY_FILE_BYTES", 1000)
    rows = HEADER + b"".join(b"%d %s,1\n" % (number, b"word " * 100) for number in range(500))
    content = pyarrow.compress(rows, "gzip", True)
    assert len(rows) > expansion.USUAL_RATIO * len(content)
    assert len(batchmill.build(text_recipe("rows.csv.gz", content), tmp_path / "out").dataset("train")) == 500


def fasttext(width, buckets, words):
    settings = struct.pack("<13id", 12, width, 5, 5, 1, 5, 1, 2, 2, buckets, 3, 6, 100, 1e-4)
    return FASTTEXT_MAGIC + settings + struct.pack("<3i2q", words, words, 0, 9, -1) + b"a" * 1000


VECTORS = {
    "a declared width": (b"2 999999999999\n", "gives vectors of 999999999999 numbers; the limit is 1 to 65536"),
    "a declared count": (b"999999999999 2\ngood " + bytes(8), "breaks off in vector 2 of 999,999,999,999"),
    "a wide line": (b"good" + b" 1" * 20_000_000, "numbers; the limit is 1 to 65536"),
    "a long number": (b"good " + b"1" * MIB + b"x", "should be a word and its numbers"),
    "fastText's matrix": (fasttext(300, 10**9, 0), "declares 1,200,000,000,000 bytes of vectors, and can hold 1,092"),
    "fastText's words": (fasttext(2, 1, 9), "breaks off in word 1 of 9"),
}


@pytest.mark.parametrize("case", VECTORS)
def test_vectors(text_recipe, case):
    content, message = VECTORS[case]
    assert message in refused_build(text_recipe(keys='embeddings = "vectors"', vectors=content))


def png(side):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT" + zlib.compress(bytes(999)), b"IEND"]))


@pytest.mark.parametrize("side", [9500, 2**30])
def test_an_image(folder, side):
    (folder / "train/cats").mkdir(parents=True)
    (folder / "train/cats/huge.png").write_bytes(png(side))
    (folder / "recipe.toml").write_text('kind = "image_text"\ntask = "imagenet"\nsplits.train.images = "train"')
    message = refused_build(folder / "recipe.toml")
    assert "huge.png" in message
    assert "has more than the limit of 89,000,000 pixels" in message
