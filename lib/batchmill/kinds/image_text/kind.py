"""The registry's entry."""

from batchmill.cache.contents import Contents
from batchmill.errors import InputError
from batchmill.kinds.image_text.export import export_files
from batchmill.kinds.image_text.recipe import Augment, ImageTextRecipe, misplaced
from batchmill.kinds.image_text.stages import plan
from batchmill.registry import EXAMPLES, Kind, lazy


def _check_augment(contents: Contents, _: str, augment: Augment) -> None:
    for key, value in augment:
        if (fault := misplaced(key, contents.manifest.info["task"])) and value is not None:
            raise InputError(f"in `augment`: {fault}")
        if not fault and value is None:
            raise InputError(f"in `augment`: `{key}` should be a number from 0 to 1")


KIND = Kind(
    ImageTextRecipe,
    plan,
    lazy(__package__, "collation:collate"),
    EXAMPLES / "image_text",
    decode=lazy(__package__, "decoding:decode"),
    padded=True,
    check_augment=_check_augment,
    export=export_files,
    measure=lazy(__package__, "inspection:measure"),
    show=lazy(__package__, "inspection:show"),
)
