"""The registry's entry."""

from batchmill.kinds.graph_qa.recipe import GraphQARecipe
from batchmill.kinds.graph_qa.stages import plan
from batchmill.registry import EXAMPLES, Kind, lazy

KIND = Kind(
    GraphQARecipe,
    plan,
    lazy(__package__, "collation:collate"),
    EXAMPLES / "graph_qa",
    encode=lazy(__package__, "encoding:encode"),
    measure=lazy(__package__, "inspection:measure"),
    show=lazy(__package__, "inspection:show"),
)
