"""The two sorts of tokenizer: how each is saved with the cache, and the frame that it puts around a text.

A word tokenizer is saved as a `Lexicon`. Of a Hugging Face ("hub") tokenizer, a plan knows only its `Traits`.
A frame says how a row's tokens are cut, padded, and wrapped in special tokens.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import orjson

from batchmill.errors import InputError
from batchmill.kinds.text.recipe import MAX_LENGTH, Masking, TextRecipe
from batchmill.pipeline.stage import shard
from batchmill.pipeline.store import Output
from batchmill.sources.inputs import Inputs
from batchmill.sources.lines import listed_names
from batchmill.storage.files import digest_bytes
from batchmill.tokenizing.hub_encoding import Text
from batchmill.tokenizing.traits import UNLIMITED, Slot, Traits
from batchmill.tokenizing.words import bpe, splitters
from batchmill.tokenizing.words.punkt import PunktData
from batchmill.tokenizing.words.tokens import Tokens

LEXICON_FILE = "words.json"

Spans = list[tuple[int, int]]  # for each token, its first character and the one after its last


# Word tokenizers.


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


@dataclass(frozen=True)
class WordFrame:
    longest: Sequence[int | None]  # for each input, without <start> and <eos>
    shortest: Sequence[int]
    wraps: bool
    char_inputs: Sequence[int]
    word_length: int | None

    @classmethod
    def of(cls, recipe: TextRecipe) -> WordFrame:
        names = list(recipe.inputs)
        min_length = 0 if recipe.task == "tagging" else recipe.min_length
        longest, shortest = [], []
        for name in names:
            fixed = _for_input(recipe.fixed_length, name)
            longest.append(fixed or _for_input(recipe.max_length, name))
            shortest.append(max(fixed or 0, min_length))
        char_inputs = [names.index(name) for name in recipe.char_inputs]
        return cls(longest, shortest, recipe.wraps, char_inputs, recipe.word_length)


def _for_input(lengths: int | Mapping[str, int] | None, name: str) -> int | None:
    return lengths.get(name) if isinstance(lengths, Mapping) else lengths


# Hugging Face tokenizers.


@dataclass(frozen=True)
class HubFrame:
    template: Sequence[Slot]
    max_length: int | None
    fixed: bool  # every batch is `max_length` wide
    cut_left: bool
    gives_types: bool
    objective: str | None
    pack: bool

    @classmethod
    def of(cls, recipe: TextRecipe, traits: Traits) -> HubFrame:
        max_length = recipe.fixed_length or recipe.max_length or traits.model_max_length
        assert not isinstance(max_length, dict)
        default_objective = "causal" if traits.mask_id is None else "masked"
        return cls(
            template=traits.templates[len(recipe.inputs) - 1],
            max_length=max_length,
            fixed=bool(recipe.fixed_length or recipe.pack),
            cut_left=traits.cut_left,
            gives_types=traits.gives_types and not recipe.pack,
            objective=(recipe.objective or default_objective) if recipe.task == "lm" else None,
            pack=recipe.pack,
        )

    @property
    def specials(self) -> int:
        """The number of special tokens in a row."""
        return sum(slot.input is None for slot in self.template)

    @property
    def opening_id(self) -> int | None:
        """The special token that stands first in every row, if any does."""
        return self.template[0].token_id

    @property
    def closing_id(self) -> int | None:
        return self.template[-1].token_id

    @property
    def room(self) -> int:
        """Tokens left for the texts."""
        return self.max_length - self.specials if self.max_length else UNLIMITED


def check_fit(recipe: TextRecipe, traits: Traits) -> None:
    """Refuse a recipe that asks for what its tokenizer cannot do."""
    frame = HubFrame.of(recipe, traits)
    if frame.room < len(recipe.inputs):
        least = frame.specials + len(recipe.inputs)
        raise InputError(f"`max_length` or `fixed_length` should be at least {least}, as it counts special tokens")
    if recipe.stride is not None and not frame.max_length:
        raise InputError("`stride` needs `max_length`, the length of a window, since `tokenizer` has no limit")
    if recipe.stride is not None and recipe.stride >= frame.room:
        raise InputError(
            f"`stride` is the overlap of two windows, and should be less than the {frame.room} tokens of text "
            "that a window holds. Lower it, or raise `max_length`."
        )
    if recipe.may_lack_answer and frame.template[0].input == recipe.passage_input:
        key = "unanswerable" if recipe.unanswerable else "stride"
        raise InputError(
            f"with `{key}`, a missing answer points at the first token, and `tokenizer` puts no special token "
            "before the passage. List the question first in `inputs`."
        )
    if traits.pad_id is None and traits.eos_id is None:
        raise InputError("`tokenizer` has no token to pad with. Set its `pad_token`, and save it again.")
    if frame.objective == "masked" and traits.mask_id is None:
        raise InputError('`tokenizer` has no mask token. Use another, or set `objective = "causal"`.')
    if frame.objective == "masked" and (recipe.pack or recipe.eos):
        key = "pack" if recipe.pack else "eos"
        raise InputError(f'`{key}` is for `objective = "causal"`, and this tokenizer\'s default is "masked"')
    if recipe.eos and traits.eos_id is None:
        raise InputError("`eos` needs an end token, and `tokenizer` has none. Set its `eos_token`, and save it again.")
    if frame.objective == "causal" and isinstance(recipe.augment, Masking) and recipe.augment != Masking():
        raise InputError("[augment] is for the masked objective, and `tokenizer` has no mask token")
    if recipe.pack and not 1 < (frame.max_length or 0) <= MAX_LENGTH:
        raise InputError(f"`pack` needs `max_length`, the length of a row, from 2 to {MAX_LENGTH}")
