"""The kind's entry. Each method imports its module when it is called, so that planning a build loads no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.kind import EXAMPLES, Kind, KindContents
from batchmill.kind.measures import Measures
from batchmill.kind.shown import Shown
from batchmill.kinds.text_pairs.recipe import TextPairsRecipe
from batchmill.loading.mixing.rules import Mixing, largest
from batchmill.loading.served import Batch
from batchmill.pipeline.stage import Plan
from batchmill.sources.inputs import Inputs

if TYPE_CHECKING:
    import torch

    from batchmill.guessing.guess import Guess, Look
    from batchmill.loading.request import Request


class TextPairs(Kind):
    recipe = TextPairsRecipe
    example = EXAMPLES / "text_pairs"
    padded = True

    def plan(self, recipe: TextPairsRecipe, inputs: Inputs) -> Plan:
        from batchmill.kinds.text_pairs import plan

        return plan.plan(recipe, inputs)

    def collate(self, request: Request) -> Batch:
        from batchmill.kinds.text_pairs import collation

        return collation.collate(request.rows, request.contents.manifest.info)

    def encode(self, contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
        from batchmill.kinds.text_pairs import prediction

        return prediction.encode(contents, rows, device)

    def decode(self, contents: KindContents, output: Any, batch: Batch | None) -> Any:
        from batchmill.kinds.text_pairs import prediction

        return prediction.decode(contents, output)

    def lengths(self, contents: Contents, split: str, positions: Array) -> Array | None:
        from batchmill.kinds.text_pairs import collation

        return collation.lengths(contents, split, positions)

    def guess(self, look: Look) -> Guess | None:
        from batchmill.kinds.text_pairs import guessing

        return guessing.guess(look)

    def mixing(self, contents: Contents) -> Mixing:
        may_differ = {"max_length": largest, "max_target_length": largest, "target_language_id": None}
        if contents.manifest.info["task"] == "seq2seq":  # no batch key has the input's name
            may_differ["inputs"] = None
        return Mixing(may_differ=may_differ)

    def measure(self, contents: KindContents, split: str, positions: Array) -> Measures:
        from batchmill.kinds.text_pairs import inspection

        return inspection.measure(contents, split, positions)

    def show(self, contents: KindContents, batch: Batch) -> Shown:
        from batchmill.kinds.text_pairs import inspection

        return inspection.show(contents, batch)


KIND = TextPairs()
