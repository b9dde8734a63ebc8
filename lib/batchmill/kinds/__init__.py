"""One package for each kind of dataset."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # Lets `batchmill.kinds.graph_qa` work after `import batchmill`, without importing every kind up front.
    from batchmill.registry import BUNDLED

    if name not in BUNDLED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
