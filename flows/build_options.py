"""The flags that `build` and `serve` share."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from batchmill.errors import InputError, quoted
from batchmill.pipeline.destination import Destination
from batchmill.storage.paths import local_path
from flows.tasks import cluster_choice

PYTHON_WORDS_AS_JSON = {"True": "true", "False": "false", "None": "null"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """
    Args:
        out: The folder or bucket URL that holds the caches.
        store: The folder or bucket URL that holds the results of shards; by default `.store` in `--out`.
        device: Where the steps that can use a GPU run: auto, cpu, cuda or cuda:N.
        workers: The number of Dask workers to start; by default one for each core, up to 8.
        scheduler: The address of a Dask scheduler to use in place of local workers.
        cluster: A Dask cluster class to start the workers with, such as dask_jobqueue.SLURMCluster.
        cluster_option: An argument of that class, as NAME=VALUE; a value is JSON, or else text. Repeat it for more.
        wait: How many seconds a cluster may be without workers.
    """

    out: str = "caches"
    store: str | None = None
    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None
    cluster: str | None = None
    cluster_option: Annotated[list[str], Parameter(show_default=False, json_list=False)] = field(default_factory=list)
    wait: float = cluster_choice.WAIT_SECONDS

    def choice(self) -> cluster_choice.ClusterChoice:
        options = dict(map(_name_and_value, self.cluster_option))
        return cluster_choice.ClusterChoice(self.workers, self.scheduler, self.cluster, options, self.wait)

    def check_paths(self, recipes: list[str]) -> None:
        """Refuse a wrong path now. The flow would too, but only once a server is up, or when its schedule is due."""
        Destination.of(self.out, self.store)
        for recipe in recipes:
            local_path(recipe, "the recipe")

    def flow_parameters(self, recipes: list[str]) -> dict[str, Any]:
        """The arguments of the flow `build_all`, without those that are not set."""
        parameters = {key: value for key, value in vars(self).items() if key != "cluster_option"}
        parameters["recipes"] = recipes
        parameters["folder"] = str(Path.cwd())
        parameters["cluster_options"] = self.choice().options or None
        return {key: value for key, value in parameters.items() if value is not None}


def _name_and_value(option: str) -> tuple[str, Any]:
    name, equals, text = option.partition("=")
    name = name.strip().replace("-", "_")
    if not equals or not name.isidentifier():
        raise InputError(f"--cluster-option should be NAME=VALUE, such as memory=16GB, not {quoted(option)}")
    try:
        return name, json.loads(PYTHON_WORDS_AS_JSON.get(text, text))
    except ValueError as error:
        if text.lstrip().startswith(("[", "{")):
            raise InputError(
                f"--cluster-option {name} is not valid JSON ({error}). Use double quotes inside."
            ) from None
        return name, text
