"""A word tokenizer, with all the data that it needs, as a cache keeps it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import orjson

from batchmill.errors import InputError
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import Inputs
from batchmill.sources.lines import listed_names
from batchmill.storage.files import digest_bytes
from batchmill.tokenizing.hub_encoding import Text
from batchmill.tokenizing.words import bpe, splitters
from batchmill.tokenizing.words.punkt import PunktData
from batchmill.tokenizing.words.tokens import Tokens

LEXICON_FILE = "words.json"

Spans = list[tuple[int, int]]  # for each token, its first character and the one after its last


class LexiconContents(TypedDict):
    """All the data that a word tokenizer needs, as its file holds them."""

    splitter: str
    punkt: PunktData | None
    stopwords: list[str]
    merges: list[list[str]]


def lexicon_contents(recipe: TextRecipe, inputs: Inputs) -> LexiconContents:
    return {
        "splitter": recipe.splitter,
        "punkt": splitters.data_for(recipe.splitter),
        "stopwords": sorted(_stopwords(recipe.stopwords, inputs)) if recipe.drops_stopwords else [],
        "merges": bpe.read_merges(recipe.bpe, inputs.file(recipe.bpe).read()) if recipe.bpe else [],
    }


def _stopwords(source: bool | Path, inputs: Inputs) -> set[str]:
    if isinstance(source, Path):
        return {word for _, word in listed_names(source, inputs.file(source).read())}
    import nltk

    try:
        with nltk.data.find("corpora/stopwords/english").open() as file:
            return set(file.read().decode().split())
    except LookupError:
        raise InputError(
            "`stopwords = true` needs NLTK's list. Run `python -m nltk.downloader stopwords`, or name a file."
        ) from None


@shard("batchmill.kinds.text.lexicon.save_lexicon")
def save_lexicon(out: Output, *, contents: LexiconContents) -> None:
    out.file(LEXICON_FILE, orjson.dumps(contents))


_last_lexicon: dict[str, Lexicon] = {}  # by its file's digest


def load_lexicon(data: bytes) -> Lexicon:
    """The last one is kept, with what it has learned of the texts so far."""
    digest = digest_bytes(data)
    lexicon = _last_lexicon.get(digest)
    if lexicon is None:
        _last_lexicon.clear()
        lexicon = _last_lexicon[digest] = Lexicon(orjson.loads(data))
    return lexicon


class Lexicon:
    def __init__(self, contents: LexiconContents) -> None:
        self.name = contents["splitter"]
        self._split = splitters.splitter(self.name, contents["punkt"])
        self._stopwords = set(contents["stopwords"])
        self._ranks = {tuple(pair): rank for rank, pair in enumerate(contents["merges"])}

    @property
    def parts_at_spaces(self) -> bool:
        """Whether a text without spaces stays in one piece."""
        return self.name != "jieba" and not self._ranks

    def tokens(self, texts: Sequence[Text]) -> Tokens:
        tokens = self._words(texts)
        if self._stopwords:
            return tokens.rewritten(lambda word: () if word in self._stopwords else (word,))
        return tokens.rewritten(lambda word: bpe.pieces_of(word, self._ranks)) if self._ranks else tokens

    def spans(self, texts: Sequence[str]) -> dict[str, Spans]:
        """Where the tokens of each distinct text stand in it."""
        distinct = list(dict.fromkeys(texts))
        rows = zip(distinct, self._split(distinct).rows(), strict=True)
        return {text: splitters.spans_of(self.name, text, tokens) for text, tokens in rows}

    def _words(self, texts: Sequence[Text]) -> Tokens:
        """A text that is a list is split already."""
        whole = [text for text in texts if isinstance(text, str)]
        if len(whole) == len(texts):
            return self._split(whole)
        split = iter(self._split(whole).rows())
        return Tokens.of([next(split) if isinstance(text, str) else text for text in texts])
