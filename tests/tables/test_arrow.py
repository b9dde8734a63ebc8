"""Arrow files and streams, and folders from `save_to_disk`."""

import gzip
import json
import random

import numpy as np
import pyarrow
import pytest

import batchmill
from batchmill.sources import expansion
from batchmill.sources.ipc import IpcFile
from batchmill.tabular.arrow_rows import arrow_rows, read_as, select
from batchmill.tabular.asked import Asked
from tests.tables.arrow_files import FILE, FILMS, LABELS, STREAM, TEXTS, class_label, digest_of, ipc_of, with_features
from tests.tables.stored import stored_rows
from tests.text.data import build, refusal, whole


def state(*names, **others):
    return json.dumps({"_data_files": [{"filename": name} for name in names], **others})


@pytest.mark.parametrize("new", [FILE, STREAM])
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_files_and_streams_give_the_same_cache(tmp_path, new, compression):
    table = {
        "other": [[{"a": 1}]] * 3,
        "Label": pyarrow.array(LABELS).dictionary_encode(),
        "text": pyarrow.array(TEXTS, pyarrow.string_view()),
    }
    cache = build(tmp_path, {"train.feather": ipc_of(table, new, compression)})
    assert cache.digest == digest_of(tmp_path)
    assert cache.trace("train", 2)[0]["record"] == 3


def test_a_packed_file(tmp_path):
    assert build(tmp_path, {"train.arrow.gz": gzip.compress(ipc_of(FILMS))}).digest == digest_of(tmp_path)


def test_a_folder_of_partitions(tmp_path):
    files = {f"t/label={label}/0.arrow": ipc_of({"text": [text]}) for text, label in ["ax", "by"]}
    assert build(tmp_path, files, splits={"train": "t"}).digest == digest_of(tmp_path, "ab", "xy")


def test_a_saved_dataset_has_its_own_order_and_class_names(tmp_path):
    def part(*ids):
        return ipc_of(with_features({"text": ["a"] * len(ids), "label": ids}, {"label": class_label("z", "y", "x")}))

    files = {"t/b.arrow": part(2), "t/a.arrow": part(0, 1), "t/cache-1.arrow": part(1)}
    cache = build(tmp_path, files | {"t/state.json": state("b.arrow", "a.arrow")}, splits={"train": "t"})
    assert (cache.info["labels"], whole(cache)["label"]) == (["z", "y", "x"], [2, 0, 1])


REFUSED = {
    "splits": ({"dataset_dict.json": '{"splits": ["fit", "check"]}'}, 'splits "fit", "check". Name the folder of one'),
    "a lost file": ({"state.json": state("a.arrow", "b.arrow")}, "b.arrow, which does not exist"),
    "another state": ({"state.json": "[]"}, "is not as `save_to_disk` writes it"),
    "an index": ({"state.json": state("a.arrow", _indices_data_files=[{"filename": "i"}])}, "chosen by an index"),
    "two formats": ({"b.parquet": ""}, "both Parquet and Arrow"),
    "empty": ({"a.arrow": ""}, "a.arrow cannot be read as Arrow"),
    "text": ({"a.arrow": "text,label\na,b\n"}, "a.arrow cannot be read as Arrow"),
    "cut off": ({"a.arrow": ipc_of(FILMS)[:-20]}, "a.arrow cannot be read as Arrow"),
    "old Feather": ({"a.arrow": "FEA1"}, "version 1 of Feather"),
    "no column": ({"a.arrow": ipc_of({"review": ["a"]})}, 'no column `text`; it has "review"'),
    "null": ({"a.arrow": ipc_of({"text": ["a", "b", None], "label": LABELS})}, "record 3: `text` is missing"),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_a_fault_is_named(tmp_path, files, message):
    in_folder = {f"t/{name}": content for name, content in ({"a.arrow": ipc_of(FILMS)} | files).items()}
    assert message in refusal(tmp_path, in_folder, splits={"train": "t"})


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(np.zeros(count, np.int8), [text])


EXPANDING = {
    "compressed file": lambda: ipc_of({"text": ["a" * 10**6] * 4}, FILE, "zstd"),
    "compressed stream": lambda: ipc_of({"text": ["a" * 10**6] * 4}, STREAM, "zstd"),
    "nulls": lambda: ipc_of({"text": pyarrow.nulls(10**6)}, rows=None),
    "dictionary": lambda: ipc_of({"text": repeated("a" * 5000, 5000)}, rows=1000),
    "in lists": lambda: ipc_of({"text": pyarrow.ListArray.from_arrays([0, 5000], repeated("a" * 5000, 5000))}),
}


@pytest.mark.parametrize("content", EXPANDING.values(), ids=EXPANDING)
def test_a_file_that_expands_past_the_limit(tmp_path, monkeypatch, content):
    monkeypatch.setattr(expansion, "ANY_FILE_BYTES", 10**6)
    assert "train.arrow expands to at least" in refusal(tmp_path, {"train.arrow": content()})


@pytest.mark.parametrize("new", [FILE, STREAM])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_damage_gives_rows_or_a_message(tmp_path, new, compression):
    table = {"text": TEXTS, "words": [text.split() for text in TEXTS], "label": repeated("x", 3)}
    content, rng = ipc_of(table, new, compression), random.Random(0)
    refused = 0
    for number in range(200):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.randrange(256)
        path = tmp_path / f"{number}.arrow"
        path.write_bytes(damaged)
        try:
            with path.open("rb") as file, read_as("Arrow", path):
                opened = IpcFile(path, file)
                selection = select(path, opened.schema, Asked(list(table)), {})
                list(arrow_rows(opened.batches(selection.columns), selection))
        except batchmill.InputError:
            refused += 1
    assert refused


@pytest.mark.parametrize(("copies", "cut", "phrase"), [(1, 8, "cut off"), (2, 0, "keep them apart")])
def test_a_stream_must_end_where_its_file_does(tmp_path, copies, cut, phrase):
    content = ipc_of({"text": ["a", "b"]}) * copies
    with pytest.raises(batchmill.InputError, match=phrase):
        stored_rows(tmp_path, "t.arrow", content[: len(content) - cut], ["text"])
