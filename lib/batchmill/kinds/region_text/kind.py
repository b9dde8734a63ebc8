"""The registry's entry."""

from batchmill.kinds.region_text.recipe import RegionTextRecipe
from batchmill.kinds.region_text.stages import plan
from batchmill.registry import EXAMPLES, Kind, lazy

KIND = Kind(
    RegionTextRecipe,
    plan,
    lazy(__package__, "collation:collate"),
    EXAMPLES / "region_text",
    padded=True,
    check_augment=lazy(__package__, "donors:check_donors"),
    in_bulk=lazy(__package__, "collation:in_bulk"),
    measure=lazy(__package__, "inspection:measure"),
    show=lazy(__package__, "inspection:show"),
)
