"""The kind's entry. Each method imports its module when it is called, so that planning a build loads no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from batchmill.cache.contents import Contents
from batchmill.columns.arrays import Array
from batchmill.guessing.guess import Look
from batchmill.kind import EXAMPLES, Exported, Kind, KindContents
from batchmill.kind.measures import Measures
from batchmill.kind.shown import Shown
from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.loading.mixing.rules import Mixing, united
from batchmill.loading.served import Batch
from batchmill.pipeline.stage import Plan
from batchmill.sources.inputs import Inputs

if TYPE_CHECKING:
    import torch

    from batchmill.loading.request import Request


class GraphQA(Kind):
    recipe = GraphQARecipe
    example = EXAMPLES / "graph_qa"

    def plan(self, recipe: GraphQARecipe, inputs: Inputs) -> Plan:
        from batchmill.kinds.graph_qa import plan

        return plan.plan(recipe, inputs)

    def guess(self, look: Look) -> None:
        from batchmill.kinds.graph_qa import guessing

        guessing.refuse_questions(look)

    def collate(self, request: Request) -> Batch:
        from batchmill.kinds.graph_qa import collation

        return collation.collate(request)

    def encode(self, contents: KindContents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
        from batchmill.kinds.graph_qa import prediction

        return prediction.encode(contents, rows, device)

    def export(self, contents: KindContents) -> Exported:
        from batchmill.kinds.graph_qa import export

        return export.export_files(contents)

    def mixing(self, contents: Contents) -> Mixing:
        return Mixing(may_differ={"num_choices": united})

    def measure(self, contents: KindContents, split: str, positions: Array) -> Measures:
        from batchmill.kinds.graph_qa import inspection

        return inspection.measure(contents, split, positions)

    def show(self, contents: KindContents, batch: Batch) -> Shown:
        from batchmill.kinds.graph_qa import inspection

        return inspection.show(contents, batch)


KIND = GraphQA()
