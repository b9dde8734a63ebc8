"""What the flows' parameters share. Their types and descriptions make the form in the Prefect UI."""

from pathlib import Path
from typing import Annotated

from prefect.runtime import deployment
from pydantic import Field

from batchmill.errors import InputError, quoted
from batchmill.storage.paths import local_path
from batchmill.storage.remote import is_url

Out = Annotated[str, Field(min_length=1, description="The folder or bucket URL that holds the caches.")]
StoreFolder = Annotated[
    str | None,
    Field(description="The folder or bucket URL that holds the results of shards; by default `.store` in `out`."),
]
StartFolder = Annotated[str | None, Field(description="The folder at which relative paths start.")]


def start_folder(folder: str | None, *paths: str | None) -> Path:
    """The folder at which relative paths start. In a deployed run, `folder` must be absolute if any path is not."""
    start = local_path(folder or "", "`folder`").expanduser()
    given = [local_path(path, "a path") for path in paths if path and not is_url(path)]
    relative = [str(path) for path in given if not (start / path.expanduser()).is_absolute()]
    if relative and deployment.id:
        raise InputError(
            f"{quoted(relative[0])} is a relative path, and a deployed run starts in a temporary folder. "
            "Set `folder` to the absolute path at which it starts."
        )
    return start.absolute()
