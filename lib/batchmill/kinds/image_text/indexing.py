"""What the index step gives in every task: the `Samples` that each format's shard writes, and how to reach them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.cache.manifest import Source
from batchmill.columns.arrays import Array, Ragged, Strings, strings
from batchmill.errors import BadRow
from batchmill.kinds.image_text.photo_tables import PhotoTables
from batchmill.pipeline.handles import Handle
from batchmill.pipeline.ledger import Ledger
from batchmill.pipeline.stage import LocatedBlob, Results, Stage
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.boundaries import cut_texts
from batchmill.sources.values import check_text_size, text

TEXT_PART_BYTES = 256 << 10
MAX_NAME_LENGTH = 200  # of a record or an image, in messages


@dataclass(frozen=True)
class SampleFacts:
    """The facts of a shard that writes `Samples`."""

    notes: Sequence[str] = ()


class Samples:
    """The samples of one portion, and the records that were left out of it.

    A sample has `image`, a path from the images' folder, and may have `text`. Its other values go into the cache.
    `called` is how messages name a record.
    """

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._columns: dict[str, list[Any]] = {}

    def __len__(self) -> int:
        return len(self._ledger.kept_numbers)

    def add(self, *, number: int, called: str = "", source: int = 0, **values: object) -> None:
        self._ledger.keep(number=number, source=source)
        values["called"] = called[:MAX_NAME_LENGTH]
        for name, value in values.items():
            self._columns.setdefault(name, []).append(value)

    def reject(self, *, number: int, cause: str, called: str = "", source: int = 0) -> None:
        self._ledger.reject(number=number, cause=cause, source=source, row_id=called[:MAX_NAME_LENGTH])

    def write(self, out: Output, portion: str) -> None:
        """The texts go into parts of their own, one for each tokenize shard. `Portion` finds all of it again."""
        for number, texts in enumerate(cut_texts(self._columns.get("text", ()), TEXT_PART_BYTES)):
            out.part(f"{portion} texts {number}", {"text": strings(texts)})
        if len(self):
            columns = {name: _column(values) for name, values in self._columns.items() if name != "text"}
            out.part(f"{portion} samples", {**self._ledger.origins(), **columns})
        else:
            out.part(f"{portion} samples", {"number": np.empty(0, np.int64)})  # a part needs a column
        self._ledger.write_rejects(out, f"{portion} rejects")


def _column(values: list[Any]) -> Strings | Ragged | Array:
    if isinstance(values[0], str):
        return strings(values)
    if isinstance(values[0], list):
        return Ragged.from_rows(values, np.int64)
    return np.array(values, np.int64)


@dataclass(frozen=True)
class Portion:
    """How later stages reach the samples of one of BEiT-3's index files. Only VQA's `train` has two portions."""

    name: str
    split: str | None  # None for one that is only exported
    stage: Handle[SampleFacts]
    image_folder: Path
    sources: Callable[[Results], Sequence[Source]]  # the files that its records come from
    has_records: bool = True  # false where a sample is only a file in a folder

    def samples(self, results: Results) -> Blob:
        return self.stage.blob(results, f"{self.name} samples")

    def texts(self, results: Results) -> list[Blob]:
        return self.stage.only(results).numbered(f"{self.name} texts")

    def rejects(self, results: Results) -> LocatedBlob:
        return LocatedBlob(self.stage.blob(results, f"{self.name} rejects"), self.sources(results))


@dataclass(frozen=True)
class Index:
    """One task's index stages, and what they give."""

    stages: Sequence[Stage]
    portions: Sequence[Portion]
    vocab: Handle[object] | None = None  # the stage that writes the classes or answers
    notes: Callable[[Results], Iterable[str]] = lambda _: ()  # besides those in the portions' facts
    tables: PhotoTables | None = None  # a user's own


def filled_text(value: object, name: str) -> str:
    """A field's text, which may be neither blank nor too long to tokenize."""
    content = text(value, name)
    if not content.strip():
        raise BadRow(f"`{name}` is empty")
    check_text_size(content, f"`{name}`")
    return content


def as_object(value: object) -> dict[str, Any]:
    """Anything but a JSON object counts as an empty one, so that its row is rejected for the fields that it lacks."""
    return value if isinstance(value, dict) else {}
