"""One self-contained HTML page about a cache. This prepares the values, and page.html lays them out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import jinja2
import numpy as np
from rich import filesize

from batchmill.cache.lineage_graph import lineage_graph
from batchmill.cache.origins import Origin, in_words
from batchmill.cache.windows import STREAM_COLUMN
from batchmill.errors import LISTED, InputError, printable
from batchmill.kind import KindContents
from batchmill.kind.shown import Picture, Piece, Shown
from batchmill.report import plots
from batchmill.report.samples import show_sample
from batchmill.report.survey import Tally, survey

FIRST_SPLIT_SAMPLES = 4
LATER_SPLIT_SAMPLES = 1
MOST_ROWS = 100  # in a table
MOST_LETTERS = 4_000  # in any one string
MOST_PIECES = 1_000  # in a sample's text

SampleColumn = dict[str, str | Sequence[Piece]]  # by a title: the address of a picture, or a text in pieces


@dataclass(frozen=True)
class SizeRow:
    split: str
    least: int
    median: int
    high: int  # the 99th percentile
    most: int
    limit: str  # the share that reaches the limit; empty without a limit


@dataclass(frozen=True)
class SizeSection:
    title: str
    plot: str
    rows: list[SizeRow]


@dataclass(frozen=True)
class LabelCount:
    name: str
    count: int


@dataclass(frozen=True)
class LabelRow:
    split: str
    used: int  # how many of the labels occur
    commonest: LabelCount
    rarest: LabelCount


@dataclass(frozen=True)
class LabelSection:
    plot: str
    count: int
    rows: list[LabelRow]


@dataclass(frozen=True)
class SampleTable:
    split: str
    position: int
    titles: list[str]
    columns: list[SampleColumn]  # the plain sample, and the augmented one if the kind has augmentation


def render(contents: KindContents) -> str:
    tallies, overlaps = survey(contents)
    return _template().render(
        manifest=contents.manifest,
        tallies=tallies,
        sizes=list(_size_sections(tallies)),
        labels=_label_section(tallies),
        overlaps=overlaps,
        origin=lambda split, position: _in_short(contents.trace(split, position)),
        row_origin=lambda split, row: _in_short(contents.trace_row(split, row)),
        row_name="document" if STREAM_COLUMN in contents.manifest.info else "sample",
        sample_counts={name: contents.samples(name) for name in contents.manifest.splits},
        samples=list(_sample_tables(contents)),
        rejects=list(islice(contents.rejects(), MOST_ROWS)),
        dropped=list(islice(contents.dropped(), MOST_ROWS)),
        lineage=plots.lineage(lineage_graph(contents.manifest)),
        most_rows=MOST_ROWS,
        most_pieces=MOST_PIECES,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, finalize=_readable)
    environment.filters["size"] = filesize.decimal
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def _readable(value: object) -> object:
    """Every value that the page prints goes through here."""
    if isinstance(value, int):
        return f"{value:,}"
    if type(value) is not str or value.startswith("data:image/"):  # Jinja's own markup is a subclass of str
        return value
    text = printable(value[:MOST_LETTERS])
    return f"{text} …" if len(value) > MOST_LETTERS else text


def _in_short(origins: Sequence[Origin]) -> str:
    """Where a sample came from. Each path is cut down to its file and that file's folder."""
    places = []
    for origin in origins[:LISTED]:
        short_path = "/".join(Path(origin["file"]).parts[-2:])
        places.append(in_words(origin | {"file": short_path}))
    return "; ".join(places)


def _size_sections(tallies: Mapping[str, Tally]) -> Iterator[SizeSection]:
    for title in dict.fromkeys(title for tally in tallies.values() for title in tally.sizes):
        counts_of = {split: tally.sizes[title] for split, tally in tallies.items() if tally.sizes.get(title)}
        if counts_of:
            rows = [_size_row(split, counts, tallies[split].limits[title]) for split, counts in counts_of.items()]
            yield SizeSection(title, plots.histogram(title, counts_of), rows)


def _size_row(split: str, counts: Counter[int], limit: int | None) -> SizeRow:
    sizes, frequencies = np.array(sorted(counts.items())).T
    percentile_ranks = np.array([0.5, 0.99]) * counts.total()
    median, high = sizes[frequencies.cumsum().searchsorted(percentile_ranks)].tolist()
    at_limit = ""
    if limit:
        share = frequencies[sizes >= limit].sum() / counts.total()
        at_limit = f"{share:.1%} at {limit:,}"
    return SizeRow(split, min(counts), median, high, max(counts), at_limit)


def _label_section(tallies: Mapping[str, Tally]) -> LabelSection | None:
    counts_of = {split: tally.labels for split, tally in tallies.items() if tally.labels}
    if not counts_of:
        return None
    names = max((tally.label_names for tally in tallies.values()), key=len)  # a split without labels has no names
    rows = [_label_row(split, counts, names) for split, counts in counts_of.items()]
    return LabelSection(plots.label_shares(names, counts_of), len(names), rows)


def _label_row(split: str, counts: Counter[int], names: Sequence[str]) -> LabelRow:
    ranked = counts.most_common()
    commonest, rarest = (LabelCount(names[label], count) for label, count in (ranked[0], ranked[-1]))
    return LabelRow(split, len(counts), commonest, rarest)


def _sample_tables(contents: KindContents) -> Iterator[SampleTable]:
    """A few samples of each split, evenly spaced."""
    for number, name in enumerate(contents.manifest.splits):
        samples = contents.samples(name)
        wanted = FIRST_SPLIT_SAMPLES if number == 0 else LATER_SPLIT_SAMPLES
        count = min(wanted, samples)
        for turn in range(count):
            yield _sample_table(contents, name, turn * samples // count)


def _sample_table(contents: KindContents, split: str, position: int) -> SampleTable:
    columns = [_sample_column(show_sample(contents, split, position, augment=False))]
    if dict(contents.recipe.augment):  # a kind without augmentation has a model without fields
        try:
            columns.append(_sample_column(show_sample(contents, split, position, augment=True)))
        except InputError as error:  # a split may be too small for its augmentation
            columns.append({"not possible": [Piece(str(error))]})
    titles = list(dict.fromkeys(chain.from_iterable(columns)))
    return SampleTable(split, position, titles, columns)


def _sample_column(shown: Shown) -> SampleColumn:
    column: SampleColumn = {}
    for title, value in shown.items():
        if isinstance(value, Picture):
            column[title] = plots.picture(value)
        elif isinstance(value, str):
            column[title] = [Piece(value)]
        else:
            column[title] = value
    return column
