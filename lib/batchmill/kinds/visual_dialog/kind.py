"""The kind's entry. Each method imports its module when it is called, so that planning a build loads no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.kind import EXAMPLES, Exported, Kind, KindContents
from batchmill.kind.measures import Measures
from batchmill.kind.shown import Shown
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.loading.mixing.rules import Mixing, united
from batchmill.loading.served import Batch, Link
from batchmill.pipeline.stage import Plan
from batchmill.sources.inputs import Inputs

if TYPE_CHECKING:
    from batchmill.loading.request import Request


class VisualDialog(Kind):
    recipe = VisualDialogRecipe
    example = EXAMPLES / "visual_dialog"

    def plan(self, recipe: VisualDialogRecipe, inputs: Inputs) -> Plan:
        from batchmill.kinds.visual_dialog import plan

        return plan.plan(recipe, inputs)

    def collate(self, request: Request) -> Batch:
        from batchmill.kinds.visual_dialog import collation

        return collation.collate(request)

    def decode(self, contents: KindContents, output: Any, batch: Batch | None) -> Any:
        from batchmill.kinds.visual_dialog import prediction

        return prediction.decode(contents, output)

    def export(self, contents: KindContents) -> Exported:
        from batchmill.kinds.visual_dialog import export

        return export.export_files(contents)

    def lengths(self, contents: Contents, split: str, positions: Array) -> Array | None:
        from batchmill.kinds.visual_dialog import collation

        return collation.bucket_lengths(contents, split, positions)

    def mixing(self, contents: Contents) -> Mixing:
        return Mixing(by_source=True, zero_padded=("ques", "ans", "cap", "opt"), may_differ={"num_options": united})

    def link(self, contents: Contents, split: str) -> Link | None:
        from batchmill.kinds.visual_dialog.tables import side_table

        keys = contents.split(split).batch_keys
        if "img_feat" not in keys and "opt" not in keys:
            return None
        side: Literal["features", "options"] = "features" if "img_feat" in keys else "options"
        return Link(side_table(side, split), side_table("links", split), side)

    def measure(self, contents: KindContents, split: str, positions: Array) -> Measures:
        from batchmill.kinds.visual_dialog import inspection

        return inspection.measure(contents, split, positions)

    def show(self, contents: KindContents, batch: Batch) -> Shown:
        from batchmill.kinds.visual_dialog import inspection

        return inspection.show(contents, batch)


KIND = VisualDialog()
