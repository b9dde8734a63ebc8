"""The names in released pickles whose code has moved. A user's checkpoint may hold a pickled cache or dataset.

Pickles also name `Dataset`, `Collator`, `Loader`, `State`, `Settings`, `open_contents` and each kind's [augment] model,
so those must stay importable from where they are. tests/engine/test_released_pickles.py loads them all.
"""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

# By the module that is gone: each of its names, and what stands for it now.
MOVED = {
    "batchmill.cache.reader": {"Cache": "batchmill.api.reader:Cache"},
    "batchmill.loading.feed": {"Feed": f"{__name__}:_device_tables"},
    "batchmill.piece_tokenizer": {"PieceTokenizer": "batchmill.tokenizing.piece_tokenizer:PieceTokenizer"},
}


def install() -> None:
    """Stand in for each module that is gone. Nothing is imported until a pickle asks for a name."""
    for name, targets in MOVED.items():
        module = ModuleType(name)
        vars(module)["__getattr__"] = partial(_import_moved, targets)
        sys.modules[name] = module


def _import_moved(targets: dict[str, str], name: str) -> Any:
    if name not in targets:
        raise AttributeError(name)
    return pkgutil.resolve_name(targets[name])


def _device_tables(contents: Any, device: Any, budget: int) -> Any:
    """Stands for the released `Feed`, whose pickle opens its contents without their kind."""
    from batchmill.kind import KindContents
    from batchmill.loading.device_tables import DeviceTables
    from batchmill.registry import find_kind

    return DeviceTables(KindContents(contents.folder, contents.manifest, find_kind), device, budget)
