"""The artifacts that a build leaves in the Prefect UI."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import groupby, islice
from pathlib import Path

from rich import filesize

from batchmill.api.opening import looking_at
from batchmill.cache.contents import Contents, SplitReject
from batchmill.cache.manifest import Manifest
from batchmill.errors import cause_of, counted, log
from batchmill.pipeline.build import Summary
from batchmill.pipeline.targets.bucket_cache import find_version
from batchmill.storage.transfers import Place
from flows.lineage_artifacts import post_lineage
from flows.outcomes import Failure, Outcome
from flows.run_summary import samples_in_words
from flows.tasks import artifact_keys
from flows.ui_tables import Heading, Remark, Row, post_table

SHOWN_ROWS = 200  # of those that were left out


def post_summary(outcomes: Sequence[Outcome]) -> None:
    columns = ("samples", "size", "shards built", "reused", "seconds")
    with _never_failing():
        post_table("summary", "Each dataset of this run", columns, _summary_rows(outcomes))


def _summary_rows(outcomes: Sequence[Outcome]) -> Iterator[Row]:
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            yield Heading(f"{outcome.name}: failed")
            yield Remark(outcome.message)
        else:
            yield Heading(f"{outcome.name}: digest {outcome.digest}")
            size = filesize.decimal(outcome.size)
            yield samples_in_words(outcome), size, outcome.built, outcome.reused, outcome.seconds


def post_dataset(summary: Summary) -> None:
    with _never_failing():
        manifest = find_version(summary.path, summary.digest)
        _post_stages(summary)
        post_lineage(manifest)
        _post_cleaning(manifest)
        _post_left_out(summary.path, manifest)


def _post_stages(summary: Summary) -> None:
    key = artifact_keys.artifact_key(summary.name, "stages")
    rows = [(stage.name, stage.step, stage.built, stage.reused, stage.seconds) for stage in summary.stages]
    post_table(key, "Shards built and reused, by stage", ("stage", "step", "built", "reused", "seconds"), rows)


def _post_cleaning(manifest: Manifest) -> None:
    rows: list[Row] = []
    for name, split in manifest.splits.items():
        rows += [(name, count.step, count.rows, count.dropped) for count in split.counts]
    if rows:
        key = artifact_keys.artifact_key(manifest.name, "cleaning")
        post_table(key, "The rows left after each step", ("split", "step", "rows", "dropped"), rows)


def _post_left_out(cache: Place, manifest: Manifest) -> None:
    bad = sum(split.rejected for split in manifest.splits.values())
    dropped = sum(count.dropped for split in manifest.splits.values() for count in split.counts)
    if not (bad or dropped):
        return
    with _contents_of(cache, manifest) as contents:
        if bad:
            _post_rows(artifact_keys.artifact_key(manifest.name, "rejects"), contents.rejects(), bad, "bad row")
        if dropped:
            _post_rows(artifact_keys.artifact_key(manifest.name, "dropped"), contents.dropped(), dropped, "dropped row")


def _post_rows(key: str, left_out: Iterable[SplitReject], total: int, noun: str) -> None:
    rows: list[Row] = []
    for file, of_file in groupby(islice(left_out, SHOWN_ROWS), lambda one: one.reject.file):
        rows.append(Heading(file))
        rows += [(split, reject.explanation) for split, reject in of_file]
    description = counted(total, noun)
    if total > SHOWN_ROWS:
        description = f"The first {SHOWN_ROWS} of {description}"
    post_table(key, description, ("split", "place and cause"), rows)


def _contents_of(cache: Place, manifest: Manifest) -> AbstractContextManager[Contents]:
    if isinstance(cache, Path):
        return nullcontext(Contents(cache, manifest))
    return looking_at(str(cache), manifest.digest)


@contextmanager
def _never_failing() -> Iterator[None]:
    """The caches are built by now, so a fault of the server is only a warning."""
    try:
        yield
    except Exception as error:
        log.warning("the run's artifacts were not saved: %s", cause_of(error))
