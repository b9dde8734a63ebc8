"""Fetching some files of a model from the Hugging Face Hub."""

from collections.abc import Sequence
from pathlib import Path

from batchmill.errors import InputError, cause_of, quoted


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
