"""Which task runs which step."""

from batchmill.pipeline.stage import Step

from .adjacency import adjacency
from .batching import batch
from .features import features
from .index import index
from .stage_task import StepTask
from .tokenization import tokenize
from .vocab import vocab

TASK_OF_STEP: dict[Step, StepTask] = {
    "index": index,
    "tokenize": tokenize,
    "vocab": vocab,
    "adjacency": adjacency,
    "features": features,
    "batch": batch,
}
