"""A recipe for a table that a user has brought: `batchmill init FILE`."""

import re

from batchmill.errors import quoted
from batchmill.guessing.columns import label_column
from batchmill.guessing.guess import Column, Guess, Look, Setting, table_splits

SEQ2SEQ_TOKENIZER = "google-t5/t5-small"
EMBEDDING_TOKENIZER = "google-bert/bert-base-uncased"
SOURCES = ("source", "src", "source_text", "input_text")
TARGETS = ("target", "tgt", "target_text")
DOCUMENTS = ("article", "document", "dialogue", "text")
SUMMARIES = ("summary", "highlights")
LANGUAGES = (
    *("en", "de", "fr", "es", "it", "pt", "nl", "ro", "ru", "zh", "ja", "ko", "ar", "hi"),
    *("english", "german", "french", "spanish"),
)
_NEGATIVE = re.compile(r"(hard_)?neg(ative)?(_?[0-9]+)?", re.IGNORECASE)
_OWN_TOKENIZER = "name your model's own"


def guess(look: Look) -> Guess | None:
    return _embedding(look) or _seq2seq(look)


def _embedding(look: Look) -> Guess | None:
    anchor, positive = look.named("anchor", "query", "question"), look.named("positive", "pos") or _found_passage(look)
    if not (anchor and positive and _holds_texts(anchor) and _holds_texts(positive)):
        return None
    negatives = [column for column in look.columns if _NEGATIVE.fullmatch(column.name) and column.holds(str)]
    inputs = [anchor, positive, *negatives]
    settings = [
        Setting("task", "embedding", f"{quoted(anchor.name)} has a {quoted(positive.name)} beside it"),
        Setting("inputs", [column.name for column in inputs]),
        Setting("tokenizer", EMBEDDING_TOKENIZER, _OWN_TOKENIZER),
    ]
    return Guess(settings, table_splits(look), inputs)


def _found_passage(look: Look) -> Column | None:
    """A query's passage is its positive, unless a label says whether the two match."""
    query, passage = look.named("query"), look.named("passage", "document")
    if query and passage and not label_column(look, besides=[query, passage]):
        return passage
    return None


def _seq2seq(look: Look) -> Guess | None:
    candidates = [[look.named(*SOURCES), look.named(*TARGETS)], _languages(look)]
    if not look.named("label", "rating", "score"):  # reviews have a summary too
        candidates.append([look.named(*DOCUMENTS), look.named(*SUMMARIES)])
    for source, target in filter(None, candidates):
        if source and target and source.holds(str) and _holds_texts(target):
            settings = [
                Setting("task", "seq2seq", f"{quoted(target.name)} holds texts, and not a few classes"),
                Setting("inputs", source.name, "what the model reads"),
                Setting("target", target.name, "what it writes"),
                Setting("tokenizer", SEQ2SEQ_TOKENIZER, _OWN_TOKENIZER),
            ]
            return Guess(settings, table_splits(look), [source, target])
    return None


def _languages(look: Look) -> list[Column | None]:
    """The first two columns that are named after languages, or that lie in `translation`, as on the Hub."""
    found: list[Column | None] = [
        column for column in look.columns if column.name.startswith("translation.") or column.name.lower() in LANGUAGES
    ]
    return found[:2] if len(found) > 1 else []


def _holds_texts(column: Column) -> bool:
    return column.mean_words >= 2 and 2 * column.distinct > len(column.filled)
