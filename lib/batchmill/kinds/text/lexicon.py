"""A word tokenizer with all the data that it needs, saved as one file that the cache keeps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from batchmill.errors import InputError
from batchmill.kinds.text.recipe import TextRecipe
from batchmill.pipeline.stage import Facts, shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import Inputs
from batchmill.sources.lines import listed_names
from batchmill.storage.files import digest_bytes
from batchmill.tokenizing.hub_encoding import Text
from batchmill.tokenizing.words import bpe, splitters
from batchmill.tokenizing.words.tokens import Tokens

FILE = "words.json"


def contents_of(recipe: TextRecipe, inputs: Inputs) -> dict[str, Any]:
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
def save_lexicon(out: Output, *, contents: Mapping[str, Any]) -> Facts:
    out.file(FILE, orjson.dumps(contents))
    return {}


class Lexicon:
    def __init__(self, contents: Mapping[str, Any]) -> None:
        self.name: str = contents["splitter"]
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

    def spans(self, texts: Sequence[str]) -> dict[str, list[tuple[int, int]]]:
        """Where the tokens of each distinct text stand in it."""
        distinct = list(dict.fromkeys(texts))
        rows = zip(distinct, self._split(distinct).rows(), strict=True)
        return {text: splitters.spans_of(self.name, text, tokens) for text, tokens in rows}

    def _words(self, texts: Sequence[Text]) -> Tokens:
        whole = [text for text in texts if isinstance(text, str)]
        if len(whole) == len(texts):
            return self._split(whole)
        split = iter(self._split(whole).rows())
        return Tokens.of([next(split) if isinstance(text, str) else text for text in texts])


_last: dict[str, Lexicon] = {}


def load(data: bytes) -> Lexicon:
    """The last one is kept, with what it has learned of the texts so far."""
    if (lexicon := _last.get(digest := digest_bytes(data))) is None:
        _last.clear()
        lexicon = _last[digest] = Lexicon(orjson.loads(data))
    return lexicon
