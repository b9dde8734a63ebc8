"""One self-contained HTML page about a cache."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from rich import filesize

from batchmill.cache.lineage_graph import lineage_graph
from batchmill.cache.origins import in_words
from batchmill.errors import LISTED, InputError, printable
from batchmill.kind import KindContents
from batchmill.kind.shown import Picture, Piece, Shown
from batchmill.report import plots
from batchmill.report.samples import show_sample
from batchmill.report.survey import Tally, survey

SAMPLES, LATER_SAMPLES, ROWS, LETTERS = 4, 1, 100, 4_000  # of the first split; of the others; in a table; in a text


def render(contents: KindContents) -> str:
    manifest, (tallies, overlaps) = contents.manifest, survey(contents)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, finalize=_in_short)
    environment.filters["size"] = filesize.decimal
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        manifest=manifest,
        tallies=tallies,
        sizes=list(_sizes(tallies)),
        labels=_labels(tallies),
        overlaps=overlaps,
        origin=partial(_origin, contents),
        samples=list(_samples(contents)),
        rejects=list(islice(contents.rejects(), ROWS)),
        lineage=plots.lineage(lineage_graph(manifest)),
        most_rows=ROWS,
    )


def _origin(contents: KindContents, split: str, position: int) -> str:
    origins = contents.trace(split, position)[:LISTED]
    return "; ".join(in_words(origin | {"file": "/".join(Path(origin["file"]).parts[-2:])}) for origin in origins)


def _in_short(value: object) -> object:
    if isinstance(value, int):
        return f"{value:,}"
    if type(value) is not str or value.startswith("data:image/"):
        return value
    return printable(value[:LETTERS]) + " …" * (len(value) > LETTERS)


def _sizes(tallies: Mapping[str, Tally]) -> Iterator[dict[str, Any]]:
    for title in dict.fromkeys(title for tally in tallies.values() for title in tally.sizes):
        if counts_of := {split: counts for split, tally in tallies.items() if (counts := tally.sizes.get(title))}:
            rows = [_summary(split, counts, tallies[split].limits[title]) for split, counts in counts_of.items()]
            yield {"title": title, "plot": plots.histogram(title, counts_of), "rows": rows}


def _summary(split: str, counts: Counter[int], limit: int | None) -> dict[str, Any]:
    values, weights = np.array(sorted(counts.items())).T
    median, high = values[weights.cumsum().searchsorted(np.array([0.5, 0.99]) * counts.total())].tolist()
    at_limit = f"{weights[values >= limit].sum() / counts.total():.1%} at {limit:,}" if limit else ""
    return {
        "split": split,
        "least": min(counts),
        "median": median,
        "high": high,
        "most": max(counts),
        "limit": at_limit,
    }


def _labels(tallies: Mapping[str, Tally]) -> dict[str, Any] | None:
    if not (counts_of := {split: tally.labels for split, tally in tallies.items() if tally.labels}):
        return None
    names = max((tally.label_names for tally in tallies.values()), key=len)
    rows = [
        (split, len(counts), names[ranked[0][0]], ranked[0][1], names[ranked[-1][0]], ranked[-1][1])
        for split, counts in counts_of.items()
        if (ranked := counts.most_common())
    ]
    return {"plot": plots.label_shares(names, counts_of), "count": len(names), "rows": rows}


def _samples(contents: KindContents) -> Iterator[dict[str, Any]]:
    for number, (name, split) in enumerate(contents.manifest.splits.items()):
        count = min(LATER_SAMPLES if number else SAMPLES, split.samples)
        for position in (turn * split.samples // count for turn in range(count)):
            sides = [_drawn(show_sample(contents, name, position, False))]
            if dict(contents.recipe.augment):
                try:
                    sides.append(_drawn(show_sample(contents, name, position, True)))
                except InputError as error:  # a split may be too small for its augmentation
                    sides.append({"not possible": [Piece(str(error))]})
            titles = list(dict.fromkeys(title for side in sides for title in side))
            yield {"split": name, "position": position, "titles": titles, "sides": sides}


def _drawn(shown: Shown) -> dict[str, Any]:
    """Each value as pieces of text, or as the address of a picture."""
    return {
        title: plots.picture(value)
        if isinstance(value, Picture)
        else [Piece(value)]
        if isinstance(value, str)
        else value
        for title, value in shown.items()
    }
