"""Tables of labelled text, and text for language models. See docs/text.md."""

from batchmill.kinds.text import upstream

__all__ = ["upstream"]
