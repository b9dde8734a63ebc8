"""Sizes that pickles, HDF5 files, rows and recipes declare, and do not hold."""

import pickle
import shutil
import struct

import h5py
import numpy as np
import pytest

import batchmill
from batchmill.registry import find_kind
from tests.graph_qa import data as graphs
from tests.graph_qa.test_graph_files import Calls
from tests.limits.capped import read_graph_file, refusal, refused_build
from tests.visual_dialog import data as dialogs

START, HUGE = pickle.PROTO + b"\x05", struct.pack("<Q", 2**40)
MEMO = pickle.EMPTY_LIST + pickle.LONG_BINPUT + struct.pack("<I", 2**31) + pickle.STOP
SLOT, CUT = "declares memo slot 2,147,483,648, and the limit", "declares 1,099,511,627,776 more bytes, and the file has"


class Shaped:
    def __init__(self, *shape):
        self.shape = shape

    def __reduce__(self):
        function, arguments, (version, _, *rest) = np.zeros(2).__reduce__()
        return function, arguments, (version, self.shape, *rest)


def hidden_behind_a_frame():
    """The frame ends inside an opcode. An unpickler that drops those bytes takes the text that follows for opcodes."""
    filler = pickle.BINBYTES + struct.pack("<I", 1 << 20) + bytes(1 << 20) + pickle.BININT + b"xy"
    rest = b"zw" + pickle.SHORT_BINBYTES + bytes([len(MEMO)]) + MEMO
    return START + pickle.FRAME + struct.pack("<Q", len(filler)) + filler + rest


PICKLES = {
    "LONG_BINPUT": (START + MEMO, SLOT),
    "PUT": (START + b"]p2147483648\n.", SLOT),
    "after sound records": (pickle.dumps([graphs.graph()] * 3) + START + MEMO, f"after record 3 (it {SLOT}"),
    "behind a frame": (hidden_behind_a_frame(), "ends in the middle of a pickle"),
    **{
        name: (START + getattr(pickle, name) + HUGE, CUT)
        for name in ("BINBYTES8", "BYTEARRAY8", "BINUNICODE8", "FRAME")
    },
    **{
        name: (START + getattr(pickle, name) + b"\xff\xff\xff\x7f", "declares 2,147,483,647 more bytes")
        for name in ("BINBYTES", "BINUNICODE", "BINSTRING", "LONG4")
    },
    "a name": (START + pickle.GLOBAL + b"a" * 2**22, "has a line past the limit of 1 MiB"),
    "an array": (pickle.dumps(Shaped(2**40)), "declares an array of shape (1099511627776,), and holds 16 bytes"),
    "an array past int64": (pickle.dumps(Shaped(2**40, 2**40)), "declares an array of shape (1099511627776, 10"),
    "a buffer": (
        pickle.dumps(Calls(np.zeros(2).__reduce_ex__(5)[0], bytes(16), np.dtype("f8"), (2**40,), "C")),
        "declares an array of shape (1099511627776,), and holds 16 bytes",
    ),
}


@pytest.mark.parametrize("case", PICKLES)
def test_a_graph_file(folder, case):
    content, expected = PICKLES[case]
    (folder / "graphs.pk").write_bytes(content)
    message = refusal(read_graph_file, folder / "graphs.pk")
    assert message.startswith("graphs.pk: ")
    assert expected in message


@pytest.mark.parametrize(
    ("height", "expected"), [(2**50, "the matrix has shape (1125"), (2**30, "268435456 relations")]
)
def test_a_sparse_matrix(folder, height, expected):
    record = graphs.graph()
    record["adj"].resize(height, 4)
    assert expected in refused_build(graphs.write(folder, graphs=[record] * 2))


@pytest.mark.parametrize(("content", "expected"), [(MEMO, SLOT), (pickle.BINBYTES8 + HUGE, CUT)], ids=["memo", "bytes"])
def test_a_saved_problem(text_recipe, content, expected):
    message = refused_build(text_recipe(keys='vocab = "problem"', problem=START + content))
    assert f"problem is no whole problem.pkl: it {expected}" in message


