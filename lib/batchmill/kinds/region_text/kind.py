"""The kind's entry. Each method imports its module when it is called, so that planning a build loads no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array, Columns
from batchmill.kind import EXAMPLES, Kind, KindContents
from batchmill.kind.measures import Measures
from batchmill.kind.shown import Shown
from batchmill.kinds.region_text.recipe import Augment, RegionTextRecipe
from batchmill.loading.mixing.rules import Mixing, totals
from batchmill.loading.served import Batch, BatchJobs, Link
from batchmill.pipeline.stage import Plan
from batchmill.sources.inputs import Inputs

if TYPE_CHECKING:
    from batchmill.loading.request import Request


class RegionText(Kind):
    recipe = RegionTextRecipe
    example = EXAMPLES / "region_text"
    padded = True

    def plan(self, recipe: RegionTextRecipe, inputs: Inputs) -> Plan:
        from batchmill.kinds.region_text import plan

        return plan.plan(recipe, inputs)

    def collate(self, request: Request) -> Batch:
        from batchmill.kinds.region_text import collation

        return collation.collate(request)

    def compiled_jobs(self, request: Request, columns: Columns, batch_size: int) -> BatchJobs | None:
        from batchmill.kinds.region_text import collation

        return collation.compiled_jobs(request, columns, batch_size)

    def check_augment(self, contents: Contents, split: str, augment: Augment) -> None:
        from batchmill.kinds.region_text import collation

        collation.check_donors(contents, split, augment)

    def mixing(self, contents: Contents) -> Mixing:
        return Mixing(
            by_source=True, may_differ={"num_pictures": totals, "num_questions": totals, "feature_dtype": None}
        )

    def link(self, contents: Contents, split: str) -> Link | None:
        from batchmill.kinds.region_text.tables import FEATURE_TABLE, links_table

        return Link(FEATURE_TABLE, links_table(split), "features")

    def measure(self, contents: KindContents, split: str, positions: Array) -> Measures:
        from batchmill.kinds.region_text import inspection

        return inspection.measure(contents, split, positions)

    def show(self, contents: KindContents, batch: Batch) -> Shown:
        from batchmill.kinds.region_text import inspection

        return inspection.show(contents, batch)


KIND = RegionText()
