"""`plan` foretells a build, `clean` takes nothing that a build or a reader needs, and `report` covers it all."""

import pytest

from batchmill.api.forecast import forecast
from batchmill.api.opening import open_version
from batchmill.pipeline.cleaning.clean import clean
from batchmill.pipeline.destination import Destination
from batchmill.report.page import render
from batchmill.report.survey import survey
from tests.support import built_by_step, epoch, snapshot


@pytest.fixture
def settled(monkeypatch):
    """Digests of files that were just written are remembered too."""
    for module in ("inputs", "folders"):
        monkeypatch.setattr(f"batchmill.sources.{module}.SETTLE_SECONDS", -1)


def test_plan_foretells_the_build_and_writes_nothing(settled, own):
    destination = Destination.of(own.out, None)
    assert {stage.action for stage in forecast(own.recipe, destination).stages} == {"reuse"}
    own.subject.edit(own.folder)
    before = snapshot(own.out)
    foretold = forecast(own.recipe, destination)
    assert snapshot(own.out) == before
    (change,) = foretold.changes
    assert change.startswith(str(own.folder))
    assert {stage.reason for stage in foretold.stages if stage.action == "build"} == {change}
    for stage, record in zip(foretold.stages, own.rebuild().stages, strict=True):
        assert stage.action == "may build" or (stage.to_build, stage.reused) == (record.built, record.reused)


def test_clean_leaves_an_open_reader_its_version_and_the_next_build_nothing_to_do(settled, own, monkeypatch):
    def served(cache):
        vocabulary = cache.tokenizer.get_vocab() if hasattr(cache.tokenizer, "get_vocab") else None
        return epoch(cache, augment=True), cache.trace("train", 3), len(cache.rejects), cache.vocab, vocabulary

    expected, reader, late_reader = served(own.open()), own.open(), own.open()
    own.subject.edit(own.folder)
    digest = own.rebuild().digest
    assert clean(Destination.of(own.out, None), keep_days=0, dry_run=False).versions == {own.summary.name: 1}
    assert served(reader) == expected
    for module in ("inputs", "folders"):
        monkeypatch.setattr(f"batchmill.sources.{module}.write_note", lambda *_: pytest.fail("an input was read again"))
    assert not built_by_step(own.rebuild())
    assert own.open(verify=True).digest == digest
    own.path.rename(own.out / "gone")  # not even the files that both versions had are needed
    assert served(late_reader) == expected


def test_the_report_counts_every_sample_and_shows_some(shared):
    contents = open_version(shared.path, None)
    (tally,) = survey(contents)[0].values()
    assert min(counts.total() for counts in tally.sizes.values()) >= shared.summary.samples["train"]
    assert render(contents).count('<table class="sample">') == 4
