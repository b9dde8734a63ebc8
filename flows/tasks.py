"""The `tasks` folder under the name `flows.tasks`, since most Prefect projects have a `tasks` of their own.

A wheel installs that folder here, and has no `tasks` at its top. In a checkout, `__path__` leads to it.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tasks import artifact_keys, cluster_choice, dask_cluster, endings, scanning, stage_task, steps, stopping

__all__ = ["artifact_keys", "cluster_choice", "dask_cluster", "endings", "scanning", "stage_task", "steps", "stopping"]
__path__ = [str(Path(__file__).parents[1] / "tasks")]
