"""What every task's index gives: samples, their texts in shards, and the records left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from batchmill.cache.manifest import Source
from batchmill.cache.origins import reject_columns
from batchmill.columns.arrays import Ragged, strings
from batchmill.errors import BadRow
from batchmill.pipeline.stage import LocatedBlob, Results, Stage
from batchmill.pipeline.store import Blob, Output
from batchmill.sources.boundaries import cut_texts
from batchmill.sources.documents import check_text_size, text

TEXT_PART_BYTES = 256 << 10
IMAGE_KEYS = ("image", "image2")
NO_LABEL = -100


@dataclass
class Samples:
    """A sample has `image`, a name from the images' folder, and may have `text`. Other columns go into the cache."""

    columns: dict[str, list[Any]] = field(default_factory=dict)
    rejects: list[tuple[int, int, str, str]] = field(default_factory=list)

    def add(self, source: int, number: int, called: str, **values: Any) -> None:
        """`called` names the record in messages."""
        for name, value in ({"source": source, "number": number, "called": called[:200]} | values).items():
            self.columns.setdefault(name, []).append(value)

    def reject(self, source: int, number: int, called: str, cause: object) -> None:
        self.rejects.append((source, number, called[:200], str(cause)))

    def write(self, out: Output, portion: str) -> None:
        columns = dict(self.columns) or {"number": []}
        for number, part in enumerate(cut_texts(columns.pop("text", ()), TEXT_PART_BYTES)):
            out.part(f"{portion} texts {number}", {"text": strings(part)})
        out.part(f"{portion} samples", {name: _column(values) for name, values in columns.items()})
        out.part(f"{portion} rejects", reject_columns(self.rejects))


def _column(values: list[Any]) -> Any:
    if values and isinstance(values[0], str):
        return strings(values)
    return Ragged.from_rows(values, np.int64) if values and isinstance(values[0], list) else np.array(values, np.int64)


def filled(value: object, name: str) -> str:
    if not (found := text(value, name)).strip():
        raise BadRow(f"`{name}` is empty")
    check_text_size(found, f"`{name}`")
    return found


@dataclass(frozen=True)
class Portion:
    """The samples of one index file of upstream's. A split is one portion, but for VQA's `train`."""

    name: str
    split: str | None  # None: it is only exported
    stage: str
    images: Path
    sources: Callable[[Results], Sequence[Source]]  # given the results of `Index.stages`

    def samples(self, results: Results) -> Blob:
        return results[self.stage][0].blobs[f"{self.name} samples"]

    def texts(self, results: Results) -> list[Blob]:
        blobs, prefix = results[self.stage][0].blobs, f"{self.name} texts "
        return [blobs[f"{prefix}{number}"] for number in range(sum(name.startswith(prefix) for name in blobs))]

    def rejects(self, results: Results) -> LocatedBlob:
        return LocatedBlob(results[self.stage][0].blobs[f"{self.name} rejects"], self.sources(results))


@dataclass(frozen=True)
class Index:
    """A task's stages. Their facts may hold `notes`, and one of them may write the vocabulary."""

    stages: Sequence[Stage]
    portions: Sequence[Portion]
    notes: Callable[[Results], Sequence[str]] = lambda _: ()
