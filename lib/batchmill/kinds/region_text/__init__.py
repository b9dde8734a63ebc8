"""Text paired with the region features of a picture: Oscar's pre-training data. See docs/region_text.md."""

from batchmill.kinds.region_text import upstream

__all__ = ["upstream"]
