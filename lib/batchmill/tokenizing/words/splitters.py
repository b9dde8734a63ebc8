"""The word tokenizers by name, and where their tokens stand in the text."""

import importlib.util
from collections.abc import Callable, Sequence

from batchmill.errors import InputError
from batchmill.tokenizing.words import punkt
from batchmill.tokenizing.words.punkt import PunktData
from batchmill.tokenizing.words.tokens import Tokens

Splitter = Callable[[Sequence[str]], Tokens]

LIBRARIES = {"words": ["nltk"], "nltk": ["nltk"], "jieba": ["jieba"], "space": []}  # whose release shapes the tokens


def data_for(name: str) -> PunktData | None:
    """What this tokenizer needs besides its library. Fails if either is not installed."""
    if name == "jieba":
        _require_jieba()
    if name == "nltk":
        return punkt.installed()
    if name == "words":
        return punkt.UNTRAINED
    return None


def splitter(name: str, data: PunktData | None) -> Splitter:
    """`data` is what `data_for` gave for this name."""
    if data is not None:
        from batchmill.tokenizing.words.treebank import TreebankSplitter

        return TreebankSplitter(data)
    if name == "jieba":
        return _jieba_splitter()
    return _split_at_spaces


def _split_at_spaces(texts: Sequence[str]) -> Tokens:
    return Tokens.of([text.split(" ") for text in texts])


def _jieba_splitter() -> Splitter:
    _require_jieba()
    import jieba

    # Left to itself, jieba unmarshals its dictionary from the shared temporary folder, and logs as it does.
    cutter = jieba.Tokenizer()
    cutter.FREQ, cutter.total = cutter.gen_pfdict(cutter.get_dict_file())
    cutter.initialized = True

    def split(texts: Sequence[str]) -> Tokens:
        words = {text: cutter.lcut(text) for text in dict.fromkeys(texts)}
        return Tokens.of([words[text] for text in texts])

    return split


def _require_jieba() -> None:
    if not importlib.util.find_spec("jieba"):
        raise InputError("the tokenizer `jieba` is an extra. Run `pip install jieba`.")


def spans_of(name: str, text: str, tokens: Sequence[str]) -> list[tuple[int, int]]:
    """Where each token starts and ends in the text."""
    by_nltk = "nltk" in LIBRARIES[name]
    gap = 1 if name == "space" else 0  # the characters between two tokens
    spans = []
    start = 0
    for token in tokens:
        while by_nltk and text[start].isspace():  # NLTK drops all white space
            start += 1
        length = 1 if by_nltk and text[start] == '"' else len(token)  # NLTK spells a double quote with two marks
        end = start + length
        spans.append((start, end))
        start = end + gap
    return spans
