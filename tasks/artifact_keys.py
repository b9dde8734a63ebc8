"""The names of artifacts in the Prefect UI."""

import re


def artifact_key(dataset: str, subject: str) -> str:
    """Such as `reviews-index-train`. Prefect allows only lowercase letters, digits and dashes."""
    return f"{_dashed(dataset) or 'dataset'}-{_dashed(subject)}"


def _dashed(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
