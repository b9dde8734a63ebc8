"""The bundled kinds, one package each. They do not import each other.

They may use `kind` and the layers below it.
"""

import importlib
from types import ModuleType

BUNDLED = {
    "text": "batchmill.kinds.text.kind:KIND",
    "graph_qa": "batchmill.kinds.graph_qa.kind:KIND",
    "region_text": "batchmill.kinds.region_text.kind:KIND",
    "visual_dialog": "batchmill.kinds.visual_dialog.kind:KIND",
    "image_text": "batchmill.kinds.image_text.kind:KIND",
    "corpus": "batchmill.kinds.corpus.kind:KIND",
    "text_pairs": "batchmill.kinds.text_pairs.kind:KIND",
    "chat": "batchmill.kinds.chat.kind:KIND",
}


def __getattr__(name: str) -> ModuleType:
    # Lets `batchmill.kinds.graph_qa` work after `import batchmill`, without importing every kind up front.
    if name not in BUNDLED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
