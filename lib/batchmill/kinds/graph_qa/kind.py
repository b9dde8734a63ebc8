"""The registry's entry. Functions that need torch import it when they are called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.kinds.graph_qa.stages import plan
from batchmill.registry import Kind

if TYPE_CHECKING:
    import torch

    from batchmill.cache.contents import Contents
    from batchmill.loading.request import Batch, Request


def _collate(request: Request) -> Batch:
    from batchmill.kinds.graph_qa.collation import collate

    return collate(request)


def _encode(contents: Contents, rows: Sequence[Mapping[str, Any]], device: torch.device) -> Batch:
    from batchmill.kinds.graph_qa.encoding import encode

    return encode(contents, rows, device)


KIND = Kind(GraphQARecipe, plan, _collate, Path(__file__).parents[2] / "examples" / "graph_qa", _encode)
