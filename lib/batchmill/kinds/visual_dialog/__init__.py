"""Dialogs about images, with candidate answers: VisDial. See docs/visual_dialog.md."""

from batchmill.kinds.visual_dialog import upstream

__all__ = ["upstream"]
