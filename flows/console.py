"""What a build shows: progress and messages on standard error, and the result on standard output."""

import json
import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich import box, filesize
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from batchmill.errors import log, printable
from batchmill.pipeline.build import Summary
from flows.outcomes import Failure, Outcome
from flows.watching import Watcher

PIPED_WIDTH = 10_000  # wide enough that nothing wraps in a log file


def plain_console(stderr: bool = False) -> Console:
    """Users' text stays text: nothing in it is taken for markup."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    return console


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> None:
    """The columns whose headings are in `numbers` are aligned to the right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell_text, row))
    plain_console().print(table)


def _cell_text(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else printable(str(cell))


class ConsoleWatcher(Watcher, logging.Handler):
    """Shows a bar for each stage on a terminal, and elsewhere a line for each that is done. It prints the log too."""

    def __init__(self) -> None:
        logging.Handler.__init__(self)
        self.outcomes: list[Outcome] = []
        self._console = plain_console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=self._console,
            redirect_stdout=False,
        )
        self._bar_of: dict[str, TaskID] = {}
        self._bar_lock = threading.Lock()
        self._said: set[str] = set()
        self._said_before: set[str] = set()

    @property
    def saw_failure(self) -> bool:
        return any(isinstance(outcome, Failure) for outcome in self.outcomes)

    @contextmanager
    def showing(self) -> Iterator[None]:
        log.addHandler(self)
        log.propagate = False
        try:
            with self._bars if self._console.is_terminal else nullcontext():
                yield
        finally:
            log.removeHandler(self)
            log.propagate = True

    def start_over(self) -> None:
        """The same recipes are gone through again, and what was said so far is not to be repeated."""
        self._said_before = set(self._said)

    def progress(self, title: str, done: int, total: int) -> None:
        with self._bar_lock:
            if title not in self._bar_of:
                self._bar_of[title] = self._bars.add_task(printable(title), total=total)
        self._bars.update(self._bar_of[title], completed=done, total=total)
        if done == total and not self._console.is_terminal:
            self._say(f"{title}: {done}/{total}")

    def finished(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if isinstance(outcome, Failure):
            self._say(f"error: {outcome.name}: {outcome.message}", "red")

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.getMessage(), "yellow")

    def _say(self, text: str, style: str | None = None) -> None:
        if text not in self._said_before:
            self._said.add(text)
            self._console.print(printable(text), style=style, soft_wrap=True)


def print_outcomes(outcomes: Sequence[Outcome]) -> None:
    headings = ("dataset", "splits", "samples", "size", "shards built", "reused", "time")
    print_table(headings, map(_row, outcomes), numbers=headings[2:])


def _row(outcome: Outcome) -> Sequence[object]:
    if isinstance(outcome, Failure):
        return outcome.name, "failed"
    return (
        outcome.name,
        ", ".join(outcome.samples),
        ", ".join(map(str, outcome.samples.values())),
        filesize.decimal(outcome.size),
        outcome.built,
        outcome.reused,
        f"{outcome.seconds:.1f} s",
    )


def print_outcomes_as_json(outcomes: Sequence[Outcome]) -> None:
    """Only the datasets that were built. The exit status tells whether others failed."""
    print_as_json({"datasets": [_summary_json(outcome) for outcome in outcomes if isinstance(outcome, Summary)]})


def _summary_json(summary: Summary) -> dict[str, object]:
    stages = [stage.model_dump(include={"name", "step", "built", "reused"}) for stage in summary.stages]
    return {"name": summary.name, "path": str(summary.path), "digest": summary.digest, "stages": stages}


def print_as_json(value: object) -> None:
    print(json.dumps(value))
