"""The normal form of a VQA answer. It follows VQA's evaluation, quirks included."""

import functools
import re

MARKS = ';/[]"{}()=+\\_-><@`,?!'
MOST_FULL_STOPS = 32  # the evaluation removes no more than these
ARTICLES = ("a", "an", "the")
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
# The contractions whose missing apostrophe is put back, by their ending.
_STEMS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}
CONTRACTIONS = [stem + ending for ending, stems in _STEMS.items() for stem in stems.split()]


def normalised(answer: str) -> str:
    has_thousands = re.search(r"\d,\d", answer)
    plain = answer
    for mark in MARKS:
        is_dropped = has_thousands or f" {mark}" in answer or f"{mark} " in answer
        plain = plain.replace(mark, "" if is_dropped else " ")
    plain = re.sub(r"\.(?!\d)", "", plain, count=MOST_FULL_STOPS)  # a decimal point stays
    respellings = _respellings()
    return " ".join(respellings.get(word, word) for word in plain.lower().split() if word not in ARTICLES)


@functools.cache
def _respellings() -> dict[str, str]:
    """Number words become digits, and a contraction that lacks one apostrophe gets it back."""
    respellings = {}
    for word in CONTRACTIONS:
        for apostrophe in re.finditer("'", word):
            respellings[word[: apostrophe.start()] + word[apostrophe.end() :]] = word
    for number, word in enumerate(_NUMBERS):
        respellings[word] = str(number)
    respellings["none"] = "0"
    respellings["somebody'd"] = "somebodyd"  # backwards, as in the evaluation
    return respellings
