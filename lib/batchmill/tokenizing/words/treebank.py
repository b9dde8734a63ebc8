"""NLTK's `word_tokenize` for a column of texts, with the same result, many times faster.

NLTK's rules hardly look across a space. So texts are cut at spaces into units, and pieces stay together only where a
rule does look across. A plain word is its own token. Any other distinct unit goes through NLTK once, between two
stand-in neighbours. This follows NLTK's present rules; a property test holds it against the installed release.
"""

import functools
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow
import pyarrow.compute as pc

from batchmill.columns.arrays import Array, Ragged, Strings, strings
from batchmill.tokenizing.words.punkt import PunktData, sentence_splitter
from batchmill.tokenizing.words.tokens import Tokens

REMEMBERED = 1 << 16  # results of NLTK, across calls
LONGEST_REMEMBERED = 60
STAND_IN = "zqzq"

_CONTRACTED = "cannot|g.mme|gonna|gotta|lemme|wanna"
_PLAIN = r"^[\pL\pN]+([-/][\pL\pN]+)*$"
_OTHER_SPACE = r"[\t-\r\x1c-\x1f\x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}]"
_CLOSERS = "\"')]}>\u2018\u2019\u201c\u201d\xab\xbb"
_LETTERS = re.compile(r"[^\W\d]+")
_BEFORE_FULL_STOP = re.compile(r'((?<![^\W\d])[^\W\d]{2,}+|[)\]"\u201d%])\.$')
_FIRST_WORD = re.compile(r"([^\w\s.?!]*+)([^\W\d]{2,}+)(?!'[tT])(.*)", re.DOTALL)
_WORD_OR_NUMBER = re.compile(r"(?<![^\W\d])[A-Za-z]{2,}+(?![^\W\d]|'[tT])|[0-9]+")
_NAMED_BY_A_RULE = re.compile(f"{_CONTRACTED}|re|ve|ll|ye|t.s|twa.|more", re.IGNORECASE)

# What a piece needs of its neighbours.
_NEEDS_NEXT, _NEEDS_PREVIOUS, _MAY_END_SENTENCE, _MAY_JOIN_SENTENCE = 1, 2, 4, 8
_FIRST, _LAST = 1, 2


