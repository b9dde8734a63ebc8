"""NLTK's `word_tokenize` for a column of texts, with the same result, many times faster.

NLTK's rules hardly look across a space. So a text is cut at its spaces into pieces, and pieces are joined again only
where a rule does look across. What results is called a unit. A unit that is a plain word is its own token. Any other
distinct unit goes through NLTK once, between two stand-in neighbours.

This follows NLTK's present rules; a property test holds it against the installed release.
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

REMEMBERED = 1 << 16  # results of NLTK that are kept from call to call
LONGEST_REMEMBERED = 60  # in characters
STAND_IN = "zqzq"  # takes the place of an ordinary word, so that texts of the same shape share one result

_CONTRACTED = "cannot|g.mme|gonna|gotta|lemme|wanna"  # words that NLTK splits in two
# These two are for Arrow, whose patterns have a syntax of their own.
_PLAIN = r"^[\pL\pN]+([-/][\pL\pN]+)*$"  # letters and digits, perhaps joined by hyphens or slashes
_OTHER_SPACE = r"[\t-\r\x1c-\x1f\x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}]"

_CLOSERS = "\"')]}>\u2018\u2019\u201c\u201d\xab\xbb"  # quotes and brackets, which may follow the end of a sentence
_LETTERS = re.compile(r"[^\W\d]+")
# Before a final full stop: a word of two or more letters, or a closing mark.
_BEFORE_FULL_STOP = re.compile(r'((?<![^\W\d])[^\W\d]{2,}+|[)\]"\u201d%])\.$')
# A unit as its leading marks, its first word, and the rest. Here and below, the `don` of `don't` is no word.
_FIRST_WORD = re.compile(r"([^\w\s.?!]*+)([^\W\d]{2,}+)(?!'[tT])(.*)", re.DOTALL)
_WORD_OR_NUMBER = re.compile(r"(?<![^\W\d])[A-Za-z]{2,}+(?![^\W\d]|'[tT])|[0-9]+")
_NAMED_BY_A_RULE = re.compile(f"{_CONTRACTED}|re|ve|ll|ye|t.s|twa.|more", re.IGNORECASE)  # so these are not ordinary

# Flags for what a piece needs of its neighbours. The last two join a piece that may end a sentence to a next one
# that may still belong to that sentence.
_NEEDS_NEXT, _NEEDS_PREVIOUS, _MAY_END_SENTENCE, _MAY_JOIN_SENTENCE = 1, 2, 4, 8
# Flags for the edges of its text that a unit touches. NLTK may split it otherwise there.
_FIRST, _LAST = 1, 2
_EDGE_CASES = 4  # the combinations of those two


class TreebankSplitter:
    def __init__(self, punkt: PunktData) -> None:
        from nltk.tokenize import NLTKWordTokenizer

        self._sentences = sentence_splitter(punkt)
        self._words = NLTKWordTokenizer()
        self._abbreviation_parts = _abbreviation_parts(punkt)
        self._remembered_unit = functools.lru_cache(REMEMBERED)(self._between_neighbours)
        self._remembered_sentence = functools.lru_cache(REMEMBERED)(self._words.tokenize)

    def __call__(self, texts: Sequence[str]) -> Tokens:
        units, offsets = self._units(strings(texts))
        coded = units.dictionary_encode()
        distinct = coded.dictionary
        codes = coded.indices.to_numpy().astype(np.int64)  # each unit's index in `distinct`
        is_plain = _is_plain(distinct)
        edges = np.zeros(len(codes), np.int64)
        edges[offsets[:-1]] |= _FIRST
        edges[offsets[1:] - 1] |= _LAST

        # The other units are split once for each case: a distinct unit, with the edges that it touches.
        others = np.flatnonzero(~is_plain[codes])
        cases, case_numbers = np.unique(codes[others] * _EDGE_CASES + edges[others], return_inverse=True)
        case_units = distinct.take(cases // _EDGE_CASES).to_pylist()
        case_edges = (cases % _EDGE_CASES).tolist()
        case_tokens = list(map(self._split_unit, case_units, case_edges))

        # Every unit is then looked up in a table, which has a row for each plain word and then one for each case.
        plain_words = distinct.filter(is_plain)
        plain_word_numbers = is_plain.cumsum() - 1
        rows = plain_word_numbers[codes]
        rows[others] = len(plain_words) + case_numbers
        return _table(plain_words, case_tokens).looked_up(Ragged(rows, offsets))

    def _units(self, texts: Strings) -> tuple[Strings, Array]:
        """Every text's units, at least one each, and where each text starts among them."""
        pieces_by_text = pc.split_pattern(_with_single_spaces(texts), " ")
        pieces = pieces_by_text.flatten()
        offsets = pieces_by_text.offsets.to_numpy()

        starts_unit = np.ones(len(pieces) + 1, bool)  # the last entry ends the last unit
        starts_unit[1:-1] = ~self._stays_with_next(pieces)
        starts_unit[offsets] = True
        pieces_by_unit = pyarrow.LargeListArray.from_arrays(np.flatnonzero(starts_unit), pieces)
        space = strings([" "])[0]
        return pc.binary_join(pieces_by_unit, space), (starts_unit.cumsum() - 1)[offsets]

    def _stays_with_next(self, pieces: Strings) -> Array:
        """For each piece but the last, whether a rule looks across the space after it."""
        coded = pieces.dictionary_encode()
        not_plain = np.flatnonzero(~_is_plain(coded.dictionary))
        distinct_needs = np.zeros(len(coded.dictionary), np.uint8)
        distinct_needs[not_plain] = list(map(self._needs, coded.dictionary.take(not_plain).to_pylist()))
        needs = distinct_needs[coded.indices.to_numpy()]

        before, after = needs[:-1], needs[1:]
        is_needed = ((before & _NEEDS_NEXT) | (after & _NEEDS_PREVIOUS)).astype(bool)
        closes_sentence = (before & _MAY_END_SENTENCE).astype(bool) & (after & _MAY_JOIN_SENTENCE).astype(bool)
        stays: Array = is_needed | closes_sentence
        return stays

    def _needs(self, piece: str) -> int:
        if piece.split() != [piece]:  # empty, or with other white space
            return _NEEDS_NEXT | _NEEDS_PREVIOUS
        needs = _MAY_JOIN_SENTENCE if piece[0] in _CLOSERS + "." else 0
        if piece.rstrip(_CLOSERS)[-1:] in ".?!":
            needs |= _MAY_END_SENTENCE
        # After an abbreviation, an initial, a number or an ellipsis, the next word decides if a sentence ends.
        if piece[-1] == ".":
            last = _BEFORE_FULL_STOP.search(piece.lower())
            if not last or last[1] in self._abbreviation_parts:
                needs |= _NEEDS_NEXT
        return needs

    def _split_unit(self, unit: str, edges: int) -> list[str]:
        """Units that differ only in an ordinary first word, such as `(cat),` and `(dog),`, split alike."""
        if len(unit) > LONGEST_REMEMBERED:
            return self._between_neighbours(unit, edges)
        if match := _FIRST_WORD.match(unit):
            marks, word, rest = match.groups()
            if self._is_ordinary(word) and STAND_IN not in rest:
                tokens = self._remembered_unit(marks + STAND_IN + rest, edges)
                return [token.replace(STAND_IN, word) for token in tokens]
        return self._remembered_unit(unit, edges)

    def _is_ordinary(self, word: str) -> bool:
        is_special = word.lower() in self._abbreviation_parts or _NAMED_BY_A_RULE.fullmatch(word)
        return word.isalpha() and not is_special

    def _between_neighbours(self, unit: str, edges: int) -> list[str]:
        """Split the unit with an `x` on each side where its text goes on, and drop those again."""
        before = "" if edges & _FIRST else "x "
        after = "" if edges & _LAST else " x"
        sentences = self._sentences.tokenize(before + unit + after)
        tokens = [token for sentence in sentences for token in self._split_sentence(sentence)]
        start = 1 if before else 0
        stop = -1 if after else None
        return tokens[start:stop]

    def _split_sentence(self, sentence: str) -> list[str]:
        """Within a sentence, the rules treat all ordinary words alike, and all numbers. So stand-ins hide those."""
        if len(sentence) > LONGEST_REMEMBERED or STAND_IN in sentence:
            return list(self._words.tokenize(sentence))
        hidden: list[str] = []

        def hide(match: re.Match[str]) -> str:
            if _NAMED_BY_A_RULE.fullmatch(match[0]):
                return match[0]
            hidden.append(match[0])
            return "0" if match[0].isdigit() else STAND_IN

        shape = _WORD_OR_NUMBER.sub(hide, sentence)
        spaced_tokens = " ".join(self._remembered_sentence(shape))
        return re.sub(f"{STAND_IN}|0", lambda _: hidden.pop(0), spaced_tokens).split()


