"""The summary that ends the log of a build's run, and of each dataset's."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prefect import get_run_logger
from rich import filesize

from batchmill.errors import counted, printable
from batchmill.pipeline.build import Summary
from flows.outcomes import Failure, Outcome


@contextmanager
def summarizing(outcomes: Sequence[Outcome]) -> Iterator[None]:
    """`outcomes` grows meanwhile, so a run that is stopped still tells what it had finished."""
    try:
        yield
    except Exception:  # Prefect logs it
        raise
    except BaseException:  # a signal or a cancellation
        _log(logging.WARNING, f"The run was stopped, with {counted(len(outcomes), 'dataset')} finished.", outcomes)
        raise
    built = [outcome for outcome in outcomes if isinstance(outcome, Summary)]
    level = logging.INFO if len(built) == len(outcomes) else logging.ERROR
    _log(level, f"Built {len(built):,} of {counted(len(outcomes), 'dataset')}.", outcomes)


def _log(level: int, headline: str, outcomes: Sequence[Outcome]) -> None:
    get_run_logger().log(level, "%s", "\n".join([headline, *map(in_words, outcomes)]))


def in_words(outcome: Outcome) -> str:
    if isinstance(outcome, Failure):
        return printable(f"{outcome.name} failed: {outcome.message}")
    return printable(
        f"{outcome.name}: {samples_in_words(outcome)}; {filesize.decimal(outcome.size)} in {outcome.path}\n"
        f"  {counted(outcome.built, 'shard')} built, {outcome.reused:,} reused, in {outcome.seconds:.1f} s\n"
        f"  digest {outcome.digest}"
    )


def samples_in_words(summary: Summary) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in summary.samples.items())
