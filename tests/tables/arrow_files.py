"""Small Parquet and Arrow files, and the cells that a build's index finds in a file."""

import io
import json

import pyarrow
from pyarrow import parquet

from batchmill.tabular.arrow_rows import arrow_rows, select
from batchmill.tabular.asked import Asked
from tests.text.data import build, tsv

TEXTS, LABELS = ["good film", "bad film", "fine film"], ["pos", "neg", "pos"]
FILE, STREAM = pyarrow.ipc.new_file, pyarrow.ipc.new_stream
FILMS = pyarrow.table({"text": TEXTS, "label": LABELS})


def parquet_of(table, **options):
    sink = io.BytesIO()
    parquet.write_table(pyarrow.table(table), sink, **options)
    return sink.getvalue()


def ipc_of(table, new=STREAM, compression=None, rows=2):
    table, sink = pyarrow.table(table), io.BytesIO()
    with new(sink, table.schema, options=pyarrow.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def with_features(table, features):
    return pyarrow.table(table).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


def class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def digest_of(root, texts=TEXTS, labels=LABELS):
    """Of the cache that these rows give as a TSV."""
    return build(root / "plain", {"train.tsv": tsv(("text", "label"), *zip(texts, labels, strict=True))}).digest


def cells(table, name):
    """Each row's cell, or its fault."""
    table = pyarrow.table(table)
    rows = arrow_rows(table.to_batches(), select("t", table.schema, Asked([name]), {}))
    return [row.fault or row.cells[0] for row in rows]
