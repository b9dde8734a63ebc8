"""What a runner calls on its workers, which need batchmill alone, and neither Prefect nor the flows."""

import functools
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from typing import TypeVar

from batchmill.errors import BatchmillError, InputError, bullets, cause_of
from batchmill.ops.gpu_drivers import may_have_gpu
from batchmill.pipeline.jobs import Job, run_job
from batchmill.pipeline.keys import library_version
from batchmill.pipeline.marks import can_mark, marking
from batchmill.pipeline.store import Receipt
from batchmill.storage.files import digest_file, digest_json
from batchmill.storage.transfers import Place

PACKAGE = Path(__file__).parents[1]
TRACEBACK_CHARS = 4000
ADVICE = "Every node needs the same packages, and the inputs, the tokenizer's files and the store at the same paths."

Result = TypeVar("Result")


@dataclass(frozen=True)
class Setup:
    """What a worker must share with the building process, or it would store a wrong result under a right key."""

    code: str  # from `code_digest`
    libraries: Mapping[str, str]  # their versions, by name
    marks: Place  # a new folder in the store, in which each running shard leaves a mark


@functools.cache
def code_digest() -> str:
    """Two checkouts share a version number, so the source itself is compared."""
    return digest_json({str(file.relative_to(PACKAGE)): digest_file(file) for file in PACKAGE.rglob("*.py")})


def differences(setup: Setup, sizes: Sequence[tuple[Path, int]] = ()) -> list[str]:
    """How this machine differs from the setup, in words. `sizes` pairs input files with the sizes they should have."""
    return list(_differences(setup, sizes))


def _differences(setup: Setup, sizes: Sequence[tuple[Path, int]]) -> Iterator[str]:
    if code_digest() != setup.code:
        yield f"has another batchmill, in {PACKAGE}"
    for name, version in setup.libraries.items():
        try:
            if library_version(name) != version:
                yield f"has {name} {library_version(name)}, not {version}"
        except PackageNotFoundError:
            yield f"lacks {name} {version}"
    if not can_mark(setup.marks):
        yield f"does not see the store {setup.marks.parent.parent}, or may not write to it"
    for path, size in sizes:
        if not os.access(path, os.R_OK):
            yield f"cannot read {path}"
        elif path.stat().st_size != size:
            yield f"sees another {path}"


def attempt(job: Job, setup: Setup) -> Receipt | Exception:
    """Run a job, leaving a mark that outlasts the worker if it dies.

    An error is returned as a plain copy: Dask prints a raised one with its traceback, and hangs on one that it cannot
    pickle.
    """
    try:
        if faults := differences(setup):  # a worker may join after the others were checked
            raise InputError(f"a worker{bullets(faults)}\n{ADVICE}")
        with marking(setup.marks, job.key):
            return run_job(job)
    except BatchmillError as error:
        return type(error)(str(error))
    except OSError as error:
        return OSError(error.errno, error.strerror, error.filename) if error.errno else OSError(cause_of(error))
    except Exception:
        return RuntimeError(f"a shard failed on its worker:\n{traceback.format_exc()[-TRACEBACK_CHARS:]}")


def attempt_scan(scan: Callable[[], Result], code: str) -> Result | None:
    """None if it cannot be done here. The building process then does it, and meets any fault of the file itself."""
    try:
        return scan() if code_digest() == code else None
    except Exception:
        return None


def has_gpu(device: str) -> bool:
    """For `auto` the GPU must work. One that was asked for by name need only exist, and fails with its own error."""
    if not may_have_gpu():
        return False
    import torch

    from batchmill.ops.gpus import own_gpu

    return own_gpu() is not None if device == "auto" else torch.cuda.device_count() > 0
