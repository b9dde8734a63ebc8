"""Real English that needs no download: the paragraphs of the docstrings of installed packages."""

import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ("numpy", "scipy", "pandas", "matplotlib", "nltk", "torch", "transformers", "prefect", "dask", "distributed")
_DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)


def paragraphs(least_words: int) -> list[str]:
    """The distinct ones, each on one line, in the same order for the same packages."""
    found = (" ".join(words) for words in map(str.split, _raw_paragraphs()) if len(words) >= least_words)
    return list(dict.fromkeys(found))


def _raw_paragraphs() -> Iterator[str]:
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin
        for file in sorted(Path(spec.origin).parent.rglob("*.py")):
            for docstring in _DOCSTRING.findall(file.read_text(errors="replace")):
                yield from docstring.split("\n\n")
