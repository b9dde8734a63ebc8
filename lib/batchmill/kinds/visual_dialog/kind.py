"""The registry's entry."""

from batchmill.cache.columns import Array
from batchmill.cache.contents import Contents
from batchmill.kinds.visual_dialog.export import export_files
from batchmill.kinds.visual_dialog.recipe import VisualDialogRecipe
from batchmill.kinds.visual_dialog.stages import plan
from batchmill.kinds.visual_dialog.tables import whole_column
from batchmill.registry import EXAMPLES, Kind, lazy


def _lengths(contents: Contents, split: str, positions: Array) -> Array:
    """Not of the options, as nearly every dialog has one of full width."""
    lengths: Array = whole_column(contents, "links", split, "longest")[positions].sum(1)
    return lengths


KIND = Kind(
    VisualDialogRecipe,
    plan,
    lazy(__package__, "collation:collate"),
    EXAMPLES / "visual_dialog",
    decode=lazy(__package__, "decoding:decode"),
    lengths=_lengths,
    export=export_files,
    measure=lazy(__package__, "inspection:measure"),
    show=lazy(__package__, "inspection:show"),
)
