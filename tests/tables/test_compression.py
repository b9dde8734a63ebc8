"""Compressed tables and documents."""

import bz2
import gzip
import io
import lzma
import random
import struct
import zipfile

import pytest
import zstandard

from batchmill import InputError
from batchmill.sources import expansion
from batchmill.sources.documents import holds_list, read_document
from batchmill.sources.inputs import Inputs
from tests.text.data import build, refusal, spelled

CSV = b"text,label\ngood film,pos\nbad film,neg\n"
LONG_CSV = CSV + b"".join(b"%d,pos\n" % random.Random(n).getrandbits(99) for n in range(500))


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return content.getvalue()


def with_long_window(data):
    """Streamed, since the window of a known size shrinks to fit."""
    settings = zstandard.ZstdCompressionParameters(window_log=31)
    packer = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    return packer.compress(data) + packer.flush()


def with_zip_field(offset, value):
    content = bytearray(zipped({"a.csv": CSV}))
    struct.pack_into("<H", content, content.index(b"PK\x01\x02") + offset, value)
    return bytes(content)


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstandard.compress,
    "zip": lambda data: zipped({"a.csv": data}),
}
SKIPPABLE_FRAME = struct.pack("<3I", 0x184D2A50, 4, 0)
LEFTOVERS = dict.fromkeys(["d/", "__MACOSX/d/._a.csv", "d/.DS_Store", "d\\Thumbs.db", "d/@eaDir/a.csv"], b"")
READ = {
    "two streams.csv.bz2": bz2.compress(CSV[:15]) + bz2.compress(CSV[15:]),
    "padded streams.csv.XZ": lzma.compress(CSV[:15]) + bytes(2048) + lzma.compress(CSV[15:]),
    "frames.csv.zst": SKIPPABLE_FRAME + zstandard.compress(CSV[:15]) + zstandard.compress(CSV[15:]),
    "long window.csv.zst": with_long_window(CSV),
    "from a mac.zip": zipped(LEFTOVERS | {"d/a.CSV": CSV}),
    "the member decides.tsv.zip": zipped({"a.csv": CSV}, zipfile.ZIP_LZMA),
    "from a pipe.csv.zip": zipped({"-": CSV}),
    "from pandas.csv.zip": zipped({"from pandas.csv.zip": CSV}),
}


@pytest.mark.parametrize("name", READ)
def test_a_packed_table_gives_the_cache_of_the_plain_one(tmp_path, name):
    cache = build(tmp_path, {name: READ[name]}, splits={"train": name})
    assert spelled(cache) == ["^ good film $", "^ bad film $"]
    assert cache.digest == build(tmp_path, {"train.csv": CSV}).digest


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[9:], lambda _: CSV])
def test_a_damaged_file_is_refused(tmp_path, suffix, damage):
    said = refusal(tmp_path, {f"train.csv.{suffix}": damage(PACKERS[suffix](LONG_CSV))})
    assert f"train.csv.{suffix} is not a whole" in said


@pytest.mark.parametrize("suffix", ["bz2", "xz", "zst"])
def test_a_damaged_later_stream_is_refused(tmp_path, suffix):
    packed = PACKERS[suffix](CSV)
    assert "is not a whole" in refusal(tmp_path, {f"train.csv.{suffix}": packed + b"?" + packed[1:]})


REFUSED_ZIPS = {
    'holds 2 files, such as "a.csv" and "b.csv"': zipped({"a.csv": CSV, "b.csv": CSV}),
    "without a file": zipped(LEFTOVERS),
    "needs a password": with_zip_field(8, 1),
    "zip's method 9": with_zip_field(10, 9),
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("message", REFUSED_ZIPS)
def test_a_zip_that_cannot_be_read(tmp_path, message):
    assert message in refusal(tmp_path, {"train.zip": REFUSED_ZIPS[message]})


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_packed_document_and_its_limit(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"a.json.{suffix}"
    path.write_bytes(PACKERS[suffix](b"[1, 2]" + b" " * 2_000_000))
    file = Inputs(tmp_path / "notes").file(path)
    assert (holds_list(file), read_document(file)) == (True, [1, 2])
    monkeypatch.setattr(expansion, "ANY_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="expands to at least"):
        read_document(file)
