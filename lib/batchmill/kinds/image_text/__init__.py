"""Photos with captions, questions or classes: BEiT-3's tasks, and your own. See docs/image_text.md."""

from batchmill.kinds.image_text import upstream

__all__ = ["upstream"]