class TreebankSplitter:
    def __init__(self, punkt: PunktData) -> None:
        from nltk.tokenize import NLTKWordTokenizer

        self._sentences, self._words = sentence_splitter(punkt), NLTKWordTokenizer()
        shortened = [*punkt["abbreviations"], *(first for first, _ in punkt["collocations"])]
        self._in_abbreviations = {part for word in shortened for part in (*_LETTERS.findall(word), word[-1:])}
        self._remembered = functools.lru_cache(REMEMBERED)(self._between_neighbours)
        self._sentence_shape = functools.lru_cache(REMEMBERED)(self._words.tokenize)

    def __call__(self, texts: Sequence[str]) -> Tokens:
        units, offsets = self._units(strings(texts))
        coded = units.dictionary_encode()
        distinct, codes = coded.dictionary, coded.indices.to_numpy().astype(np.int64)
        plain = _is_plain(distinct)
        edges = np.zeros(len(codes), np.int64)
        edges[offsets[:-1]] |= _FIRST
        edges[offsets[1:] - 1] |= _LAST

        # A table with a row for each plain word, then one for each other unit at each place where it occurs.
        others = np.flatnonzero(~plain[codes])
        keys, rows_of_others = np.unique(codes[others] * 4 + edges[others], return_inverse=True)
        split = list(map(self._split_unit, distinct.take(keys // 4).to_pylist(), (keys % 4).tolist()))
        words = distinct.filter(plain)
        table = Tokens.of_flat(
            pyarrow.concat_arrays([words, strings(list(chain.from_iterable(split)))]),
            np.concatenate([np.ones(len(words), np.int64), np.fromiter(map(len, split), np.int64)]),
        )
        rows = (plain.cumsum() - 1)[codes]
        rows[others] = len(words) + rows_of_others
        return table.looked_up(Ragged(rows, offsets))

    def _units(self, texts: Strings) -> tuple[Strings, Array]:
        """Every text's units, at least one each, and where each text starts among them."""
        if pc.any(pc.match_substring_regex(texts, "  ")).as_py():
            squeezed = pc.replace_substring_regex(texts, " {2,}", " ")
            texts = pc.if_else(pc.match_substring_regex(texts, _OTHER_SPACE), texts, squeezed)
        by_text = pc.split_pattern(texts, " ")
        pieces, offsets = by_text.flatten(), by_text.offsets.to_numpy()
        coded = pieces.dictionary_encode()
        marked = np.flatnonzero(~_is_plain(coded.dictionary))
        needs = np.zeros(len(coded.dictionary), np.uint8)
        needs[marked] = list(map(self._needs, coded.dictionary.take(marked).to_pylist()))
        needs = needs[coded.indices.to_numpy()]

        before, after = needs[:-1], needs[1:]
        closes = (before & _MAY_END_SENTENCE).astype(bool) & (after & _MAY_JOIN_SENTENCE).astype(bool)
        starts = np.ones(len(pieces) + 1, bool)
        starts[1:-1] = ~((before & _NEEDS_NEXT | after & _NEEDS_PREVIOUS).astype(bool) | closes)
        starts[offsets] = True
        grouped = pyarrow.LargeListArray.from_arrays(np.flatnonzero(starts), pieces)
        return pc.binary_join(grouped, strings([" "])[0]), (starts.cumsum() - 1)[offsets]

    def _needs(self, piece: str) -> int:
        if piece.split() != [piece]:  # empty, or with other white space
            return _NEEDS_NEXT | _NEEDS_PREVIOUS
        needs = _MAY_JOIN_SENTENCE if piece[0] in _CLOSERS + "." else 0
        if piece.rstrip(_CLOSERS)[-1:] in ".?!":
            needs |= _MAY_END_SENTENCE
        # After an abbreviation, an initial, a number or an ellipsis, the next word decides if a sentence ends.
        if piece[-1] == ".":
            last = _BEFORE_FULL_STOP.search(piece.lower())
            if not last or last[1] in self._in_abbreviations:
                needs |= _NEEDS_NEXT
        return needs

    def _split_unit(self, unit: str, edges: int) -> list[str]:
        """Units that differ only in an ordinary first word, such as `(cat),` and `(dog),`, split alike."""
        if len(unit) > LONGEST_REMEMBERED:
            return self._between_neighbours(unit, edges)
        if (match := _FIRST_WORD.match(unit)) and self._is_ordinary(word := match[2]) and STAND_IN not in match[3]:
            return [token.replace(STAND_IN, word) for token in self._remembered(match[1] + STAND_IN + match[3], edges)]
        return self._remembered(unit, edges)

    def _is_ordinary(self, word: str) -> bool:
        named = word.lower() in self._in_abbreviations or _NAMED_BY_A_RULE.fullmatch(word)
        return word.isalpha() and not named

    def _between_neighbours(self, unit: str, edges: int) -> list[str]:
        text = ("" if edges & _FIRST else "x ") + unit + ("" if edges & _LAST else " x")
        tokens = [token for sentence in self._sentences.tokenize(text) for token in self._split_sentence(sentence)]
        return tokens[0 if edges & _FIRST else 1 : None if edges & _LAST else -1]

    def _split_sentence(self, sentence: str) -> list[str]:
        """Within a sentence, the rules tell neither one ordinary word from another, nor one number."""
        if len(sentence) > LONGEST_REMEMBERED or STAND_IN in sentence:
            return list(self._words.tokenize(sentence))
        hidden: list[str] = []

        def stand_in(match: re.Match[str]) -> str:
            if _NAMED_BY_A_RULE.fullmatch(match[0]):
                return match[0]
            hidden.append(match[0])
            return "0" if match[0].isdigit() else STAND_IN

        tokens = " ".join(self._sentence_shape(_WORD_OR_NUMBER.sub(stand_in, sentence)))
        return re.sub(f"{STAND_IN}|0", lambda _: hidden.pop(0), tokens).split()


def _is_plain(units: Strings) -> Array:
    contracted = pc.match_substring_regex(units, _CONTRACTED, ignore_case=True)
    plain: Array = pc.and_not(pc.match_substring_regex(units, _PLAIN), contracted).to_numpy(zero_copy_only=False)
    return plain
