"""The kind's entry. Each method imports its module when it is called, so that planning a build loads no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.errors import needing_packages
from batchmill.kind import EXAMPLES, Exported, Kind, KindContents
from batchmill.kind.measures import Measures
from batchmill.kind.shown import Shown
from batchmill.kinds.image_text.recipe import ImageTextRecipe, check_augment_fits
from batchmill.loading.mixing.rules import Mixing
from batchmill.loading.served import Batch, Link
from batchmill.pipeline.stage import Plan
from batchmill.sources.inputs import Inputs

if TYPE_CHECKING:
    from batchmill.guessing.guess import Guess, Look
    from batchmill.loading.request import Request


class ImageText(Kind):
    recipe = ImageTextRecipe
    example = EXAMPLES / "image_text"
    padded = True

    def plan(self, recipe: ImageTextRecipe, inputs: Inputs) -> Plan:
        from batchmill.kinds.image_text import plan

        return plan.plan(recipe, inputs)

    def collate(self, request: Request) -> Batch:
        with needing_packages("a batch of images"):
            from batchmill.kinds.image_text import collation

        return collation.collate(request)

    def decode(self, contents: KindContents, output: Any, batch: Batch | None) -> Any:
        from batchmill.kinds.image_text import prediction

        return prediction.decode(contents, output)

    def export(self, contents: KindContents) -> Exported:
        from batchmill.kinds.image_text import export

        return export.export_files(contents)

    def check_augment(self, contents: Contents, split: str, augment: Any) -> None:
        with needing_packages("a batch of images"):
            from batchmill.kinds.image_text import tables

        check_augment_fits(augment, contents.manifest.info["task"])
        tables.check_mask_prob(augment.mask_prob, contents.manifest.info)

    def guess(self, look: Look) -> Guess | None:
        from batchmill.kinds.image_text import guessing

        return guessing.guess(look)

    def mixing(self, contents: Contents) -> Mixing:
        return Mixing(by_source=True)

    def link(self, contents: Contents, split: str) -> Link | None:
        from batchmill.kinds.image_text.tables import IMAGE_TABLE

        return Link(IMAGE_TABLE, split, "images")

    def measure(self, contents: KindContents, split: str, positions: Array) -> Measures:
        from batchmill.kinds.image_text import inspection

        return inspection.measure(contents, split, positions)

    def show(self, contents: KindContents, batch: Batch) -> Shown:
        from batchmill.kinds.image_text import inspection

        return inspection.show(contents, batch)


KIND = ImageText()
