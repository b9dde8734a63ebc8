"""Where shards run: on local workers, through an existing scheduler, or on a cluster that a class starts."""

from __future__ import annotations

import logging
import pkgutil
import signal
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from batchmill.errors import InputError, cause_of, quoted

from .local_cluster import start_local

if TYPE_CHECKING:
    from distributed import Client
    from distributed.deploy.cluster import Cluster

WAIT_SECONDS = 600  # the default of --wait
CONNECT_SECONDS = 15  # for a scheduler to answer


@dataclass(frozen=True)
class ClusterChoice:
    workers: int | None = None
    scheduler: str | None = None  # an address
    cluster: str | None = None  # the dotted name of a class
    options: Mapping[str, Any] = field(default_factory=dict)  # that class's arguments
    wait: float = WAIT_SECONDS  # for a first worker, or for one to come back

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers should be at least 1, not {self.workers}")
        if not self.wait >= 0:  # NaN fails this too
            raise InputError(f"--wait should be 0 or more seconds, not {self.wait:g}")
        if self.scheduler and (self.workers or self.cluster):
            raise InputError("--scheduler names a cluster that has its workers; drop --workers and --cluster")
        if self.options and not self.cluster:
            raise InputError(
                "--cluster-option needs a class to pass it to, such as --cluster dask_jobqueue.SLURMCluster"
            )
        if self.cluster:
            _find_class(self.cluster)  # import it now, since some classes can be imported only in the main thread

    @property
    def is_local(self) -> bool:
        return not (self.scheduler or self.cluster)

    def __str__(self) -> str:
        if self.scheduler:
            return f"the Dask scheduler at {self.scheduler}"
        return self.cluster or "the local cluster"


def connect(choice: ClusterChoice, closing: ExitStack) -> Client:
    """Whatever this starts is stopped when `closing` is closed. An existing scheduler is left running."""
    from distributed import Client

    # Dask's log is full of harmless tracebacks, and what matters reaches the stage as an error.
    # Importing Dask sets this level too, so the import comes first.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    target: str | Cluster
    if choice.scheduler:
        target = choice.scheduler
    elif choice.cluster:
        target = _start_class(choice, closing)
    else:
        target = start_local(choice.workers, closing)
    try:
        client: Client = closing.enter_context(Client(target, timeout=CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise InputError(f"no answer from {choice}: {cause_of(error)}. Check its address, and that it runs.") from None
    return client


def _find_class(name: str) -> Any:
    from distributed.deploy.cluster import Cluster

    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        cluster_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--cluster {quoted(name)} is not found ({error}). Install its package.") from None
    if signal.getsignal(signal.SIGINT) != on_interrupt:  # importing dask-jobqueue makes Ctrl-C exit with status 0
        signal.signal(signal.SIGINT, on_interrupt)
    if not (isinstance(cluster_class, type) and issubclass(cluster_class, Cluster)):
        raise InputError(f"--cluster {quoted(name)} is no Dask cluster class, as dask_jobqueue.SLURMCluster is")
    return cluster_class


def _start_class(choice: ClusterChoice, closing: ExitStack) -> Any:
    try:
        cluster_class = _find_class(str(choice.cluster))
        cluster = closing.enter_context(cluster_class(**choice.options))
        if choice.workers or not cluster.plan:  # `plan` holds the workers that the options have asked for
            cluster.scale(choice.workers or 1)
    except Exception as error:  # the class may raise anything about its own options
        raise InputError(f"{choice} did not start: {cause_of(error)}. Check each --cluster-option.") from None
    return cluster
