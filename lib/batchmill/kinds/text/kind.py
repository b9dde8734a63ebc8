"""The kind's entry. Each method imports its module when it is called, so that planning a build loads no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.kind import EXAMPLES, Kind, KindContents
from batchmill.kind.measures import Measures
from batchmill.kind.shown import Shown
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.loading.mixing.rules import Mixing
from batchmill.loading.served import Batch, BatchJobs
from batchmill.pipeline.stage import Plan
from batchmill.sources.inputs import Inputs

if TYPE_CHECKING:
    import torch

    from batchmill.guessing.guess import Guess, Look
    from batchmill.loading.request import Request


class Text(Kind):
    recipe = TextRecipe
    example = EXAMPLES / "text"
    padded = True

    def plan(self, recipe: TextRecipe, inputs: Inputs) -> Plan:
        from batchmill.kinds.text import plan

        return plan.plan(recipe, inputs)

    def collate(self, request: Request) -> Batch:
        from batchmill.kinds.text import collation

        return collation.collate(request)

    def compiled_jobs(self, request: Request, columns: Columns, batch_size: int) -> BatchJobs | None:
        from batchmill.kinds.text import collation

        return collation.compiled_jobs(request, columns, batch_size)

    def encode(self, contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
        from batchmill.kinds.text import prediction

        return prediction.encode(contents, rows, device)

    def decode(self, contents: KindContents, output: Any, batch: Batch | None) -> Any:
        from batchmill.kinds.text import prediction

        return prediction.decode(contents, output, batch)

    def lengths(self, contents: Contents, split: str, positions: Array) -> Array | None:
        from batchmill.kinds.text import collation

        return collation.lengths(contents, split, positions)

    def guess(self, look: Look) -> Guess | None:
        from batchmill.kinds.text import guessing

        return guessing.guess(look)

    def mixing(self, contents: Contents) -> Mixing:
        from batchmill.kinds.text import mixing

        return mixing.mixing(contents.manifest.info)

    def measure(self, contents: KindContents, split: str, positions: Array) -> Measures:
        from batchmill.kinds.text import inspection

        return inspection.measure(contents, split, positions)

    def show(self, contents: KindContents, batch: Batch) -> Shown:
        from batchmill.kinds.text import inspection

        return inspection.show(contents, batch)


KIND = Text()
