"""English words, as grounding sees them."""

import functools
import re

Words = tuple[str, ...]

_WORD = re.compile(r"[^\W_]+|[^\w\s]")  # a mark counts as a word, so that no run of words passes over one
_STOP_WORDS = (
    "a an the this that these those all any both each few more most no other own same some such",
    "i me my myself we our ours ourselves you your yours yourself yourselves he him his himself",
    "she her hers herself it its itself they them their theirs themselves",
    "how what when where which who whom why",
    "am are be been being is was were do does did doing had has have having can should will",
    "about above after against at before below between by down during for from in into of off on out over",
    "through to under until up with and as because but if nor or so than while",
    "again further here just not now once only then there too very",
    # What an apostrophe leaves of a contraction:
    "d ll m o re s t ve y ain aren couldn didn doesn don hadn hasn haven isn mustn needn shouldn wasn weren wouldn",
)
STOP_WORDS = frozenset(word for group in _STOP_WORDS for word in group.split())
_PRONOUNS = "i my we our you your he his she her it its they them their"
PRONOUNS = frozenset(_PRONOUNS.split())
# These fill many questions, and say nothing of their subject.
_VAGUE_WORDS = "actually could everybody likely make one possibly somebody someone something sometimes want would"
VAGUE_WORDS = frozenset(_VAGUE_WORDS.split())


def words_of(text: str) -> Words:
    """In lower case. An underscore parts words as a space does."""
    return tuple(_WORD.findall(text.lower()))


@functools.lru_cache(maxsize=1 << 17)
def lemma_of(word: str) -> str:
    import simplemma  # only here, since reading a cache must not need it

    return simplemma.lemmatize(word, lang="en").lower() if word.isalpha() else word


def is_stop_word(word: str) -> bool:
    return word in STOP_WORDS or lemma_of(word) in STOP_WORDS
