"""Seeded text whose vocabulary keeps growing, as that of real text does.

Tokenizing each distinct word once gains as much as words repeat, so a closed list of words would flatter it. Here a
word's rank has no upper limit. The first ranks are real words, and later ones are coined from a word and some endings.
The constants are set so that distinct words, and tokens for each word, lie between those of WordNet's glosses and of
the GCIDE dictionary.
"""

from collections.abc import Iterator, Mapping

import numpy as np

MEDIAN_WORDS, SPREAD = 15.5, 0.5  # of a row, log-normal
BLOCK = 50_000  # rows that are drawn at once
# A rank's share falls as 1 / rank up to the knee, and faster after it.
KNEE, TAIL_SHARE, TAIL_POWER = 4000, 0.17, 0.62
REAL_WORDS = 7000  # the ranks that are not coined
STEM_STRIDE = 7919  # a prime, so that neighbouring ranks get unlike stems
CAPITAL_SHARE, NUMBER_SHARE, FOREIGN_SHARE = 0.04, 0.012, 0.003
FOREIGN = ("{}é", "ü{}", "ñ{}", "“{}”", "{}\u2019s", "{}…", "{}—", "{}😀", "£{}", "{}日本", "{}ов")
MARKS = {"{},": 0.055, "{}.": 0.02, "{};": 0.01, "{}:": 0.004, "{}'s": 0.007, '"{}': 0.006, '{}"': 0.006}
MARKS |= {"({}": 0.004, "{})": 0.004, "{}?": 0.002, "{}!": 0.002, "{}-like": 0.002}


class Lexicon:
    """Spells a word for every rank. `ids` is a WordPiece vocabulary, which numbers its tokens by their frequency."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        tokens = [token for token in sorted(ids, key=ids.__getitem__) if token.isascii()]
        self._words = [token for token in tokens if token.isalpha() and len(token) > 1]
        self._words.insert(2, "a")
        self._endings = [token[2:] for token in tokens if token.startswith("##") and token[2:].isalpha()][:1500]
        self._stems = [word for word in self._words if len(word) <= 6]

    def word(self, rank: int) -> str:
        if rank < REAL_WORDS:
            return self._words[rank]
        rest, stem = divmod(rank * STEM_STRIDE, len(self._stems))
        word = self._stems[stem] + self._endings[rest % len(self._endings)]
        return word if rank % 3 else word + self._endings[rank % 97]


def sentences(lexicon: Lexicon, rows: int, seed: int = 0) -> Iterator[str]:
    rng = np.random.default_rng(seed)
    for start in range(0, rows, BLOCK):
        lengths = np.ceil(rng.lognormal(np.log(MEDIAN_WORDS), SPREAD, min(BLOCK, rows - start))).astype(int)
        words = _words(lexicon, int(lengths.sum()), rng)
        for end, length in zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True):
            text = " ".join(words[end - length : end])
            yield text[0].upper() + text[1:] + ("." if text[-1].isalnum() else "")


def _words(lexicon: Lexicon, count: int, rng: np.random.Generator) -> list[str]:
    ranks, numbers = np.unique(_ranks(count, rng), return_inverse=True)
    words = np.array([lexicon.word(rank) for rank in ranks.tolist()], object)[numbers]

    def some(share: float) -> np.ndarray:
        return np.flatnonzero(rng.random(count) < share)

    places = some(CAPITAL_SHARE)
    words[places] = [word.capitalize() for word in words[places]]
    places = some(NUMBER_SHARE)
    words[places] = [str(int(number)) for number in 10 ** rng.exponential(1.5, len(places)).clip(max=9)]
    places = some(FOREIGN_SHARE)
    words[places] = list(map(str.format, rng.choice(FOREIGN, len(places)).tolist(), words[places]))
    for form, share in MARKS.items():
        places = some(share)
        words[places] = list(map(form.format, words[places]))
    return words.tolist()


def _ranks(count: int, rng: np.random.Generator) -> np.ndarray:
    shares = np.cumsum(1 / np.arange(1.5, KNEE + 1))
    common = shares.searchsorted(rng.random(count) * shares[-1])
    rare = (KNEE * (1 + rng.pareto(TAIL_POWER, count))).clip(max=1e12).astype(np.int64)
    return np.where(rng.random(count) < TAIL_SHARE, rare, common)
