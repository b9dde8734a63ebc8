"""Finding the files of a model that a recipe names: in a folder, or on the Hugging Face Hub."""

from collections.abc import Sequence
from pathlib import Path

from batchmill.errors import InputError, cause_of, quoted
from batchmill.sources.inputs import Inputs
from batchmill.storage.remote_path import path_of


def repository_of(name: str) -> str | None:
    """A recipe gives a folder's absolute path, for which this is None, or a Hub name that may end in `@revision`."""
    return None if path_of(name).is_absolute() else name.partition("@")[0]


def model_folder(key: str, name: str, inputs: Inputs, patterns: Sequence[str], ignored: Sequence[str] = ()) -> Path:
    """The folder itself, or one with these files from the Hub. Their commit then goes into the build's lineage."""
    if not repository_of(name):
        return path_of(name)
    folder = download(key, name, patterns, ignored)
    inputs.hub_commits[name] = folder.name
    return folder


def download(key: str, name: str, patterns: Sequence[str], ignored: Sequence[str] = ()) -> Path:
    """Gives the folder of the files, which is named for their commit. The recipe's `key` has `name[@revision]`."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    repository, _, revision = name.partition("@")
    try:
        with disable_progress_bars():
            folder = snapshot_download(
                repository, revision=revision or None, allow_patterns=list(patterns), ignore_patterns=list(ignored)
            )
    except (OSError, ValueError) as error:
        raise InputError(
            f"`{key}`: {quoted(name, 120)} is no folder beside the recipe, and the Hugging Face Hub did not give "
            f"it ({cause_of(error).splitlines()[0]}). Check the name and the network, or name a folder."
        ) from None
    return Path(folder)
