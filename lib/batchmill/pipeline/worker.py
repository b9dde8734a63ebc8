"""What a runner sends to remote workers. They need batchmill alone, and neither Prefect nor the flows."""

import traceback

from batchmill.errors import BatchmillError
from batchmill.pipeline.store import Job, Receipt, run_job


def attempt(job: Job) -> Receipt | Exception:
    """Errors are returned: Dask prints a raised one with its traceback, and hangs on one that it cannot pickle."""
    try:
        return run_job(job)
    except BatchmillError as error:
        return type(error)(str(error))
    except OSError as error:
        return OSError(error.errno, error.strerror, error.filename) if error.errno else OSError(str(error))
    except Exception:
        return RuntimeError(f"a shard failed on its worker:\n{traceback.format_exc()[-4000:]}")


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
