"""One self-contained HTML page about a cache. This gathers the sections, and `templates/` lays them out."""

from itertools import cycle
from pathlib import Path

import jinja2
from rich import filesize

from batchmill.cache.lineage_graph import lineage_graph
from batchmill.cache.windows import STREAM_COLUMN
from batchmill.errors import counted, printable
from batchmill.kind import KindContents
from batchmill.report.attention import attention
from batchmill.report.distributions import share, size_distributions, target_distributions
from batchmill.report.histograms import SPLIT_COLOURS
from batchmill.report.labels import label_tables
from batchmill.report.lineage_diagram import lineage_diagram
from batchmill.report.places import data_folder
from batchmill.report.sample_tables import is_verbatim, sample_tables
from batchmill.report.survey import survey

MOST_INPUTS = 100  # in their table
MOST_LETTERS = 4_000  # in any one string
MOST_PIECES = 1_000  # in a sample's text


def render(contents: KindContents) -> str:
    manifest = contents.manifest
    surveyed = survey(contents)
    folder = data_folder(manifest)
    colours = dict(zip(manifest.splits, cycle(SPLIT_COLOURS)))
    return _template().render(
        manifest=manifest,
        folder=folder,
        colours=colours,
        attention=attention(contents, surveyed, folder),
        tallies=surveyed.tallies,
        is_stream=STREAM_COLUMN in manifest.info,
        sample_counts={name: contents.samples(name) for name in manifest.splits},
        labels=list(label_tables(manifest, surveyed.tallies)),
        targets=list(target_distributions(surveyed.tallies, colours)),
        sizes=list(size_distributions(surveyed.tallies, colours)),
        samples=list(sample_tables(contents, folder)),
        lineage=lineage_diagram(lineage_graph(manifest)),
        most_inputs=MOST_INPUTS,
        most_pieces=MOST_PIECES,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_readable,
    )
    environment.filters.update(size=filesize.decimal, share=share, counted=counted)
    environment.tests["verbatim"] = is_verbatim
    return environment.get_template("page.html")


def _readable(value: object) -> object:
    """Every value that the page prints goes through here."""
    if isinstance(value, int):
        return f"{value:,}"
    if type(value) is not str:  # Jinja's own markup is a subclass of str
        return value
    text = printable(value[:MOST_LETTERS])
    return f"{text} …" if len(value) > MOST_LETTERS else text
