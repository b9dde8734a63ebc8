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
    if name == "jieba" and not importlib.util.find_spec("jieba"):
        raise InputError("the tokenizer `jieba` is an extra. Run `pip install jieba`.")
    return punkt.installed() if name == "nltk" else punkt.UNTRAINED if name == "words" else None


def splitter(name: str, data: PunktData | None) -> Splitter:
    if data is not None:
        from batchmill.tokenizing.words.treebank import TreebankSplitter

        return TreebankSplitter(data)
    return _jieba() if name == "jieba" else lambda texts: Tokens.of([text.split(" ") for text in texts])


def _jieba() -> Splitter:
    data_for("jieba")
    import jieba

    # Left to itself, jieba unmarshals its dictionary from the shared temporary folder, and logs as it does.
    cutter = jieba.Tokenizer()
    cutter.FREQ, cutter.total = cutter.gen_pfdict(cutter.get_dict_file())
    cutter.initialized = True

    def split(texts: Sequence[str]) -> Tokens:
        words = {text: cutter.lcut(text) for text in dict.fromkeys(texts)}
        return Tokens.of([words[text] for text in texts])

    return split


def spans_of(name: str, text: str, tokens: Sequence[str]) -> list[tuple[int, int]]:
    """Where each token starts and ends. NLTK drops all white space, and spells a double quote with two marks."""
    by_nltk, gap = "nltk" in LIBRARIES[name], int(name == "space")
    spans, at = [], 0
    for token in tokens:
        while by_nltk and text[at].isspace():
            at += 1
        end = at + (1 if by_nltk and text[at] == '"' else len(token))
        spans.append((at, end))
        at = end + gap
    return spans
