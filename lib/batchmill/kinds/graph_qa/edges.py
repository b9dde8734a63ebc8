"""The edges of a batch's graphs. They are most of a batch, so they stay narrow until the last step."""

from dataclasses import dataclass

import torch
from torch import Tensor

from batchmill.ops.buffers import empty
from batchmill.ops.numpy_paths import add_into, spread
from batchmill.ops.ragged import offsets_of


@dataclass(frozen=True)
class Edges:
    heads: Tensor  # slots within a graph
    tails: Tensor
    types: Tensor
    counts: Tensor  # [G] int64
    node_slots: int

    def select(self, positions: Tensor, counts: Tensor) -> "Edges":
        """The edges at these ascending positions, which are `counts` of each graph."""
        heads, tails, types = (column.index_select(0, positions) for column in (self.heads, self.tails, self.types))
        return Edges(heads, tails, types, counts, self.node_slots)

    def first_nodes(self) -> Tensor:
        """For each edge, the batch-wide number of its graph's slot 0."""
        fits_int32 = len(self.counts) * self.node_slots < 2**31
        graphs = torch.arange(len(self.counts), dtype=torch.int32 if fits_int32 else None, device=self.counts.device)
        return spread(graphs * self.node_slots, self.counts, len(self.types))

    def batch_keys(self) -> dict[str, Tensor]:
        total, device = len(self.types), self.types.device
        index, first_nodes = empty((2, total), torch.int64, device), self.first_nodes()
        add_into(index[0], self.heads, first_nodes)
        add_into(index[1], self.tails, first_nodes)
        types = empty((total,), torch.int64, device).copy_(self.types)
        return {"edge_index": index, "edge_type": types, "edge_offsets": offsets_of(self.counts)}
