"""Which task runs which step."""

from prefect import Task

from batchmill.pipeline.stage import Step
from tasks.adjacency import adjacency
from tasks.batching import batch
from tasks.features import features
from tasks.index import index
from tasks.stage_task import StageRun
from tasks.tokenization import tokenize
from tasks.vocab import vocab

TASK_OF_STEP: dict[Step, Task[[StageRun], None]] = {
    "index": index,
    "tokenize": tokenize,
    "vocab": vocab,
    "adjacency": adjacency,
    "features": features,
    "batch": batch,
}