BYTES = "bytes, and the limit for a file of"
TABLES = {
    "dialogs": ("data.h5", "ques_train", {"shape": (10**12, 10, 4), "chunks": True}, BYTES),
    "a pool": ("data.h5", "opt_list_train", {"shape": (10**10, 2)}, BYTES),
    "a width": ("data.h5", "cap_train", {"shape": (2, 10**6)}, "a width can be 1 to 1,024"),
    "feature rows": ("img.h5", "images_train", {"shape": (10**12, 2), "compression": "gzip"}, BYTES),
    "a feature row": ("img.h5", "images_train", {"shape": (2, 10**8)}, "with 1 to 67,108,864 values in a row"),
    "past int64": ("img.h5", "images_train", {"shape": (2**40, 2**40), "chunks": (1, 1)}, BYTES),
    "a huge chunk": (
        "img.h5",
        "images_train",
        {"shape": (2, 2), "maxshape": (None, 2), "chunks": (2**28, 2), "compression": "gzip"},
        "each 2,147,483,648 bytes, past the limit of 1 GiB for a compressed chunk",
    ),
    "tiny chunks": ("img.h5", "images_train", {"shape": (2, 10**7), "chunks": (1, 1)}, "makes 20,000,000 chunks"),
}


@pytest.mark.parametrize(("name", "table", "options", "expected"), TABLES.values(), ids=TABLES)
def test_an_hdf5_table(folder, name, table, options, expected):
    recipe = dialogs.write(folder, dialogs.preprocessed())
    with h5py.File(folder / name, "a") as file:
        del file[table]
        file.create_dataset(table, dtype="f4" if name == "img.h5" else "u4", **options)
    message = refused_build(recipe)
    assert message.startswith(f"{name}: `{table}` has the shape")
    assert expected in message


def test_a_well_compressed_table_is_read(tmp_path):
    recipe = dialogs.write(tmp_path / "data", dialogs.preprocessed())
    with h5py.File(recipe.with_name("img.h5"), "w") as file:
        file.create_dataset("images_train", data=np.ones((2, 2**20), "f4"), chunks=(1, 2**20), compression="gzip")
    assert batchmill.build(recipe, tmp_path / "out").batch("train", [1])["img_feat"].unique().tolist() == [2**-10]


def test_a_count_of_boxes(folder):
    shutil.copytree(find_kind("region_text").example, folder, dirs_exist_ok=True)
    first, *others = (features := folder / "features/farm/features.tsv").read_text().splitlines(keepends=True)
    picture, _, values = first.split("\t")
    features.write_text("".join([f"{picture}\t999999999\t{values}", *others]))
    assert "bytes for 999999999 boxes" in refused_build(folder / "recipe.toml")


@pytest.mark.parametrize(
    ("kind", "keys", "expected"),
    [
        ("text", "fixed_length = 1_000_000_000_000", "`fixed_length` should be a number from 1 to 1048576"),
        ("text", "chars = true\nfixed_length = 1_000_000\nword_length = 1000", "is 1,000,000,000 values in a sample"),
        ("text", "chars = true\nmin_length = 1_000_000\nword_length = 1000", "`min_length` times `word_length` is"),
        ("graph_qa", "max_length = 1_000_000_000_000", "`max_length` should be less than or equal to 65536"),
        ("graph_qa", "max_node_num = 1_000_000_000_000", "`max_node_num` should be less than or equal to 65536"),
        ("graph_qa", "max_length = 65536\nnum_choices = 1024", "values in a sample, past the limit of 1,048,576"),
        ("region_text", "max_img_seq_length = 65536\nimg_feature_dim = 65536", "past the limit of 67,108,864"),
        ("visual_dialog", "max_ans_len = 1_000_000_000_000", "`max_ans_len` should be less than or equal to 1024"),
        ("image_text", "input_size = 1_000_000", "`input_size` should be less than or equal to 4096"),
    ],
)
def test_a_number_in_a_recipe(folder, kind, keys, expected):
    shutil.copytree(find_kind(kind).example, folder, dirs_exist_ok=True)
    given = tuple(line.partition("=")[0] for line in keys.splitlines())
    others = [line for line in (folder / "recipe.toml").read_text().splitlines() if not line.startswith(given)]
    (folder / "recipe.toml").write_text("\n".join([keys, *others]))
    assert expected in refused_build(folder / "recipe.toml")