def _abbreviation_parts(punkt: PunktData) -> set[str]:
    """The runs of letters, and the last character, of each word after whose full stop a sentence may go on."""
    words = [*punkt["abbreviations"], *(first for first, _ in punkt["collocations"])]
    parts: set[str] = set()
    for word in words:
        parts.update(_LETTERS.findall(word))
        parts.add(word[-1:])
    return parts


def _with_single_spaces(texts: Strings) -> Strings:
    """Shorten each run of spaces to one, except in a text that has other white space too."""
    if not pc.any(pc.match_substring_regex(texts, "  ")).as_py():
        return texts
    squeezed = pc.replace_substring_regex(texts, " {2,}", " ")
    return pc.if_else(pc.match_substring_regex(texts, _OTHER_SPACE), texts, squeezed)


def _table(words: Strings, token_lists: Sequence[list[str]]) -> Tokens:
    """A row of one token for each word, and then a row for each list."""
    tokens = pyarrow.concat_arrays([words, strings(list(chain.from_iterable(token_lists)))])
    lengths = np.concatenate([np.ones(len(words), np.int64), np.fromiter(map(len, token_lists), np.int64)])
    return Tokens.of_flat(tokens, lengths)


def _is_plain(units: Strings) -> Array:
    contracted = pc.match_substring_regex(units, _CONTRACTED, ignore_case=True)
    plain: Array = pc.and_not(pc.match_substring_regex(units, _PLAIN), contracted).to_numpy(zero_copy_only=False)
    return plain
