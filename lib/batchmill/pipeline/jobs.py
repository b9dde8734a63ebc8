"""Running one shard, and recording its receipt in the store."""

from dataclasses import dataclass
from functools import partial

from batchmill.pipeline import side_process
from batchmill.pipeline.cpu_fallback import on_gpu_or_cpu
from batchmill.pipeline.facts import facts_to_json
from batchmill.pipeline.stage import Shard
from batchmill.pipeline.store import Output, Receipt, Store
from batchmill.storage.garbage import without_collection
from batchmill.storage.remote_view import reading_in_bulk
from batchmill.storage.scratch import own_scratch


@dataclass(frozen=True)
class Job:
    """A missing shard, with all that a worker needs to run it."""

    key: str
    shard: Shard
    store: Store
    device: str
    is_on_worker: bool = False  # and not in a user's program, which needs torch anyway


def run_job(job: Job) -> Receipt:
    """Run a shard and record its receipt. It is safe to do so twice, or in two places at once."""
    receipt = None
    if job.is_on_worker and side_process.spares_torch(job.shard.func):
        receipt = side_process.attempt(partial(_run_shard, job))
    receipt = receipt or _run_shard(job)
    job.store.record(job.key, receipt)
    return receipt


def _run_shard(job: Job) -> Receipt:
    # Shards make up to millions of containers and hardly any cycles; collecting meanwhile can double their time.
    with without_collection(), own_scratch().holding(), reading_in_bulk():
        return on_gpu_or_cpu(partial(_compute, job), job.device)


def _compute(job: Job, device: str) -> Receipt:
    output = Output(job.store, device)
    facts = job.shard(output)
    return Receipt(output.blobs, facts_to_json(facts))
