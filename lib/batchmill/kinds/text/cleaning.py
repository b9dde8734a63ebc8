"""Cleaning an input's text."""

from dataclasses import dataclass

_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


@dataclass(frozen=True)
class Cleaning:
    lowercase: bool
    fix_unicode: bool
    fix_width: bool

    def __call__(self, text: str) -> str:
        if self.lowercase:
            text = text.lower()
        # ftfy is slow, and changes nothing in printable ASCII but HTML entities.
        if self.fix_unicode and not (text.isascii() and text.isprintable() and not ("&" in text and ";" in text)):
            import ftfy

            text = ftfy.fix_text(text)
        return text.translate(_TO_ASCII) if self.fix_width and not text.isascii() else text

    def moved(self, cell: str, offset: int) -> int:
        """Where an offset into a cell as written lies once the cell is stripped and cleaned."""
        leading = len(cell) - len(cell.lstrip())
        return len(self(cell.strip()[: max(offset - leading, 0)]))
