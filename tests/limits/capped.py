"""Running a call in a child process with little memory and processor time. Children import this, so it stays light."""

import multiprocessing
import resource
import sys
import time
from pathlib import Path

import psutil

import batchmill
from batchmill.kinds import BUNDLED
from batchmill.kinds.graph_qa.graph_file import read_graphs

MORE_BYTES, CPU_SECONDS = 768 << 20, 20
WAIT_SECONDS = 300  # for a child that neither computes nor ends

# Unlike a plain fork, this is safe after other tests have started threads, and it imports the libraries only once.
_children = multiprocessing.get_context("forkserver")
_children.set_forkserver_preload(
    [
        *(f"batchmill.kinds.{kind}.plan" for kind in BUNDLED),
        *("batchmill.api.in_process", "h5py", "nltk", "pandas", "pyarrow.compute", "pyarrow.parquet", "pytest"),
        *("transformers.models.auto.tokenization_auto", "transformers.models.bert.tokenization_bert"),
    ]
)


def _run(pipe, function, arguments):
    before = psutil.Process().memory_info()
    resource.setrlimit(resource.RLIMIT_AS, (before.vms + MORE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    started, error = time.monotonic(), None
    try:
        function(*arguments)
    except batchmill.BatchmillError as raised:
        error = raised
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    pipe.send((error, f"{time.monotonic() - started:.2f} s, {peak} MiB at the peak, from {before.rss >> 20}"))


def refusal(function, *arguments, error=batchmill.InputError):
    """The message of the error that the call must raise. `pytest -rP` shows what it cost."""
    receiver, sender = _children.Pipe(duplex=False)
    child = _children.Process(target=_run, args=(sender, function, arguments), daemon=True)
    child.start()
    child.join(WAIT_SECONDS)
    assert child.exitcode == 0, "the child passed a cap, or raised another error"
    raised, cost = receiver.recv()
    print(cost)
    assert isinstance(raised, error)
    assert len(str(raised).encode()) < 2000
    return str(raised)


def refused_build(recipe):
    """The message, without the recipe's folder."""
    return refusal(build, recipe).replace(f"{recipe.parent}/", "")


def build(recipe):
    batchmill.build(recipe, recipe.parent.parent / "out", device="cpu")


def build_with_endless_recursion(recipe):
    sys.setrecursionlimit(10**8)
    build(recipe)


def read_graph_file(path):
    with path.open("rb") as file:
        list(read_graphs(file, Path(path.name)))
