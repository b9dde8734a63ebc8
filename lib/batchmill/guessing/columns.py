"""Which columns are likely the text and the label."""

from collections.abc import Sequence

from batchmill.guessing.guess import Column, Look

TEXT_NAMES = ("text", "caption", "sentence", "review", "content", "body", "comment", "tweet", "document", "txt")
LABEL_NAMES = ("label", "labels", "target", "class", "cls", "category", "sentiment", "folder", "score", "rating")
FEW_CLASSES = 20
_BOOKKEEPING = ("split", "set", "fold", "source", "lang", "language", "path", "id", "idx", "index", "__key__")


def text_column(look: Look, besides: Sequence[Column] = ()) -> Column | None:
    """One with a usual name, or else the wordiest."""
    named = look.named(*TEXT_NAMES)
    if named and named.mean_words and named not in besides:
        return named
    texts = [column for column in look.columns if column.mean_words and column not in besides]
    return max(texts, key=lambda column: column.mean_words, default=None)


def label_column(look: Look, besides: Sequence[Column]) -> Column | None:
    """One with a usual name, or else the one with the fewest values, if those repeat."""
    named = look.named(*LABEL_NAMES)
    if named and named not in besides and (named.distinct > 1 or named.name != "folder"):
        return named
    repeating = [column for column in look.columns if column not in besides and _repeats(column)]
    return min(repeating, key=lambda column: column.distinct, default=None)


def _repeats(column: Column) -> bool:
    if not column.holds(str, int, float) or column.name.lower() in _BOOKKEEPING or column.mean_words > 4:
        return False
    rows = len(column.filled)
    return 1 < column.distinct <= max(FEW_CLASSES, rows // 10) and (column.distinct < rows or rows == 2)
