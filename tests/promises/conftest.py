import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import batchmill
from batchmill.pipeline.build import Summary
from batchmill.registry import kind_names
from batchmill.tokenizing import hub_tokenizer
from tests.subjects import SUBJECTS, Subject
from tests.support import build


@dataclass(frozen=True)
class Built:
    """A kind's test data, and its first build."""

    subject: Subject
    recipe: Path
    out: Path
    summary: Summary

    @property
    def folder(self):
        return self.recipe.parent

    @property
    def path(self):
        return self.out / self.summary.name

    def open(self, **options):
        return batchmill.open(self.path, **options)

    def rebuild(self):
        hub_tokenizer._last_backend.clear()  # as on a new worker, which must read the tokenizer from the store
        return build(self.recipe, self.out)

    def largest_part(self):
        return max((self.path / "parts").iterdir(), key=lambda part: part.stat().st_size)


@pytest.fixture(scope="session", params=list(dict.fromkeys([*kind_names(), *SUBJECTS])))
def shared(request, tmp_path_factory):
    """For tests that change nothing. A registered kind without a subject fails here."""
    subject, root = SUBJECTS[request.param], tmp_path_factory.mktemp("subject")
    recipe = subject.write(root / "data")
    return Built(subject, recipe, root / "out", build(recipe, root / "out"))


@pytest.fixture
def own(shared, tmp_path):
    """A copy to change."""
    shutil.copytree(shared.folder, tmp_path / "data")
    shutil.copytree(shared.out / ".store", tmp_path / "out" / ".store")
    recipe = tmp_path / "data" / shared.recipe.name
    return Built(shared.subject, recipe, tmp_path / "out", build(recipe, tmp_path / "out"))
