"""The benchmarks' arithmetic and text. Nothing is timed."""

import pytest
from tokenizers import Tokenizer

from benchmarks.prose import Lexicon, sentences
from benchmarks.results import AHEAD, DisagreementError, Figure, Ratio, Target, Turn, ratio, require_same
from benchmarks.tweets import TOKENIZER


def figure(*values):
    return Figure("side", "s", [Turn(value, 0) for value in values])


def test_a_ratio_is_the_median_of_each_turns_own():
    measured = ratio("speed", figure(10, 40, 90), figure(1, 20, 3))
    assert (measured.values, measured.median) == ([10, 2, 30], 10)


def test_a_single_turn_faces_each_of_the_other_sides():
    assert ratio("speed", figure(12), figure(1, 2, 3)).values == [12, 6, 4]


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        (Target("at least", 1), "met"),
        (Target("at least", 2), "MISSED"),
        (Target("at most", 1), "met"),
        (Target("at most", 0.7), "MISSED"),
        (AHEAD, "MISSED"),
        (None, ""),
    ],
)
def test_the_median_decides_the_verdict(target, verdict):
    assert Ratio("speed", [0.5, 1, 9], target).verdict == verdict


def test_sides_that_disagree_are_an_error():
    require_same("ids", {"ours": 1, "theirs": 1})
    with pytest.raises(DisagreementError, match="ids differ"):
        require_same("ids", {"ours": 1, "theirs": 2})


def test_the_generated_vocabulary_grows_like_that_of_real_text():
    lexicon = Lexicon(Tokenizer.from_pretrained(TOKENIZER).get_vocab())
    words = " ".join(sentences(lexicon, 60_000)).split()
    # The bounds are the counts of WordNet's glosses and of the GCIDE dictionary, each in a shuffled order.
    assert 22_000 < len(set(words[:100_000])) < 28_500
    assert 91_000 < len(set(words[:1_000_000])) < 150_000
    assert list(sentences(lexicon, 50)) == list(sentences(lexicon, 50))
